"""Generates the Go and Rust clients from a real server, compiles them, and runs a flow with each.

`make clients` runs this. The programs that use the clients are in `clients/generated/`.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from tests.rig.command import Command
from tests.rig.sealed import PATH, PROJECT, sealed_environment
from tests.rig.server import Server

TOOLS = [PROJECT / ".hosts" / name / "bin" for name in ("generator", "go", "rust")]
CRATES = Path("/usr/share/cargo/registry")
DEBIAN_PACKAGES = "librust-reqwest-dev librust-chrono-dev librust-serde-derive-dev librust-serde-repr-dev"

# As the manual gives them.
GENERATE = ["openapi-generator-cli", "generate", "-i", "../openapi.json", "-o", "client"]
GO_OPTIONS = ["--additional-properties", "withGoMod=false,enumClassPrefix=true"]
GO_OPTIONS += ["--global-property", "apiTests=false"]


def execute(command, folder, environment):
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout[-5000:]}{done.stderr[-5000:]}")
    return done.stdout


def run_go(folder, url, environment):
    execute([*GENERATE, "-g", "go", "--package-name", "tenfour", *GO_OPTIONS], folder, environment)
    offline = {"GOPROXY": "off", "GOTOOLCHAIN": "local", "CGO_ENABLED": "0"}
    execute(["go", "telemetry", "off"], folder, environment | offline)
    return execute(["go", "run", ".", url], folder, environment | offline)


def run_rust(folder, url, environment):
    execute([*GENERATE, "-g", "rust", "--package-name", "tenfour"], folder, environment)
    # Debian 12 has no serde_with. The client needs it only to tell a null field from an absent one.
    for model in folder.glob("client/src/models/*.rs"):
        model.write_text(model.read_text().replace(', with = "::serde_with::rust::double_option"', ""))
    source = ["--config", 'source.crates-io.replace-with="debian"']
    source += ["--config", f'source.debian.directory="{CRATES}"']
    return execute(["cargo", "run", "--offline", *source, "--", url], folder, environment)


def main():
    if not (shutil.which("java", path=PATH) and any(CRATES.glob("reqwest-*"))):
        sys.exit(f"On Debian, first: apt-get install default-jre-headless gcc {DEBIAN_PACKAGES}")
    with tempfile.TemporaryDirectory() as temporary, Command(Path(temporary, "user")) as run:
        work = shutil.copytree(PROJECT / "clients/generated", Path(temporary, "clients"))
        token = run("token", "create", "client", "--flows", "hello", cwd=work).stdout.strip()
        server = Server(run, "--flows", PROJECT / "examples/hello.yaml", cwd=work)
        with build_opener(ProxyHandler({})).open(f"{server.url}/openapi.json") as description:
            (work / "openapi.json").write_bytes(description.read())
        path = os.pathsep.join([*map(str, TOOLS), PATH])
        environment = sealed_environment(run.user, PATH=path, TENFOUR_TOKEN=token)
        for language, run_client in {"Go": run_go, "Rust": run_rust}.items():
            output = run_client(work / language.lower(), server.url, environment).strip()
            if output != f"Hello, {language}!":
                sys.exit(f"The {language} client printed {output!r}.")
            print(f"The {language} client ran the flow: {output}", flush=True)


if __name__ == "__main__":
    main()
