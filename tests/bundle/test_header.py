"""The bundle's self-extracting script, around a tiny archive. `check_bundle.py` tries the real one."""

import os
import signal
import subprocess
from datetime import datetime

import pytest

from bundle import packing
from tests.rig.needs import need_linux, need_program
from tests.rig.sealed import sealed_environment
from tests.rig.waiting import eventually

# It stands in for Python: the script tries it with -I, and then runs it with four options.
PROGRAM = """#!/bin/sh
if [ "$1" = -I ]; then echo >> "$HOME/unpacked"; [ -z "$PAUSE" ] || exec cat "$PAUSE"; exit; fi
shift 4
case $1 in env | cat) exec "$1" ;; exit) exit "$2" ;; esac
printf '%s|' VERSION "$@"
"""


@pytest.fixture
def user_home(tmp_path):
    need_linux("a bundle")
    return tmp_path / "José's $home"


@pytest.fixture
def folder(user_home):
    return user_home / ".local/share/tenfour-bundle"


@pytest.fixture
def build(tmp_path):
    def build(version="1.0.0", *, day=1, glibc="2.17"):
        source, file = tmp_path / f"{version} {day}", tmp_path / f"tenfour {version} {day}"
        (source / "bin").mkdir(parents=True)
        (source / "bin/python3").write_text(PROGRAM.replace("VERSION", f"{version}/{day}"))
        (source / "bin/python3").chmod(0o755)
        (source / "library").write_bytes(os.urandom(200_000))
        packing.pack(source, file, version=version, built_at=datetime(2026, 1, day), glibc=glibc)
        return file

    return build


@pytest.fixture
def environment(user_home):
    return sealed_environment(user_home, PATH="/usr/bin:/bin")


@pytest.fixture
def shell(environment):
    def shell(*command, input="", **variables):
        return subprocess.run(
            command, env=environment | variables, input=input, capture_output=True, text=True
        )

    return shell


@pytest.mark.parametrize("interpreter", ["sh", "bash"])
def test_it_unpacks_once_and_passes_on_arguments_input_and_status(build, shell, user_home, interpreter):
    command = [need_program(interpreter), build()]
    first = shell(*command, "cat", input="typed")
    assert (first.stdout, "Unpacking Tenfour 1.0.0" in first.stderr) == ("typed", True)
    later = shell(*command, "a b", "", "*")
    assert (later.stdout, later.stderr) == ("1.0.0/1|a b||*|", "")
    assert shell(*command, "exit", "3").returncode == 3
    assert (user_home / "unpacked").read_text() == "\n"


def test_a_later_start_runs_no_other_program(build, shell):
    file = build()
    shell(file)
    later = shell(file, "again", PATH="/nowhere")
    assert (later.stdout, later.stderr) == ("1.0.0/1|again|", "")


def test_it_changes_no_variable(build, shell):
    variables = dict.fromkeys(["folder", "found", "problem", "program", "python", "script"], "mine")
    expected = shell("sh", "-c", "exec env", **variables).stdout
    assert sorted(shell(build(), "env", **variables).stdout.splitlines()) == sorted(expected.splitlines())


def test_starts_at_the_same_time_unpack_once(build, environment, user_home):
    file = build()
    starts = [subprocess.Popen([file, "hi"], env=environment, stdout=subprocess.PIPE) for _ in range(6)]
    assert [start.communicate()[0] for start in starts] == [b"1.0.0/1|hi|"] * 6
    assert (user_home / "unpacked").read_text() == "\n"


def test_a_start_that_is_killed_leaves_the_earlier_build_in_use(build, shell, environment, user_home, folder):
    old, new = build("1.0.0"), build("1.1.0")
    shell(old)
    os.mkfifo(user_home / "pause")
    paused = environment | {"PAUSE": str(user_home / "pause")}
    with subprocess.Popen([new], env=paused, start_new_session=True) as start:
        try:
            eventually(lambda: (user_home / "unpacked").read_text() == "\n\n")
        finally:
            os.killpg(start.pid, signal.SIGKILL)
    assert shell(old).stdout == "1.0.0/1|"
    assert shell(new).stdout == "1.1.0/1|"
    assert {path.name for path in folder.iterdir()} == {"1.1.0+20260101.000000", "current", "lock"}


@pytest.mark.parametrize("ending", [b"", b"x" * 1000], ids=["truncated", "changed"])
def test_a_damaged_file_is_refused(build, shell, folder, ending):
    file = build()
    file.write_bytes(file.read_bytes()[:-1000] + ending)
    done = shell(file)
    assert (done.returncode, done.stderr) == (
        1,
        f"tenfour: {file} is incomplete or damaged. Download it again.\n",
    )
    assert not folder.exists()


@pytest.mark.parametrize(("options", "cause"), [("size=64k", "library"), ("noexec", "Permission denied")])
def test_a_disk_that_will_not_do_is_explained_and_left_clean(build, shell, tmp_path, options, cause):
    (tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o "$1" none "$XDG_DATA_HOME" && ! "$2" && ls "$XDG_DATA_HOME/tenfour-bundle"'
    own_mounts = [need_program("unshare"), "--map-root-user", "--mount"]
    done = shell(
        *own_mounts, "sh", "-c", script, "sh", options, build(), XDG_DATA_HOME=str(tmp_path / "disk")
    )
    assert done.stdout == "lock\n", done
    assert cause in done.stderr
    assert "Make room there, or set XDG_DATA_HOME" in done.stderr


def test_a_system_that_is_too_old_is_refused(build, shell):
    done = shell(build(glibc="2.999"))
    assert (done.returncode, "glibc 2.999 or later" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("earlier", "later"),
    [(("0.9.0", 2), ("0.10.0", 1)), (("1.0.0.dev0", 2), ("1.0.0", 1)), (("1.0.0", 1), ("1.0.0", 2))],
)
def test_a_newer_build_replaces_an_older_one_but_not_the_reverse(build, shell, earlier, later):
    old, new = build(earlier[0], day=earlier[1]), build(later[0], day=later[1])
    shell(old)
    upgrade = shell(new)
    assert upgrade.stdout == f"{later[0]}/{later[1]}|"
    assert "`tenfour stop` and `tenfour setup`" in upgrade.stderr
    again = shell(old)
    assert (again.stdout, "To go back instead" in again.stderr) == (upgrade.stdout, True)


def test_it_adds_a_command_that_follows_upgrades(build, shell, user_home):
    assert f"Add {user_home}/.local/bin to your PATH" in shell(build()).stderr
    path = f"{user_home}/.local/bin:/usr/bin:/bin"
    said = shell(build("1.1.0"), PATH=path).stderr
    assert "PATH" not in said
    assert "another installation" not in said
    assert shell("tenfour", "a b", PATH=path).stdout == "1.1.0/1|a b|"


def test_it_leaves_another_installations_command_alone(build, shell, user_home):
    command = user_home / ".local/bin/tenfour"
    command.parent.mkdir(parents=True)
    command.write_text("#!/bin/sh\necho from pipx\n")
    command.chmod(0o755)
    assert (
        f"{command} is another installation" in shell(build(), PATH=f"{command.parent}:/usr/bin:/bin").stderr
    )
    assert shell(command).stdout == "from pipx\n"
