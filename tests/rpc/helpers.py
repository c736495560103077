from pathlib import Path

from tests.flows.helpers import shell

TOKEN = "a-token-for-tests"


def logged(id, then="true", **keys):
    """A step that adds its id and its home to the file `log`, and then runs a command."""
    return shell(id, f'echo {id} "$(basename "$HOME")" >> log; {then}', **keys)


def gated(id, **keys):
    """It ends once the file `gate` exists."""
    return logged(id, "until [ -e gate ]; do sleep 0.05; done", **keys)


def log():
    return Path("log").read_text().splitlines() if Path("log").exists() else []


def open_gate():
    Path("gate").touch()
