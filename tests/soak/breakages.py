"""Plausible bugs, put into the real product, for the checker to find. `python -m` runs a soak with one."""

import math
import sys

from tenfour.core import maintenance
from tenfour.core.files import patterns
from tenfour.core.mail import deliveries
from tenfour.core.requests import request_owners
from tenfour.flows.runs import run_store
from tenfour.store import database

from . import agent
from .__main__ import main


def confirm_mail_before_the_reader_has_it():
    take = deliveries.take

    def take_and_confirm(tx, agent_id, process_token, mail):
        take(tx, agent_id, process_token, mail)
        deliveries.confirm(tx, agent_id, [message.id for message in mail if message.kind == "message"])

    deliveries.take = take_and_confirm


def order_mail_by_the_clock():
    peek = deliveries.peek
    deliveries.peek = lambda tx, wanted: sorted(peek(tx, wanted), key=lambda message: message.time)


def compare_patterns_as_text():
    patterns.overlap = str.__eq__


def let_anyone_accept_a_task():
    request_owners._check_responder = lambda *_, **__: None


def take_a_driver_for_dead():
    row_of = run_store.locate
    run_store.locate = lambda tx, run_id: (row_of(tx, run_id)[0], False)


def never_prune_and_never_wait_for_readers():
    maintenance.prune = lambda *_: None
    database.LOG_CEILING = math.inf


if __name__ == "__main__":
    breakage, live = globals()[sys.argv.pop(1)], agent.live
    agent.live = lambda *arguments: breakage() or live(*arguments)
    main()
