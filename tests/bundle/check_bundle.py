"""The bundle that was just built, as a user gets it: offline, not as root, and with no Python on the PATH.

`make bundle` runs this. Its name keeps it out of the test suite.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import pytest

import tenfour
from bundle import build, packing
from tests.hosts.helpers import outcome
from tests.rig import background, repositories, sealed
from tests.rig.certificates import self_signed
from tests.rig.claude import Claude
from tests.rig.command import Command
from tests.rig.needs import need_offline, need_program
from tests.rig.sealed import PROJECT, sealed_environment
from tests.rig.server import Server
from tests.rig.waiting import eventually

FOLDER = ".local/share/tenfour-bundle"
EXAMPLES = PROJECT / "examples"


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """A folder with each of the system's programs, except Python."""
    need_offline()
    assert os.getuid() != 0
    folder = tmp_path_factory.mktemp("programs")
    found = {path.name: path for parent in ("/bin", "/usr/bin") for path in Path(parent).iterdir()}
    for name, path in found.items():
        if not re.match("python|pypy|pip|tenfour", name):
            (folder / name).symlink_to(path)
    return folder


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory, programs):
    """A folder that the bundle has unpacked itself into."""
    user = tmp_path_factory.mktemp("unpacked")
    subprocess.run([build.TARGET, "--version"], env=sealed_environment(user, PATH=str(programs)), check=True)
    return user / FOLDER


@pytest.fixture
def user(user, programs, monkeypatch):
    """A home with a space in its name, whose own `bin` is on the PATH."""
    home = user.with_name("a user")
    monkeypatch.setattr(sealed, "PATH", f"{home}/.local/bin:{programs}")
    monkeypatch.setattr("tests.rig.host.PATH", sealed.PATH)
    for name, value in sealed_environment(home).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(home)
    return home


@pytest.fixture
def downloaded(user, closing):
    """The file, under its own name, before its first start."""
    command = closing.enter_context(Command(user))
    command.program = build.TARGET
    return command


@pytest.fixture
def run(downloaded, unpacked, user):
    """The file, copied to ~/.local/bin/tenfour, after its first start."""
    shutil.copytree(unpacked, user / FOLDER, symlinks=True, copy_function=os.link)
    (user / ".local/bin").mkdir()
    downloaded.program = shutil.copy(build.TARGET, user / ".local/bin/tenfour")
    return downloaded


def shell_flow(folder, script):
    file = folder / "flow.yaml"
    step = {"id": "only", "uses": "shell", "with": {"run": script}}
    file.write_text(json.dumps({"name": "flow", "steps": [step]}))
    return file


def test_the_demo_runs_at_the_first_start(downloaded, home):
    shown = downloaded("demo").stdout
    assert all(part in shown for part in ("The migration is complete.", "Blocked by Tenfour", "reused"))
    assert not home.exists()


def test_a_message_is_sent_and_read(run):
    run("--as", "bob", "me")
    assert run("--as", "alice", "send", "bob", input="héllo".encode()).stderr == ""
    assert "héllo" in run("--as", "bob", "read").stdout


def test_a_flow_runs_shell_and_python_steps(run):
    assert "hello" in run("run", EXAMPLES / "word_count.yaml").stdout.lower()


def test_the_users_python_settings_reach_their_commands_and_not_tenfour(run, user):
    for folder in (user / "modules", user / f".local/{build.PACKAGES}"):
        repositories.write(folder, {"apsw.py": "raise SystemExit('the wrong module')"})
    theirs = {"PYTHONPATH": str(user / "modules"), "PYTHONHOME": str(user / "nowhere")}
    run("run", shell_flow(user, "env > variables"), **theirs)
    given = dict(line.split("=", 1) for line in (user / "variables").read_text().splitlines())
    expected = sealed_environment(user, **theirs)
    assert given.items() >= expected.items()
    assert {name for name in given.keys() - expected if not name.startswith("TENFOUR_")} <= {
        "PWD",
        "SHLVL",
        "_",
    }
    assert "hello" in run("run", EXAMPLES / "word_count.yaml", **theirs).stdout.lower()


def test_the_background_process_runs_a_schedule(run, user):
    flow = shell_flow(user, "tenfour --version > ran")
    run("schedule", "add", "job", "@daily", "run", flow, "--zone", "Europe/Paris")
    run("schedule", "run", "job")
    eventually(lambda: "completed" in run("schedule", "show", "job").stdout)
    assert tenfour.__version__ in (user / "ran").read_text()
    assert background.running_under(user)


def test_claude_code_gets_mail_has_tools_and_is_guarded(downloaded, user, shop, model, closing):
    claude = closing.enter_context(Claude(user, cwd=shop))
    downloaded("setup", "claude")
    assert "claude: wired, and it answers" in downloaded("doctor").stdout
    window = claude.cli(model, TENFOUR_AS="backend")

    downloaded("--as", "alice", "reserve", "notes.txt")
    downloaded("--as", "alice", "send", "backend", "The schema has changed.")
    model.saw("The schema has changed.")
    window.wait_until_idle()
    assert "Blocked by Tenfour" in outcome(window, window.write("notes.txt", "mine"), "write it")
    assert not (shop / "notes.txt").exists()

    outcome(window, window.tool("peer_send_message", target="alice", message="by tool"), "use the tool")
    outcome(window, window.shell("tenfour send alice 'by shell'"), "use the shell")
    mail = downloaded("--as", "alice", "read").stdout
    assert "by tool" in mail
    assert "by shell" in mail


def test_what_setup_recorded_outlasts_an_upgrade(run, user, shop, closing, tmp_path):
    closing.enter_context(Claude(user, cwd=shop))
    run("setup", "claude")
    run("setup", "git")
    run("--as", "alice", "reserve", "src")
    earlier = (user / FOLDER / "current").resolve()
    newer = shutil.copytree(earlier, tmp_path / "newer", symlinks=True, copy_function=os.link)
    (newer / "build").unlink()  # It is a link to the file that other tests use.
    packing.pack(newer, run.program, version="99.0.0", built_at=datetime.now(UTC), glibc="2.17")

    checked = run("doctor")
    assert "It replaces" in checked.stderr
    assert not earlier.exists()
    assert "claude: wired, and it answers" in checked.stdout
    with pytest.raises(subprocess.CalledProcessError) as refused:
        repositories.commit(shop, {"src/db.py": "new\n"})
    assert "alice reserved src/" in refused.value.stderr


@pytest.mark.parametrize(
    "file", ["ssl/certs/ca-certificates.crt", "pki/ca-trust/extracted/pem/tls-ca-bundle.pem"]
)
def test_tls_trusts_the_systems_certificates_and_no_others(run, tmp_path, file):
    cert, key = self_signed(tmp_path)
    token = run("token", "create", "client", "--flows", "hello").stdout.strip()
    server = Server(run, "--cert", cert, "--cert-key", key, "--flows", EXAMPLES / "hello.yaml")
    call = ["run", "hello", "--remote", server.url]
    assert "CERTIFICATE_VERIFY_FAILED" in run(*call, status=1, TENFOUR_TOKEN=token).stderr
    assert "Hello, world!" in run(*call, TENFOUR_TOKEN=token, SSL_CERT_FILE=cert).stdout

    repositories.write(tmp_path / "etc", {file: Path(cert).read_text()})
    script = 'mount --bind "$0" /etc && exec "$@"'
    other_system = [
        need_program("unshare"),
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        script,
        tmp_path / "etc",
    ]
    assert "Hello, world!" in run(*call, via=other_system, TENFOUR_TOKEN=token).stdout


def test_each_module_of_tenfour_and_its_extras_loads(unpacked):
    package = unpacked / "current" / build.PACKAGES / "tenfour"
    modules = [
        ".".join(["tenfour", *file.relative_to(package).with_suffix("").parts]).removesuffix(".__init__")
        for file in package.rglob("*.py")
        if (file.parent / "__init__.py").exists() and not re.search("windows|/plugin/|/dht.py", str(file))
    ]
    modules += [
        "anthropic",
        "iroh",
        "keyring",
        "nats",
        "nkeys",
        "openai",
        "rapidfuzz",
        "zeroconf",
    ]
    modules += ["opentelemetry.exporter.otlp.proto.http.trace_exporter", "tree_sitter_bash", "uvicorn"]
    modules += [file.name.split(".")[0] for file in unpacked.glob(f"current/{build.LIBRARY}/lib-dynload/*")]
    subprocess.run([unpacked / "current/bin/python3", "-I", "-c", f"import {', '.join(modules)}"], check=True)


def test_it_holds_licences_and_nothing_of_this_machine(unpacked):
    folder = unpacked / "current"
    assert {"README", "openssl", "python", "tenfour"} <= {path.name for path in folder.glob("licenses/*")}
    packages = list(folder.glob(f"{build.PACKAGES}/*.dist-info"))
    unlicensed = [
        each for each in packages if not re.search("(?i)licen[cs]e|copying", (each / "RECORD").read_text())
    ]
    assert (len(packages) > 30, unlicensed) == (True, [])
    assert not [*folder.glob("conda-meta"), *folder.rglob("direct_url.json")]
    traces = [f"{PROJECT}/", f"{tempfile.gettempdir()}/{build.TEMPORARY_PREFIX}", "/mamba/pkgs/"]
    search = [need_program("grep"), "-rlF", *(f"-e{trace}" for trace in traces), f"{folder}/"]
    assert subprocess.run(search, capture_output=True, text=True).stdout == ""
