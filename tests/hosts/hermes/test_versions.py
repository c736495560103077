"""What differs in other versions of Hermes, against stand-ins for its modules and a real Tenfour."""

import os
import signal
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from ruamel.yaml import YAML

from tenfour.hosts import hermes
from tenfour.hosts.hermes import plugin
from tenfour.hosts.hermes.plugin import gateway, hooks, internals, stdio_client
from tenfour.hosts.hermes.plugin.internals import Window
from tenfour.hosts.sessions.host_sessions import SlotReport

TURN = {"session_id": "conversation", "task_id": "conversation", "turn_id": "turn", "platform": "cli"}
WRITE = {"tool_name": "write_file", "args": {"path": "a.txt"}, "tool_call_id": "1", **TURN}
ROUTE = {"platform": "irc", "chat_id": "#team"}


class Context:
    """Records what the plugin registers."""

    def __init__(self):
        self._manager = SimpleNamespace(_cli_ref=None)
        self.tools, self.hooks, self.middleware, self.injected = {}, {}, {}, []
        self.history = []
        self.register_hook, self.register_middleware = self.hooks.__setitem__, self.middleware.__setitem__
        self.register_skill = self.register_command = lambda *_: None

    def register_tool(self, name, toolset, schema, handler):
        self.tools[name] = handler

    def inject_message(self, content, role="user", *, session_key=None, origin=None):
        self.injected.append((session_key, origin))
        return True

    def begin_turn(self):
        """Return what is added to the model's context."""
        self.history.append("prompt")
        added = self.hooks["pre_llm_call"](user_message="hello", conversation_history=self.history, **TURN)
        return added["context"] if added else ""

    def request(self, tools, context):
        """Play one call of the model, which is offered `tools`. Return the context as it is sent."""
        request = {"tools": [{"function": tool} for tool in tools], "messages": [{"content": context}]}
        changed = self.middleware["llm_request"](request=request, **TURN)
        messages = (changed["request"] if changed else request)["messages"]
        self.hooks["pre_api_request"](request_messages=messages, conversation_history=self.history, **TURN)
        self.history.append("reply")
        self.hooks["post_api_request"](**TURN)
        return messages[0]["content"]


@pytest.fixture
def module(monkeypatch):
    return lambda name, **names: monkeypatch.setitem(sys.modules, name, SimpleNamespace(**names))


@pytest.fixture
def load(monkeypatch, closing, module):
    """Registers the plugin, without the threads that would outlive the test."""

    def load():
        monkeypatch.setenv("TENFOUR_HOST", "")
        monkeypatch.setenv("TENFOUR_AS", "backend")
        monkeypatch.setattr(plugin.WindowTracker, "start", lambda self: None)
        monkeypatch.setattr(plugin.NamedChats, "start", lambda self: None)
        module("_tenfour_sessions")
        ctx = Context()
        plugin.register(ctx)
        ctx.windows = sys.modules["_tenfour_sessions"].hooks._windows
        closing.callback(lambda: ctx.windows._child and ctx.windows._child._process.kill())
        return ctx

    return load


@pytest.fixture
def doctor(run, user):
    (user / ".hermes").mkdir()
    run("setup", "hermes")
    return lambda: run("doctor", status=1).stdout


def test_the_manifest_declares_all_that_is_registered(load):
    ctx, manifest = load(), YAML().load(Path(plugin.__file__).with_name("plugin.yaml"))
    declared = [set(manifest[f"provides_{kind}"]) for kind in ("tools", "hooks", "middleware")]
    assert declared == [set(ctx.tools), set(ctx.hooks), set(ctx.middleware)]


def test_tools_that_stay_hidden_are_explained_in_the_brief_the_mail_and_doctor(load, alice, doctor):
    ctx, search = load(), [{"name": "tool_search", "description": "Has peer_request."}]
    brief = ctx.request(search, ctx.begin_turn())
    assert "You are backend" in brief
    assert "through tool_call" in brief

    sent = alice.send("backend", "hello there")
    mail = ctx.request(search, ctx.begin_turn())
    assert ("hello there" in mail, "through tool_call" in mail, "You are" in mail) == (True, True, False)
    assert alice.show(sent.id).receipts[0].state == "delivered"
    assert "hidden behind tool_search" in doctor()

    alice.send("backend", "hello again")
    mail = ctx.request([{"name": name} for name in ctx.tools], ctx.begin_turn())
    assert ("hello again" in mail, "tool_call" in mail) == (True, False)
    assert "hidden behind" not in doctor()


def test_a_compaction_that_removes_only_one_turn_is_followed_by_the_brief(load):
    ctx = load()
    briefed = ["You are backend" in ctx.request([], ctx.begin_turn()) for _ in range(3)]
    assert briefed == [True, False, False]
    del ctx.history[:2]
    assert "You are backend" in ctx.begin_turn()


def test_doctor_names_a_missing_part_and_its_loss_until_it_is_found(load, module, doctor):
    module("tools.interrupt")
    ctx = load()
    ctx.begin_turn()
    assert "is_interrupted was not found, so a peer_* tool that waits cannot be interrupted" in doctor()
    module("tools.interrupt", is_interrupted=lambda: False)
    ctx.windows.sync()
    assert "is_interrupted" not in doctor()


@pytest.mark.parametrize("place", ["tools.approval", "tools.approval_context"])
@pytest.mark.parametrize(("mode", "skips"), [("off", True), ("manual", False), ("unheard of", True)])
def test_the_approval_mode_is_found_in_either_place(module, place, mode, skips):
    module("tools.approval", is_session_yolo_enabled=lambda key: False)
    module("tools.approval_context")
    sys.modules[place]._get_approval_mode = lambda: mode
    assert internals.skips_approvals(Window("a", "a", "/", "", False, False)) == skips


@pytest.mark.parametrize("found", [{}, {"_get_approval_mode": lambda new_argument: "manual"}])
def test_an_approval_mode_that_cannot_be_read_counts_as_skipping(module, found):
    module("tools.approval", is_session_yolo_enabled=lambda key: False, **found)
    assert internals.skips_approvals(Window("a", "a", "/", "", False, False))


def test_a_host_that_says_nothing_of_approvals_counts_as_skipping_them():
    assert SlotReport("conversation", "/").skips_approvals


@pytest.mark.parametrize(("setting", "skips"), [("approve", True), ("deny", False)])
def test_a_cron_job_follows_its_own_approval_setting(module, setting, skips):
    def mode():
        return "manual"

    mode.__module__ = "tools.approval"
    module(
        "tools.approval",
        is_session_yolo_enabled=lambda key: False,
        _get_approval_mode=mode,
        _get_cron_approval_mode=lambda: setting,
    )
    assert internals.skips_approvals(Window("a", "a", "/", "", False, False, chat="cron")) == skips


@dataclass
class Source:
    route: dict

    @classmethod
    def from_dict(cls, route):
        return cls(route)


@pytest.fixture
def runner(module):
    runner = SimpleNamespace(_running=True, _gateway_loop=None, _is_user_authorized=lambda source: True)
    module("gateway.run", _gateway_runner_ref=lambda: runner)
    module("gateway.session", SessionSource=Source)
    module("gateway.platforms.base", MessageEvent=SimpleNamespace)
    return runner


@pytest.mark.parametrize("method", ["_adapter_for_source", "_delivery_adapter_for"])
def test_a_chat_is_woken_through_its_adapter_under_either_name(load, runner, monkeypatch, method):
    events = []
    monkeypatch.setattr(gateway.asyncio, "run_coroutine_threadsafe", lambda handling, loop: None)
    setattr(runner, method, lambda source: SimpleNamespace(handle_message=events.append))
    ctx = load()
    ctx.windows.from_hooks["key"] = Window("key", "key", "/", "", False, True, chat="irc:#team", route=ROUTE)
    assert ctx.windows._wake("key", "wake up")
    assert events == [SimpleNamespace(text="wake up", source=Source(ROUTE), internal=True)]
    assert ctx.injected == []


@pytest.mark.parametrize("is_allowed", [True, False])
def test_without_an_adapter_a_chat_is_woken_by_its_origin_if_hermes_allows_its_user(runner, is_allowed):
    runner._is_user_authorized = lambda source: is_allowed
    ctx = Context()
    assert gateway.wake(ctx, ROUTE, "wake up") == is_allowed
    assert ctx.injected == ([(None, ROUTE)] if is_allowed else [])


def test_a_single_query_prints_neither_the_greeting_nor_mail(load, alice, run, capsys):
    run("--as", "backend", "me")
    alice.send("backend", "left for you")
    ctx = load()
    ctx._manager._cli_ref = SimpleNamespace(
        session_id="conversation", _agent_running=False, _pending_input=None, _single_query_mode=True
    )
    assert "left for you" in ctx.begin_turn()
    assert tuple(capsys.readouterr()) == ("", "")


def test_an_exception_of_ours_neither_blocks_a_tool_nor_loses_its_result(load, module):
    ctx = load()
    ctx.begin_turn()
    module("tools.terminal_tool", _get_env_config=lambda: 1 / 0)
    assert ctx.hooks["pre_tool_call"](**WRITE) is None
    assert ctx.middleware["tool_execution"](next_call=lambda _: "written", **WRITE) == "written"
    with pytest.raises(KeyError):
        ctx.middleware["tool_execution"](next_call=lambda _: {}["the tool's own"], **WRITE)


@pytest.mark.timeout(60)
@pytest.mark.parametrize("cause", ["the child is stopped", "another thread has the lock"])
def test_a_hook_returns_within_its_time_limit(load, monkeypatch, cause):
    ctx = load()
    ctx.begin_turn()
    monkeypatch.setattr(stdio_client, "TIMEOUT_SECONDS", 3_600)
    monkeypatch.setattr(hooks, "HOOK_SECONDS", 0.1)
    if cause == "the child is stopped":
        ctx.windows._child._process.send_signal(signal.SIGSTOP)
    else:
        ctx.windows._lock = threading.Lock()
        ctx.windows._lock.acquire()
    assert ctx.hooks["pre_tool_call"](**WRITE) is None


@pytest.mark.timeout(60)
@pytest.mark.slow
def test_a_tool_stops_waiting_before_hermes_would_give_up_on_it(load, monkeypatch, alice):
    ctx = load()
    ctx.begin_turn()
    monkeypatch.setattr(hooks, "WAIT_SECONDS", 1)
    result = ctx.tools["peer_request"]({"target": "alice", "message": "Ready?", "wait": 3_600}, **TURN)
    [request] = alice.read()
    assert request.id in result
    assert "error" not in result


@pytest.mark.timeout(60)
def test_loading_ends_within_its_time_limit(load, monkeypatch, capsys):
    monkeypatch.setattr(
        stdio_client, "command", lambda: [sys.executable, "-c", "import sys; sys.stdin.read()"]
    )
    monkeypatch.setattr(stdio_client, "TIMEOUT_SECONDS", 3_600)
    monkeypatch.setattr(plugin, "LOAD_SECONDS", 0.1)
    plugin.register(Context())
    assert "does not answer" in capsys.readouterr().err


@pytest.mark.parametrize("users", [[], ["/mine", "/mine/site-packages"]])
def test_the_child_has_the_users_pythonpath_and_not_hermess(tmp_path, monkeypatch, closing, users):
    (tmp_path / "hermes_constants.py").touch()
    hermess = [str(tmp_path), str(tmp_path / "venv/site-packages")]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(hermess + users))
    started = stdio_client.StdioClient(lambda method, params: None)
    closing.callback(started.close)
    started.call("host.describe", host="hermes")
    assert psutil.Process(started._process.pid).environ().get("PYTHONPATH") == (
        os.pathsep.join(users) or None
    )


@pytest.mark.parametrize(("variable", "folder"), [("local", "local"), (None, "AppData/Local")])
def test_on_windows_the_home_is_in_local_application_data(user, monkeypatch, variable, folder):
    monkeypatch.setattr(hermes, "sys", SimpleNamespace(platform="win32"), raising=False)
    if variable:
        monkeypatch.setenv("LOCALAPPDATA", str(user / variable))
    assert hermes.home_of(None) == user / folder / "hermes"
