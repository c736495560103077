"""What each release stored. A release is a folder here, named for its version."""

import hashlib
import json
import os
import re
import shutil
import subprocess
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
RECORDED_USER = "/srv/owner"
REPOSITORIES = "repositories.tar.gz"  # Git cannot keep a folder that has a `.git` in it.
ATTACHED_NAME = "logo é.png"
# Wording, and what depends on when and where a copy is opened.
PASSING = {"detail", "notes", "note", "home", "counts", "latency_ms", "last_seen"}


class Release(ExitStack):
    """A copy of a release's home, with this process's clock set to some days after it was written.

    With `repositories`, the user's checkouts are there too, beside the home.
    """

    def __init__(self, folder, home, days=None, *, repositories=False):
        super().__init__()
        self.folder, self.home = folder, copy_home(folder, home)
        if repositories:
            unpack_repositories(folder, home)
        self.notes = notes_of(folder)
        self.mail, self.requests, self.runs = (self.notes[key] for key in ("mail", "requests", "runs"))
        days = self.notes.get("days", 1) if days is None else days
        error = self.notes["time"] + days * DAY - time.time()
        self.enter_context(
            mock.patch("tenfour.store.database.clock", side_effect=lambda: time.time() + error)
        )
        # The daemon would go by the real date.
        self.enter_context(mock.patch("tenfour.core.home_wide.daemon_state.start"))
        self.person = self.connect()

    def connect(self, name=None):
        return self.enter_context(tenfour.connect(name, home=self.home))

    def ask(self, method, params):
        answer = json.dumps(as_json(OPERATIONS[method].call(self.person, params)))
        return lasting(json.loads(answer.replace(str(self.home), "HOME")))


def copy_home(folder, home):
    """Copy a release's home as it was while in use. It is kept as a backup, whose schema changed once."""
    shutil.copytree(folder / "home", home)
    with closing(apsw.Connection(str(home / "tenfour.db"))) as db:
        db.execute("CREATE TABLE passing (value); DROP TABLE passing")
    return home


def copy_for_commands(folder, home):
    """Copy a release's home for other processes. They go by the real date, so retention is made long."""
    settings = copy_home(folder, home) / "config.toml"
    settings.write_text(re.sub(r"(?m)^days = \d+$", "days = 36500", settings.read_text()))


def unpack_repositories(folder, home):
    """Put a release's checkouts beside a copy of its home, and change the stored paths to lead there."""
    user = home.parent
    subprocess.run(["tar", "-xzf", folder / REPOSITORIES, "-C", user], check=True)
    old, new = os.fsencode(RECORDED_USER), os.fsencode(user)
    for file in user.rglob("*"):
        is_gits = ".git" in file.parts and file.is_file() and file.name != "index"
        if is_gits and old in (content := file.read_bytes()):
            file.write_bytes(content.replace(old, new))
    with closing(apsw.Connection(str(home / "tenfour.db"))) as db, db:
        columns = """SELECT tables.name, columns.name, columns.type
                     FROM pragma_table_list AS tables, pragma_table_info(tables.name) AS columns
                     WHERE tables.type = 'table' AND (columns.type = 'TEXT' OR columns.name = 'path')"""
        for table, column, kind in db.execute(columns).fetchall():
            if table not in ("sqlite_schema", "sqlite_temp_schema", "run_entries"):  # Entries have digests.
                moved = f'CAST(replace("{column}", ?1, ?2) AS {kind})'
                statement = f'UPDATE {table} SET "{column}" = {moved} WHERE instr("{column}", ?1)'
                db.execute(statement, (RECORDED_USER, str(user)))


def attached(machine):
    """Return the content of the file that was attached on a machine. It is not text."""
    return bytes(range(256)) + b"\r\n" + machine.encode()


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
