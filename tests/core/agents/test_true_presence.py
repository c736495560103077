"""Presence for shell agents, suspended sessions, flows, and stuck agents that are killed."""

import signal

import psutil
import pytest

from tenfour.core.agents import identity, sessions
from tests.rig.needs import need_posix
from tests.rig.recording import listed
from tests.rig.waiting import eventually


def test_a_shell_agent_is_active_for_a_while_after_its_last_command(run, alice, advance):
    run("me", "--as", "bob")
    assert listed(alice, "bob").state == "active"
    assert alice.send("bob", "hello").receipts[0].detail.startswith("active")
    advance(301)
    assert listed(alice, "bob").state == "offline"


def test_a_shell_agent_sees_itself_as_active(run):
    assert [(each["name"], each["state"]) for each in run.json("who", "--as", "bob")] == [("bob", "active")]


def test_flows_and_schedules_are_listed_only_with_all(alice):
    with alice._hub.write() as tx:
        for name in ("flow.nightly", "schedule.daily"):
            identity.mark_seen(tx, identity.register(tx, name))
    assert [each.name for each in alice.who()] == ["alice"]
    assert {"flow.nightly", "schedule.daily"} <= {each.name for each in alice.who(all=True)}


def test_a_suspended_session_is_not_said_to_be_woken(run, plugin, alice):
    need_posix("Only there can a key suspend a program.")
    plugin().open("backend")
    host = run.script("input()")
    with alice._hub.write() as tx:
        sessions.set_host_pid(tx, sessions.main_session(tx, identity.find(tx, "backend")), host.pid)
    host.send_signal(signal.SIGSTOP)
    eventually(lambda: psutil.Process(host.pid).status() == psutil.STATUS_STOPPED)
    assert alice.send("backend", "hello").receipts[0].detail.startswith("suspended")
    assert "idle, suspended" in run("who").stdout
    host.send_signal(signal.SIGCONT)
    eventually(lambda: not listed(alice, "backend").suspended)


@pytest.mark.parametrize("work", ["request", "reservation"])
def test_a_stuck_agent_that_is_killed_is_offline(shop, plugin, alice, advance, work):
    host = plugin()
    window = host.open("backend")
    if work == "request":
        window.tool("peer_request", action="accept", id=alice.ask("backend", "Go", wait=False).id)
    else:
        window.tool("peer_reserve", action="reserve", paths=["README.md"])
    advance(901)
    assert listed(alice, "backend").stuck
    host.kill()
    killed = listed(alice, "backend")
    assert (killed.state, killed.stuck) == ("offline", False)


def test_mail_for_now_reaches_a_shell_agent_only_while_it_is_active(run, alice, advance):
    run("me", "--as", "bob")
    assert alice.send("bob", "hello", now=True).receipts[0].state == "queued"
    advance(301)
    assert alice.send("bob", "hello", now=True).receipts[0].state == "unreachable"


def test_a_shell_agent_whose_wait_was_killed_is_active_after_its_next_command(run, alice):
    run("me", "--as", "bob")
    waiting = run.start("read", "--wait", "--as", "bob")
    eventually(lambda: listed(alice, "bob").state == "idle")
    waiting.kill()
    waiting.wait()
    run("send", "alice", "still here", "--as", "bob")
    assert listed(alice, "bob").state == "active"
