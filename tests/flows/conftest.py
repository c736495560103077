import json
from collections import Counter
from pathlib import Path

import pytest

import tenfour
from tenfour.flows import step_registry
from tests.rig.web import Web


@pytest.fixture
def flow():
    """Writes a flow into the current folder, and returns the file's name."""

    def write(*steps, name="test", file=None, **keys):
        path = Path(file or f"{name}.json")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"name": name, "version": "1.0.0", "steps": steps} | keys, indent=1))
        return str(path)

    return write


@pytest.fixture
def settings(home):
    def write(text):
        home.mkdir(0o700, exist_ok=True)
        (home / "config.toml").write_text(text)

    return write


@pytest.fixture(autouse=True)
def calls():
    """How often `test.echo` was called with each value. It fails for as many calls as `fails` says."""
    counted, before = Counter(), set(step_registry.FUNCTIONS)

    @tenfour.step("test.echo")
    def echo(value=None, fails: int = 0):
        counted[str(value)] += 1
        if counted[str(value)] <= fails:
            raise ValueError("not yet")
        return value

    yield counted
    for name in step_registry.FUNCTIONS.keys() - before - set(step_registry.BUILT_IN):
        del step_registry.FUNCTIONS[name]


@pytest.fixture
def web(closing):
    return closing.enter_context(Web())
