"""Plausible bugs, put into the real product, for the checker to find. `python -m` runs a soak with one."""

import math
import sys

from tenfour.core import inbox, patterns, responses, upkeep
from tenfour.flows import runs
from tenfour.store import database

from . import agent
from .__main__ import main


def confirm_mail_before_the_reader_has_it():
    take = inbox.take

    def take_and_confirm(tx, agent_id, life, mail):
        take(tx, agent_id, life, mail)
        inbox.confirm(tx, agent_id, {message.id: "" for message in mail if message.kind == "message"})

    inbox.take = take_and_confirm


def order_mail_by_the_clock():
    peek = inbox.peek
    inbox.peek = lambda tx, wanted: sorted(peek(tx, wanted), key=lambda message: message.time)


def compare_patterns_as_text():
    patterns.overlap = str.__eq__


def let_anyone_accept_a_task():
    responses._check_responder = lambda *_: None


def take_a_driver_for_dead():
    row_of = runs.row_of
    runs.row_of = lambda tx, run_id: (row_of(tx, run_id)[0], False)


def never_prune_and_never_wait_for_readers():
    upkeep.tidy = lambda *_: None
    database.LOG_CEILING = math.inf


if __name__ == "__main__":
    breakage, live = globals()[sys.argv.pop(1)], agent.live
    agent.live = lambda *arguments: breakage() or live(*arguments)
    main()
