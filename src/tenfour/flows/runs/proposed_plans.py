"""The plans that a planning run has made, and that wait for the user's approval.

A plan stops waiting once it has been run, dismissed, deleted, or followed by another for its folder. Its row
is pruned with the run that made it.
"""

import os
from datetime import datetime

from tenfour.core.home_wide import desktop_notifications
from tenfour.core.records import to_datetime
from tenfour.store.database import Transaction
from tenfour.structs import Struct


class ProposedPlan(Struct):
    run: str
    """The id of the run that made it."""
    flow: str
    file: str
    folder: str
    time: datetime


def add(tx: Transaction, run_id: str, *, flow: str, file: str, folder: str) -> None:
    tx.run("DELETE FROM proposed_plans WHERE folder = ?", folder)
    insert = "INSERT INTO proposed_plans SELECT seq, ?, ?, ? FROM runs WHERE id = ?"
    tx.run(insert, flow, os.path.realpath(file), folder, run_id)
    tx.notify(desktop_notifications.TOPIC)


def dismiss(tx: Transaction, run_id: str) -> None:
    tx.run("DELETE FROM proposed_plans WHERE run = (SELECT seq FROM runs WHERE id = ?)", run_id)


def dismiss_file(tx: Transaction, file: str) -> None:
    tx.run("DELETE FROM proposed_plans WHERE file = ?", os.path.realpath(file))


def waiting(tx: Transaction) -> list[ProposedPlan]:
    """List the plans that wait for approval, oldest first."""
    rows = tx.all(
        """SELECT runs.id, plans.flow, file, folder, runs.time
           FROM proposed_plans AS plans JOIN runs ON runs.seq = plans.run ORDER BY plans.run"""
    )
    return [
        ProposedPlan(run=run, flow=flow, file=file, folder=folder, time=to_datetime(time))
        for run, flow, file, folder, time in rows
        if os.path.isfile(file)
    ]
