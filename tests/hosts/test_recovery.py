"""In each real host, a script overwrites a peer's work, both models are told, and the work comes back."""

import json
import re

import pytest

from tests.rig.model import call
from tests.rig.waiting import eventually

from .helpers import becomes, outcome

pytestmark = pytest.mark.slow

HEREDOC = """python3 - <<'END'
open("notes.md", "w").write("clob" + "bered\\n")
END
exit 1"""


def test_a_heredoc_that_overwrites_a_peers_work_and_then_fails_is_reported_and_undone(
    host, new_model, person, shop
):
    owner, caller = (host.cli(new_model(), TENFOUR_AS=name) for name in ("backend", "frontend"))
    for name in ("backend", "frontend"):
        becomes(person, name, "idle")
    outcome(owner, owner.write("notes.md", "a day's work\n"), "take notes")

    result = outcome(caller, caller.shell(HEREDOC), "run the script")
    assert (shop / "notes.md").read_text() == "clobbered\n"
    assert "notes.md (changed), which belongs to backend" in result
    [change] = person.recover(list=True)
    assert f"tenfour recover --id {change.id}" in result

    outcome(owner, owner.tool("peer_reserve", action="recover", id=change.id), "go on")
    assert all(
        part in owner.model.saw("go on").latest for part in ("frontend", "-a day's work", "+clobbered")
    )
    assert (shop / "notes.md").read_text() == "a day's work\n"


def codex_tool(name, arguments):
    """Call one of Codex's tools, and show the model all of its result."""
    source = f"text(JSON.stringify(await tools.{name}({json.dumps(arguments)})));"
    return call("functions.exec", input=source)


def test_what_codex_types_into_a_running_program_is_caught(set_up, model, plugin, person, shop):
    """Its `write_stdin` fires no hook, and the program outlasts the turn that started it."""
    owner, window = plugin().open("backend"), set_up("codex").cli(model, TENFOUR_AS="frontend")
    owner.write("notes.md", "a day's work\n")
    start = {"cmd": "bash --norc", "login": False, "tty": True, "yield_time_ms": 250}
    started = outcome(window, codex_tool("exec_command", start), "open a shell")
    session_id = int(re.findall(r"session.id\W+(\d+)", started, re.IGNORECASE)[-1])

    typed = {"session_id": session_id, "chars": "echo clobbered > notes.md\n", "yield_time_ms": 1_000}
    outcome(window, codex_tool("write_stdin", typed), "type into it")
    eventually(lambda: (shop / "notes.md").read_text() == "clobbered\n")
    assert "+clobbered" in owner.write("README.md")
    assert "notes.md (changed), which belongs to backend" in window.turn("go on").text
    person.recover()
    assert (shop / "notes.md").read_text() == "a day's work\n"
