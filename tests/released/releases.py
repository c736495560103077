"""What each release stored. A release is a folder here, named for its version."""

import hashlib
import json
import shutil
import time
from contextlib import ExitStack, closing
from pathlib import Path
from unittest import mock

import apsw

import tenfour
from tenfour.api.connection import OPERATIONS
from tenfour.flows.definition import catalog, flow_graph
from tenfour.flows.replay import exports
from tenfour.store import migrate
from tenfour.structs import as_json

FOLDERS = sorted(each.parent for each in Path(__file__).parent.glob("*/notes.json"))
SECRET = "plum-otter-94-lantern-crisp"
DAY = 86_400
# Wording, and what depends on when and where a copy is opened.
PASSING = {"detail", "notes", "note", "home", "counts", "latency_ms", "last_seen"}


class Release(ExitStack):
    """A copy of a release's home, with this process's clock set to some days after it was written."""

    def __init__(self, folder, home, days=1):
        super().__init__()
        self.folder, self.home = folder, copy_home(folder, home)
        self.notes = notes_of(folder)
        self.mail, self.requests, self.runs = (self.notes[key] for key in ("mail", "requests", "runs"))
        error = self.notes["time"] + days * DAY - time.time()
        self.enter_context(
            mock.patch("tenfour.store.database.clock", side_effect=lambda: time.time() + error)
        )
        self.enter_context(mock.patch("tenfour.core.daemon_state.start"))  # It would go by the real date.
        self.person = self.connect()

    def connect(self, name=None):
        return self.enter_context(tenfour.connect(name, home=self.home))

    def ask(self, method, params):
        return lasting(as_json(OPERATIONS[method].call(self.person, params)))


def copy_home(folder, home):
    """Copy a release's home as it was while in use. It is kept as a backup, whose schema changed once."""
    shutil.copytree(folder / "home", home)
    with closing(apsw.Connection(str(home / "tenfour.db"))) as db:
        db.execute("CREATE TABLE passing (value); DROP TABLE passing")
    return home


def notes_of(folder):
    return json.loads((folder / "notes.json").read_text())


def lasting(value):
    if isinstance(value, dict):
        return {key: lasting(each) for key, each in value.items() if key not in PASSING}
    return [lasting(each) for each in value] if isinstance(value, list) else value


def digests(folder):
    flow = exports.read(folder / "run.json").flow
    return {"allowed": catalog.approval_digest(flow), "offered": flow_graph.digest_of(flow)}


def migrations():
    texts = {file.name: file.read_text(encoding="utf-8") for file in map(Path, migrate.MIGRATIONS)}
    return {name: hashlib.sha256(text.encode()).hexdigest() for name, text in texts.items()}
