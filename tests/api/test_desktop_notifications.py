"""Desktop notifications, sent by the real process to a stand-in for `notify-send`."""

import json
import os
import sys

import pytest

from tenfour.api import needs
from tenfour.core.agents.activity import ToolUse
from tenfour.core.home_wide import desktop_notifications
from tests.crews.helpers import task
from tests.rig.needs import need_linux
from tests.rig.recording import recorder_of
from tests.rig.waiting import eventually

pytestmark = pytest.mark.slow

STAND_IN = """#!{python}
import json, os, sys
with open(os.path.expanduser("~/shown"), "a") as file:
    print(json.dumps(sys.argv[sys.argv.index("--") + 1 :]), file=file)
"""


class Desktop:
    def __init__(self, user):
        self._log = user / "shown"
        self._log.touch()
        self.program = user / "bin/notify-send"
        self.program.parent.mkdir()
        self.program.write_text(STAND_IN.format(python=sys.executable))
        self.program.chmod(0o755)
        # The setting is left at its default.
        self.variables = {"PATH": f"{user}/bin:{os.environ['PATH']}", "TENFOUR_NOTIFY_DESKTOP": None}

    def shown(self):
        return [json.loads(line) for line in self._log.read_text().splitlines()]


@pytest.fixture(autouse=True)
def desktop(user, monkeypatch):
    need_linux("notify-send")
    desktop = Desktop(user)
    monkeypatch.setenv("PATH", desktop.variables["PATH"])
    monkeypatch.delenv("TENFOUR_NOTIFY_DESKTOP")
    return desktop


def is_quiet(agent):
    with agent._hub.read() as tx:
        return tx.one("SELECT life, started, has_news FROM desktop_notifier") == (None, None, 0)


def test_a_prompt_is_shown_with_what_it_asks_as_text(desktop, alice):
    recorder_of(alice).ask(ToolUse("run", "echo <b>$(id)</b> \\n \x1b"))
    assert eventually(desktop.shown) == [
        ["alice needs you", r"asks before running echo &lt;b&gt;$(id)&lt;/b&gt; \\n \\x1b"]
    ]


def test_a_request_to_the_user_is_shown(desktop, alice, person):
    alice.ask("owner", "May I deploy?", wait=False)
    assert eventually(desktop.shown) == [["alice asks you", "May I deploy?"]]


def test_a_stuck_agent_is_shown(shop, desktop, alice, advance):
    alice.reserve(["README.md"], ttl="2h")
    advance(901)
    alice.who()
    assert eventually(desktop.shown)[0][0] == "alice is stuck"


def test_a_blocked_task_is_shown(shop, desktop, workers, run, user):
    workers.will("a", "exit 7")
    flow = {"name": "crew", "version": "1.0.0", "steps": [task("a", attempts=1)]}
    (user / "flow.json").write_text(json.dumps(flow))
    run("run", user / "flow.json", status=1, **desktop.variables)
    [(title, body)] = eventually(desktop.shown)
    assert title.startswith("a is blocked in crew")
    assert "status 7" in body


def test_a_burst_is_one_notification_and_nothing_is_shown_twice(desktop, alice, person):
    with alice._hub.write() as tx:  # This process is the sender for now, so that all of them are waiting.
        desktop_notifications.claim(tx, alice._hub.process_token())
    for number in range(30):
        alice.ask("owner", f"Question {number}?", wait=False)
    needs._show_new(person._hub)
    needs._show_new(person._hub)
    assert [title for title, _ in desktop.shown()] == ["30 things need you"]


def test_a_command_that_hangs_holds_up_nobody(desktop, alice, person, user):
    (parent := user / "parent").touch()
    desktop.program.write_text(f'#!/bin/sh\necho $PPID > "{parent}"\nexec sleep 60\n')
    recorder_of(alice).ask("asks: Which one?")
    assert int(eventually(parent.read_text)) != os.getpid()
    recorder_of(alice).ask("asks: And now?")
    assert person.who()[0].activity == "asks: And now?"


def test_the_setting_turns_them_off(home, connect):
    home.mkdir(0o700)
    (home / "config.toml").write_text("[notify]\ndesktop = false\n")
    alice = connect("alice")
    recorder_of(alice).ask("asks: Which one?")
    assert is_quiet(alice)


def test_mail_between_agents_starts_nothing(alice, bob):
    alice.ask("bob", "Ready?", wait=False)
    assert is_quiet(alice)
