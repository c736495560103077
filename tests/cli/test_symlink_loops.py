"""Wherever a path is taken, a loop of symbolic links gets a clear error."""

import pytest

from tests.rig.needs import need_posix

CLEAR = "loop of symbolic links"


def loop_at(path):
    need_posix("symbolic links")
    path.parent.mkdir(0o700, exist_ok=True)
    path.symlink_to(path.name)


@pytest.mark.parametrize(
    "command",
    [
        "run ./loop",
        "run loop/flow.yaml",
        "flow allow ./loop",
        "replay verify ./loop",
        "reserve loop",
        "reserve loop/*.py",
        "backup loop/copy",
        "ask owner why --schema loop",
        "agent add sage --host script --folder loop",
    ],
)
def test_an_argument(run, user, workers, command):
    loop_at(user / "loop")
    run("me")
    assert CLEAR in run(*command.split(), status=2).stderr


@pytest.mark.parametrize(
    ("path", "command"),
    [
        (".tenfour/flows", "flow list"),
        (".tenfour/config.toml", "who"),
        (".claude/settings.json", "setup claude"),
    ],
)
def test_a_file_that_tenfour_looks_for(run, user, path, command):
    loop_at(user / path)
    assert CLEAR in run(*command.split(), status=2).stderr
    assert (user / path).is_symlink()


def test_the_home(run, user):
    loop_at(user / "loop")
    assert CLEAR in run("who", status=2, TENFOUR_HOME=str(user / "loop")).stderr
