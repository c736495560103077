//! Runs the flow `hello` on the server at the given URL, and prints its output.

use std::{env, error::Error};

use tenfour::apis::{configuration::Configuration, default_api};
use tenfour::models::RunParams;

fn main() -> Result<(), Box<dyn Error>> {
    let config = Configuration {
        base_path: env::args().nth(1).ok_or("Give the server's URL.")?,
        bearer_access_token: Some(env::var("TENFOUR_TOKEN")?),
        ..Default::default()
    };
    let mut params = RunParams::new("hello".into());
    params.input = Some(serde_json::from_str(r#"{"names": ["Rust"]}"#)?);

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let run = runtime.block_on(default_api::run(&config, params))?;
    let output = run.output.unwrap_or_default();
    println!("{}", output.as_str().ok_or("The output is not text.")?);
    Ok(())
}
