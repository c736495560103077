"""The units are written under a fresh HOME, and given to no service manager."""

import plistlib
import subprocess
from pathlib import Path

import pytest

from tenfour.core.home_wide import daemon_state
from tests.rig.needs import need_program
from tests.rig.sealed import sealed_environment
from tests.rig.waiting import eventually


def test_systemd_accepts_the_unit_even_with_awkward_paths(run, user, tmp_path):
    home = user / '100% "my" \\ $home'
    file = Path(run.json("service", "systemd", TENFOUR_HOME=str(home), OPENAI_API_KEY="dummy-key")["file"])
    assert file.parent == user / ".config/systemd/user"
    assert file.name != "tenfour.service"  # That is the default home's.
    assert "dummy-key" not in file.read_text()
    (runtime := tmp_path / "runtime").mkdir(0o700)
    verdict = subprocess.run(
        [need_program("systemd-analyze"), "--user", "--generators=no", "--man=no", "verify", file],
        env=sealed_environment(user, XDG_RUNTIME_DIR=str(runtime), SYSTEMD_LOG_LEVEL="debug"),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert verdict.returncode == 0, verdict.stderr
    assert f"{file}:" not in verdict.stderr  # How it names a line that it ignores.
    assert f"Environment: TENFOUR_HOME={home}\n" in verdict.stdout


def test_removing_it_leaves_no_link_behind(run, user):
    written = run.json("service", "systemd")
    assert written["then"].endswith("enable --now tenfour")
    (wants := Path(written["file"]).with_name("default.target.wants")).mkdir()
    (wants / "tenfour.service").symlink_to(written["file"])
    run("service", "systemd", "--remove")
    assert list(wants.parent.rglob("*.service")) == []


@pytest.mark.slow
def test_the_command_in_the_plist_serves_until_it_is_stopped(run, user, person, closing):
    file = Path(run.json("service", "launchd")["file"])
    job = plistlib.loads(file.read_bytes())
    assert file == user / f"Library/LaunchAgents/{job['Label']}.plist"
    assert job["KeepAlive"] == {"SuccessfulExit": False}
    environment = job["EnvironmentVariables"] | {"HOME": str(user)}
    process = closing.enter_context(subprocess.Popen(job["ProgramArguments"], env=environment, cwd="/"))
    closing.callback(process.kill)

    def serves():
        with person._hub.read() as tx:
            return daemon_state.pid(tx) == process.pid

    eventually(serves)
    assert person.stop().stopped
    assert process.wait(60) == 0
