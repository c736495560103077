"""Through a real broker: an answer outlasts pruning, and a ttl does not depend on the reader's clock."""

import subprocess
import sys
import time

import pytest

from tenfour.core.home_wide import daemon_state
from tenfour.store import database
from tests.rig.fleet import CHANNEL, mail
from tests.rig.waiting import eventually

from .test_faults import publish, start, stop

pytestmark = pytest.mark.slow

AN_HOUR_AHEAD = """
import runpy, time
real_time = time.time
time.time = lambda: real_time() + 3600
runpy.run_module("tenfour", run_name="__main__")
"""


def look(agent, find):
    with agent._hub.read() as tx:
        return find(tx)


def test_an_answer_outlasts_pruning_by_both_its_sender_and_the_broker(fleet, broker):
    ann, ben = fleet.join("ann", "ben")
    asked = ann.ask(ben.address, "well?", wait=False)
    assert mail(ben, 1) == ["well?"]
    stop(ann)
    ben.answer(asked.id, "yes")
    publish(fleet, broker, ben, CHANNEL, "x" * 1_000_000)
    stop(ben)
    (ben.home / "config.toml").write_text("[retention]\nmegabytes = 1")
    fleet.operate(lambda jetstream: jetstream.purge_stream(fleet.names.mail))
    start(ben)
    eventually(lambda: look(ben, lambda tx: tx.value("SELECT max(floor) FROM streams")))
    start(ann)
    assert mail(ann, 1) == ["yes"]
    eventually(lambda: ben.show(asked.id).state == "completed")


def test_a_reader_whose_clock_is_ahead_gets_the_mail_that_still_has_time_to_live(
    fleet, broker, closing, monkeypatch
):
    ann, ben = fleet.join("ann", "ben")
    stop(ben)
    for text, ttl in {"stale": 0.1, "no ttl": None, "fresh": "10m"}.items():
        publish(fleet, broker, ann, ben.address, text, ttl=ttl)
    stop(ann)  # Or the tally that tells her clock may be replaced just as it is read.
    monkeypatch.setenv("TENFOUR_HOME", str(ben.home))
    process = closing.enter_context(subprocess.Popen([sys.executable, "-c", AN_HOUR_AHEAD, "background"]))
    closing.callback(process.kill)
    eventually(lambda: look(ben, daemon_state.pid) == process.pid)
    monkeypatch.setattr(database, "clock", lambda: time.time() + 3_600)
    assert mail(ben, 2) == ["no ttl", "fresh"]
