"""The ways of waking that the Hermes under test does not have, against stand-ins for its context."""

import signal
import sys
from queue import SimpleQueue
from types import SimpleNamespace

import pytest

from tenfour.hosts.hermes.plugin import internals, stdio_client
from tenfour.hosts.hermes.plugin.window_tracker import CANNOT_WAKE, WindowTracker
from tenfour.hosts.sessions.host_sessions import WAKE_PROMPT
from tests.rig.waiting import eventually

TAB = {"session_key": "conversation", "agent": SimpleNamespace(model="m1"), "source": "desktop"}


class LaterContext:
    def __init__(self, granted):
        self.granted, self.injected = granted, []

    def inject_message(self, content, role="user", *, session_key=None):
        self.injected.append((content, session_key))
        return self.granted


@pytest.fixture
def shown(monkeypatch):
    lines = []
    backend = SimpleNamespace(_sessions={"tab": TAB}, _emit=lambda _, tab, line: lines.append(line["text"]))
    monkeypatch.setitem(sys.modules, "tui_gateway.server", backend)
    return lines


@pytest.mark.usefixtures("shown")
@pytest.mark.parametrize("granted", [True, False])
def test_the_public_session_key_form_is_tried_first(monkeypatch, granted):
    completions = SimpleQueue()
    registry = SimpleNamespace(process_registry=SimpleNamespace(completion_queue=completions))
    monkeypatch.setitem(sys.modules, "tools.process_registry", registry)
    ctx = LaterContext(granted)
    assert internals.wake(ctx, internals.windows(ctx)[0], WAKE_PROMPT)
    assert ctx.injected == [(WAKE_PROMPT, "conversation")]
    assert completions.empty() == granted


@pytest.mark.slow
def test_where_no_way_works_the_mail_stays_queued_and_both_sides_are_told(shown, alice, monkeypatch, closing):
    monkeypatch.setenv("TENFOUR_HOST", "")
    windows = WindowTracker(LaterContext(granted=False))
    windows.call("host.command", "tab", name="peer-name", text="backend")
    closing.callback(windows._child.close)
    sent = alice.send("backend", "hello")
    eventually(lambda: f"Tenfour: {CANNOT_WAKE}" in shown)
    windows.sync()
    [receipt] = alice.show(sent.id).receipts
    assert (receipt.state, "cannot be woken" in receipt.detail) == ("queued", True)


def test_a_child_that_has_stopped_reading_cannot_block_hermes(monkeypatch, closing):
    frozen = stdio_client.StdioClient(lambda method, params: None)
    closing.callback(frozen._process.kill)
    frozen._process.send_signal(signal.SIGSTOP)
    monkeypatch.setattr(stdio_client, "TIMEOUT_SECONDS", 0.1)
    with pytest.raises(stdio_client.ClientError, match="does not answer"):
        frozen.call("send", to="bob", text="more than a pipe holds" * 50_000)
    frozen.close()
