"""The record of each agent that `tenfour spawn` has lately started."""

import json
from typing import NamedTuple

from tenfour.config import names
from tenfour.store.database import Transaction

KEPT_SECONDS = 3_600  # As long as a launch counts towards the hourly limit.


class SpawnCommand(NamedTuple):
    """What a new terminal runs, and where."""

    folder: str
    words: list[str]


def add(tx: Transaction, command: SpawnCommand, *, by_agent: bool) -> str:
    """Record a spawn, and return its id."""
    spawn_id = names.new_id()
    row = (spawn_id, tx.now, by_agent, command.folder, json.dumps(command.words))
    tx.run("INSERT INTO spawns VALUES (?, ?, ?, ?, ?)", *row)
    return spawn_id


def command_of(tx: Transaction, spawn_id: str) -> SpawnCommand | None:
    row = tx.one("SELECT folder, command FROM spawns WHERE id = ?", spawn_id)
    return SpawnCommand(row[0], json.loads(row[1])) if row else None


def count_by_agents(tx: Transaction, *, since: float) -> int:
    return int(tx.value("SELECT count(*) FROM spawns WHERE by_agent AND time > ?", since))


def prune(tx: Transaction) -> None:
    tx.run("DELETE FROM spawns WHERE time < ?", tx.now - KEPT_SECONDS)
