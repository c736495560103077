"""The check or setup command that a task is running, with its output so far. Only its end is in the record.

A row is removed when its command ends. One that a killed process left is ignored, and is pruned with its run.
"""

from tenfour.store.database import Transaction
from tenfour.structs import Struct


class RunningCommand(Struct):
    command: str
    output: str


def put(tx: Transaction, run_id: str, path: str, running: RunningCommand, *, process_token: str) -> None:
    insert = "REPLACE INTO running_commands SELECT seq, ?, ?, ?, ?, ? FROM runs WHERE id = ?"
    tx.run(insert, path, process_token, tx.now, running.command, running.output, run_id)


def remove(tx: Transaction, run_id: str, path: str) -> None:
    delete = "DELETE FROM running_commands WHERE run = (SELECT seq FROM runs WHERE id = ?) AND path = ?"
    tx.run(delete, run_id, path)


def find(tx: Transaction, run_id: str, path: str) -> RunningCommand | None:
    query = """SELECT command, output FROM running_commands
               WHERE run = (SELECT seq FROM runs WHERE id = ?) AND path = ? AND alive(life)"""
    row = tx.one(query, run_id, path)
    return RunningCommand(*row) if row else None
