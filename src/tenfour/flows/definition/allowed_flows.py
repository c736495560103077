"""The flow files that tools may start: those that the user has allowed, as they were then."""

import hashlib
import json
import os
from pathlib import Path

from tenfour.config import limits
from tenfour.errors import Refused
from tenfour.flows.definition import flow_graph
from tenfour.flows.definition.catalog import Catalog
from tenfour.flows.definition.flow_graph import Flow, definitions_of
from tenfour.flows.results import AllowedFlow
from tenfour.store.database import Transaction
from tenfour.system import filesystem


def digest(flow: Flow) -> str:
    """Return a hash of the flow, the flows that it calls, and their Python files."""
    scripts = filter(None, map(flow_graph.python_file, flow.family().values()))
    parts = [definitions_of(flow), *(filesystem.read_text(each, limits.OUTPUT_BYTES) for each in scripts)]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def allow(tx: Transaction, flow: Flow, code: str) -> None:
    tx.run("INSERT OR REPLACE INTO allowed_flows VALUES (?, ?, ?)", flow.document.name, flow.name, code)


def forbid(tx: Transaction, wanted: str, folder: Path) -> None:
    tx.run("DELETE FROM allowed_flows WHERE name = ? OR file = ?", wanted, os.path.realpath(folder / wanted))


def revoke_all(tx: Transaction) -> list[str]:
    """Forbid every flow, and return their files."""
    return tx.column("DELETE FROM allowed_flows RETURNING file")


def list_all(tx: Transaction) -> list[AllowedFlow]:
    return [AllowedFlow(*row) for row in tx.all("SELECT name, file FROM allowed_flows")]


def find(tx: Transaction, wanted: str, folder: Path) -> list[tuple[str, str]]:
    """Return the file and the digest of each allowed flow of that name. It opens no file."""
    query = "SELECT file, digest FROM allowed_flows WHERE name = ? OR file = ?"
    if not (found := tx.all(query, wanted, str(filesystem.real_path(folder / wanted.replace("\0", ""))))):
        known = ", ".join(each.name for each in list_all(tx)) or "none"
        raise Refused(f"The user has not allowed that flow with `tenfour flow allow`. Allowed: {known}.")
    return [(file, code) for file, code in found]


def load(catalog: Catalog, found: list[tuple[str, str]]) -> Flow:
    (file, code), *others = found
    if others:
        raise Refused(f"Several allowed flows have that name. Give one of: {', '.join(f for f, _ in found)}")
    if digest(flow := catalog.load(file)) != code:
        raise Refused(f"{file}, or a file that it calls, has changed. The user must allow it again.")
    return flow
