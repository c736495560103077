"""Copilot CLI's event log, which is read while Copilot writes it."""

import json

import pytest

from tenfour.hosts.copilot.event_log import REWOUND, EventLog
from tenfour.hosts.copilot.headless import CopilotTurn
from tenfour.workers.launching import HostConversation, LaunchRequest, Worker


@pytest.fixture
def file(user):
    folder = user / ".copilot/session-state/one"
    folder.mkdir(parents=True)
    return folder / "events.jsonl"


def line(kind, **data):
    return json.dumps({"type": kind, "data": data}) + "\n"


def kinds(log):
    return [event["type"] for event in log.new_events()]


def test_nonsense_is_passed_over_and_half_a_line_waits(file):
    log, text = EventLog("one"), line("first") + "[1]\nnonsense\n" + line("second")
    file.write_text(text[:-5])
    assert kinds(log) == ["first"]
    file.write_text(text)
    assert kinds(log) == ["second"]


def test_a_log_that_shrinks_tells_of_a_prompt_taken_back(file):
    log = EventLog("one")
    file.write_text(line("first") + line("second"))
    kinds(log)
    file.write_text(line("first"))
    assert kinds(log) == [REWOUND]


def test_a_resumed_worker_costs_only_its_new_credits_at_a_cent_each(file):
    usage = {"inputTokens": 5, "outputTokens": 1, "copilotUsage": {"totalNanoAiu": 25 * 10**9}}
    file.write_text(line("session.usage_record", usage=usage) * 3)
    earlier = HostConversation("one", {"input": 5, "output": 1, "cost": 0.25})
    turn = CopilotTurn(LaunchRequest(Worker("copilot", "copilot", ["copilot"], []), "Go on", earlier))
    turn.on_line(json.dumps({"type": "result", "sessionId": "one"}))
    turn.finish(0, "")
    assert turn.outcome.spent == {"input": 10, "output": 2, "cost": 0.5}
