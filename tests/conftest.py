import os
import signal
import time
from contextlib import ExitStack

import pytest
from hypothesis import settings

import tenfour
from tenfour.store import database

from .rig import background, repositories
from .rig.command import Command
from .rig.model import Model
from .rig.plugin import Plugin
from .rig.sealed import IS_WINDOWS, sealed_environment
from .rig.workers import Workers

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=200)
settings.load_profile("seeded")

# A run that was started in the background ignores Ctrl-C, and so would the commands that it tests.
signal.signal(signal.SIGINT, signal.default_int_handler)

collect_ignore = [] if IS_WINDOWS else ["system/windows"]

IN_CI = os.environ.get("CI") == "true"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"run", "workers"} & set(item.fixturenames):  # Each command and each launch starts Python.
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and IN_CI:
        report.outcome, report.longrepr = "failed", f"CI may skip nothing. {report.longrepr[-1]}"
    return report


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    """A fresh HOME. Code that a test runs in its own process is sealed off like any other."""
    home = tmp_path / "user"
    for name in list(os.environ):
        if not name.startswith("PYTEST"):
            monkeypatch.delenv(name)
    for name, value in sealed_environment(home).items():
        monkeypatch.setenv(name, value)
    if not IS_WINDOWS:
        time.tzset()
    monkeypatch.chdir(home)
    yield home
    background.end_all_under(tmp_path)


@pytest.fixture
def home(user):
    return user / ".tenfour"


@pytest.fixture
def closing():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def connect(closing):
    return lambda name=None: closing.enter_context(tenfour.connect(name))


@pytest.fixture
def alice(connect):
    return connect("alice")


@pytest.fixture
def bob(connect):
    return connect("bob")


@pytest.fixture
def carol(connect):
    return connect("carol")


@pytest.fixture
def person(connect):
    return connect()


@pytest.fixture
def run(user, closing):
    return closing.enter_context(Command(user))


@pytest.fixture
def plugin(run):
    """Opens a `serve --stdio` child, and plays the host's plugin to it."""
    return lambda **env: Plugin(run, **env)


@pytest.fixture
def new_model(closing):
    return lambda: closing.enter_context(Model())


@pytest.fixture
def model(new_model):
    return new_model()


@pytest.fixture
def shop(user, monkeypatch):
    """A git checkout, which is also the current folder."""
    files = dict.fromkeys(["src/auth/login.py", "src/db.py", "docs/guide.md", "README.md"], "one\ntwo\n")
    monkeypatch.chdir(repositories.create(user / "shop", files))
    for setting in (["user.name", "Owner"], ["user.email", "owner@example.com"]):
        repositories.git(".", "config", "--global", *setting)
    return user / "shop"


@pytest.fixture
def advance(monkeypatch):
    """Moves this process's clock forward by some seconds."""
    offsets = []
    monkeypatch.setattr(database, "clock", lambda: time.time() + sum(offsets))
    return offsets.append


@pytest.fixture
def workers(home):
    return Workers(home)
