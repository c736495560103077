"""Targets for what hosts and agents send or write. No host runs, and no tool call is carried out."""

import asyncio
import io
import json
import math
import os
import time
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import psutil
from acp import schema
from pydantic import ValidationError

from tenfour.guards import reads
from tenfour.hosts import codex, copilot, registry
from tenfour.hosts.codex.hooks import OPEN_QUESTION
from tenfour.hosts.gemini.transcript import Transcript
from tenfour.hosts.sessions import tool_activity
from tenfour.hosts.setup.json_yaml_editor import JsonYamlEditor
from tenfour.mcp.generic_client import GenericClientHandler
from tenfour.mcp.mcp_server import McpServer
from tenfour.workers.acp_turn import AcpTurn, AgentPipes
from tenfour.workers.launching import HostConversation, LaunchRequest, Permissions, Worker

from .harness import EDITS, as_text, edited, target
from .projects import project


def _lines(events):
    return [f"{json.dumps(event)}\n" for event in (events if isinstance(events, list) else [events])]


def _request(host):
    worker = Worker("worker", host, ["never-run"], [])
    return LaunchRequest(worker, "work", HostConversation(), Permissions(edits=True, command="make test"))


def _check_outcome(outcome):
    """The launcher stores it, adds up what was spent, and puts the conversation on a command line."""
    json.dumps(asdict(outcome), allow_nan=False)
    assert isinstance(outcome.result, str)
    assert isinstance(outcome.conversation, str | None)
    assert all(isinstance(text, str) for text in outcome.refused_tools)
    assert all(isinstance(entry["text"], str) for entry in outcome.transcript)
    assert all(0 <= float(amount) < math.inf for amount in outcome.spent.values())
    "".join([outcome.result, outcome.error or "", *(entry["text"] for entry in outcome.transcript)]).encode()


TEXT = {"type": "text", "text": "a"}
USAGE = {"input_tokens": 2, "output_tokens": 1}
EVENTS = {
    "claude": [
        {"type": "assistant", "session_id": "s", "message": {"content": [TEXT]}},
        {
            "type": "assistant",
            "message": {
                "content": [{"type": "tool_use", "id": "c", "name": "Bash", "input": {"command": "a"}}]
            },
        },
        {
            "type": "user",
            "message": {"content": [{"type": "tool_result", "tool_use_id": "c", "content": [TEXT]}]},
        },
        {"type": "result", "result": "a", "is_error": False, "usage": USAGE, "total_cost_usd": 0.1}
        | {"permission_denials": [{"tool_name": "Bash", "tool_input": {"command": "a"}}]},
    ],
    "codex": [
        {"type": "thread.started", "thread_id": "s"},
        {"type": "item.completed", "item": {"type": "command_execution", "id": "c", "command": "sh -c a"}},
        {"type": "item.completed", "item": {"type": "agent_message", "text": "a"}},
        {"type": "error", "message": "a"},
        {"type": "turn.completed", "usage": USAGE},
    ],
    "copilot": [
        {"type": "assistant.message", "data": {"content": "a"}},
        {
            "type": "tool.execution_start",
            "data": {"toolCallId": "c", "toolName": "bash", "arguments": {"a": 1}},
        },
        {"type": "tool.execution_complete", "data": {"toolCallId": "c", "result": {"content": "a"}}},
        {
            "type": "session.usage_record",
            "data": {"usage": {"inputTokens": 2, "copilotUsage": {"totalNanoAiu": 1}}},
        },
        {"type": "result", "sessionId": "s"},
    ],
    "gemini": [
        {"type": "init", "session_id": "s"},
        {"type": "tool_use", "tool_id": "c", "tool_name": "replace", "parameters": {"file_path": "a"}},
        {"type": "tool_result", "tool_id": "c", "error": {"type": "policy_violation", "message": "a"}},
        {"type": "message", "role": "assistant", "content": "a"},
        {"type": "result", "status": "success", "stats": USAGE},
    ],
    "opencode": [
        {"type": "text", "sessionID": "s", "part": TEXT},
        {
            "type": "tool_use",
            "sessionID": "s",
            "part": {"tool": "bash", "state": {"input": {}, "output": "a"}},
        },
        {
            "type": "step_finish",
            "sessionID": "s",
            "part": {
                "cost": 1,
                "tokens": {"input": 1, "output": 1, "reasoning": 0, "cache": {"read": 0, "write": 0}},
            },
        },
    ],
    "pi": [
        {"type": "session", "id": "s"},
        {
            "type": "message_end",
            "message": {
                "role": "assistant",
                "content": [
                    TEXT,
                    {"type": "toolCall", "id": "c", "name": "read", "arguments": {"path": "a"}},
                ],
                "stopReason": "error",
                "errorMessage": "a",
                "usage": {"input": 1, "cacheRead": 0, "cacheWrite": 0, "output": 1, "cost": {"total": 1}},
            },
        },
    ],
}


@target(*(bytes([host]) + edit for host in range(len(EVENTS)) for edit in EDITS[:2]))
def worker_events(data):
    """What a worker prints. Copilot CLI's log of the conversation has the same lines."""
    host = list(EVENTS)[sum(data[:1]) % len(EVENTS)]
    request, lines = _request(host), _lines(edited(EVENTS[host], data[1:]))
    (log := copilot.folder() / "session-state/s/events.jsonl").parent.mkdir(parents=True, exist_ok=True)
    log.write_bytes("".join(lines).encode() + data[13:])
    turn = registry.headless_turn(request.worker)(request)
    for line in [*lines, as_text(data[13:])]:
        turn.on_line(line)
    turn.finish(0, "")
    _check_outcome(turn.outcome)
    assert data[1:] or turn.has_result


@target('{"type": "gemini", "id": 1, "model": "m"}\n{"$rewindTo": 1}\n{"type": "info", "content": "a"}\n')
def transcripts(data):
    """Gemini CLI's, which gives the same result however it is cut into writes."""

    def read(*pieces):
        (file := Path("transcript.jsonl")).write_bytes(b"")
        transcript, changes = Transcript(str(file)), set()
        for piece in pieces:
            with file.open("ab") as opened:
                opened.write(piece)
            changes |= transcript.read_on()
        return changes, transcript.reply_id, transcript.model.encode(), transcript.is_rewound

    assert read(data) == read(data[: len(data) // 2], data[len(data) // 2 :])


@target('\x01{"a": [1, /* b */ 2,], // c\r\n"hooks": {"x": "//"}}', "\0a: &b [1]\nhooks:\n  x: *b # c\n")
def host_settings(data):
    """Setup adds to them, and changes nothing else."""
    with suppress(ValueError):
        editor = JsonYamlEditor(as_text(data[1:]), is_json=bool(sum(data[:1])), allows_comments=True)
        before = editor.get(["hooks", "ours"], list)
        editor.append(["hooks", "ours"], {"command": "tenfour"})
        assert len(editor.get(["hooks", "ours"], list)) == len(before) + 1


def _arguments(spec, data):
    """Return what a model might give a tool. The input edits that, and its end is each argument's text."""
    return edited(dict.fromkeys(spec.arguments, as_text(data[6:]) or "a.py"), data[:6])


@cache
def watched_tools():
    return [(host, name, spec) for host in registry.load_all() for name, spec in host.watched_tools.items()]


@target(b"\0" * 7 + b"sed -n 1,5p a.py", *(bytes([number]) for number in range(0, 60, 3)))
def tool_calls(data):
    host, name, spec = watched_tools()[sum(data[:1]) % len(watched_tools())]
    if isinstance(arguments := _arguments(spec, data[1:]), dict):
        assert tool_activity.describe(host, name, arguments, os.getcwd()).text
        if read := reads.of_call(spec, arguments, os.getcwd(), None):
            assert os.path.isabs(read.path)
            assert len(read.lines_shown([b"a\n"] * 3)) <= 3
        if name in host.guarded_tools:
            spec.effects(arguments, os.getcwd(), None)


HOOKS = {
    "claude": ("UserPromptSubmit", "PreToolUse", "PermissionRequest", "PostToolUse", "Stop"),
    "gemini": ("BeforeAgent", "BeforeTool", "AfterTool", "AfterAgent"),
    "codex": ("UserPromptSubmit", "PreToolUse", "PermissionRequest", "PostToolUse", "Stop"),
}
HOOK_SEEDS = (*(bytes([number]) for number in range(12)), b"\0" * 7 + b"rm -r a; git stash")
PATCH = b"\0" * 7 + b"*** Begin Patch\n*** Update File: a.py\n*** Move to: b.py\n@@\n-a\n+b\n*** End Patch"


@cache
def hook_handler(name):
    handler = registry.hook_handler(name)(registry.load(name), psutil.Process())
    handler._is_borrowed = False
    handler.start()
    return handler


def _words(data):
    return data[7:].decode(errors="surrogateescape")  # JavaScript may cut a pair of surrogates in two.


def _check_hook(handler, event):
    """A hook that fails lets a call pass unguarded."""
    reply = handler.on_hook(event)
    assert "unexpectedly" not in reply.body.get("systemMessage", "")
    json.loads(handler.encode(reply.body).splitlines()[-1])
    reply.on_sent(True)


def _runs_elsewhere(host, tool, arguments):
    """The guards search the folder that a command runs in, which must not be one of this machine's own."""
    spec = registry.load(host).guarded_tools.get(tool)
    if not (spec and isinstance(arguments, dict)):
        return False
    folder = os.path.normpath(spec.working_folder(arguments, str(project())))
    return not Path(folder).is_relative_to(project())


def _check_turn(host, tool, arguments, words, **fields):
    if _runs_elsewhere(host, tool, arguments):
        return
    event = {"session_id": host, "cwd": str(project()), "permission_mode": "default", "tool_use_id": "c"}
    event |= {"tool_name": tool, "tool_input": arguments} | fields
    event |= dict.fromkeys(["prompt", "last_assistant_message", "prompt_response"], words)
    for hook in HOOKS[host]:
        _check_hook(hook_handler(host), event | {"hook_event_name": hook})


@target(*HOOK_SEEDS)
def hook_payloads(data):
    """One turn of Claude Code or Gemini CLI, with any words of a model's or the user's."""
    choice = sum(data[:1])
    host = ("claude", "gemini")[choice % 2]
    tools = list(registry.load(host).watched_tools.items())
    name, spec = tools[choice // 2 % len(tools)]
    arguments = _arguments(spec, data[1:])
    _check_turn(host, name, arguments if isinstance(arguments, dict) else {}, _words(data))


@target(*HOOK_SEEDS[:4], PATCH, b"\1" + b"\0" * 6 + b"rm -r a; git stash")
def codex_hooks(data):
    """One turn. Codex passes on a call's arguments as plain text if they are not JSON."""
    words = _words(data)
    calls = [(name, _arguments(spec, data[1:])) for name, spec in codex.HOST.watched_tools.items()]
    questions = edited({"questions": [{"question": words, "title": "a"}]}, data[1:7])
    calls += [("request_user_input", questions), (OPEN_QUESTION, questions)]
    (transcript := Path("codex.jsonl")).write_bytes(data[7:])
    name, arguments = calls[sum(data[:1]) % len(calls)]
    _check_turn("codex", name, arguments, words, turn_id="t", transcript_path=os.path.abspath(transcript))


COPILOT_CALLS = [
    ("create", {"path": "a.py", "file_text": "WORDS"}),
    ("edit", {"path": "WORDS"}),
    ("apply_patch", "WORDS"),
    ("bash", {"command": "WORDS", "mode": "async"}),
    ("powershell", {"command": "WORDS", "detach": True}),
    ("view", {"path": "a.py", "view_range": [1, 2]}),
    ("ask_user", {"message": "WORDS", "requestedSchema": {}}),
]


def _copilot_log(name, arguments, words):
    """Return what Copilot CLI logs of a call that the user is asked about."""
    call = {"toolCallId": "c", "toolName": name, "arguments": arguments}
    events = {
        "session.model_change": {"newModel": words},
        "session.permissions_changed": {"mode": "manual"},
        "assistant.message": {"content": words},
        "tool.execution_start": call,
        "permission.requested": {"requestId": "r", "permissionRequest": call},
        "permission.completed": {"requestId": "r"},
        "tool.execution_complete": call,
    }
    now = datetime.now(UTC).isoformat()
    return [{"type": kind, "timestamp": now, "data": data} for kind, data in events.items()]


@target(*HOOK_SEEDS[:7], b"\2" + PATCH[1:], b"\3" + b"\0" * 6 + b"rm -r a; git stash")
def copilot_hooks(data):
    """One turn. Events about tools have a format of their own, and each hook reads on in the event log."""
    handler, words, choice = hook_handler("copilot"), _words(data), sum(data[:1])
    name, model_call = COPILOT_CALLS[choice % len(COPILOT_CALLS)]
    given = json.loads(json.dumps(model_call).replace('"WORDS"', json.dumps(words or "a.py")))
    arguments = edited(given, data[1:4])
    turn = {"session_id": "copilot", "cwd": str(project()), "timestamp": datetime.now(UTC).isoformat()}
    call = {"sessionId": "copilot", "cwd": str(project()), "timestamp": time.time_ns()}
    call |= {"toolName": name, "toolArgs": arguments}

    _check_hook(handler, turn | {"hook_event_name": "UserPromptSubmit", "prompt": words})
    (log := copilot.folder() / "session-state/copilot/events.jsonl").parent.mkdir(parents=True, exist_ok=True)
    with log.open("a") as opened:
        opened.writelines(_lines(edited(_copilot_log(name, arguments, words), data[4:7])))
    _check_hook(handler, call)
    _check_hook(handler, call | {"serverName": "tenfour"})
    _check_hook(handler, call | {"error" if choice > 127 else "toolResult": words})
    _check_hook(handler, turn | {"hook_event_name": "Stop"})


CALL = {
    "toolCallId": "c",
    "title": "a",
    "kind": "edit",
    "locations": [{"path": "a.py"}],
    "rawInput": {"path": "a.py"},
}
OPTIONS = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")]
ACP = [
    {"update": {"sessionUpdate": "agent_message_chunk", "content": TEXT}},
    {"update": {"sessionUpdate": "tool_call"} | CALL},
    {"toolCall": CALL, "options": OPTIONS},
    {"toolCall": CALL | {"kind": "execute", "rawInput": {"command": ["make", "test"]}}, "options": OPTIONS},
    {
        "update": {"sessionUpdate": "tool_call_update", "toolCallId": "c", "status": "completed"}
        | {"content": [{"type": "content", "content": TEXT}]}
    },
    {
        "update": {
            "sessionUpdate": "usage_update",
            "used": 1,
            "size": 2,
            "cost": {"amount": 1, "currency": "USD"},
        }
    },
    {"result": {"usage": {"totalTokens": 3, "inputTokens": 2, "outputTokens": 1}}},
]


@target(*EDITS, bytes(12) + b'banner\n{"jsonrpc": "2.0"}\n{')
def acp_messages(data):
    """Each is checked as the SDK does, and passed to the turn."""
    turn = AcpTurn(_request(None))
    turn._is_prompted = True

    async def converse():
        await AgentPipes(io.BytesIO(), io.BytesIO(data[12:]), turn._count_turn).receive()
        lines = _lines(edited([{"jsonrpc": "2.0"} | message for message in ACP], data))
        pipes = AgentPipes(io.BytesIO(), io.BytesIO("".join(lines).encode()), turn._count_turn)
        while message := await pipes.receive():
            await pass_on({"sessionId": "s"} | message)

    async def pass_on(fields):
        model = schema.SessionNotification if "update" in fields else schema.RequestPermissionRequest
        try:
            message = model.model_validate(fields)
        except ValidationError:
            return
        if "update" in fields:
            await turn.session_update("s", message.update)
        else:
            await turn.request_permission("s", message.tool_call, message.options)

    asyncio.run(converse())
    turn._end_message()
    _check_outcome(turn.outcome)


META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
MCP = [
    {"id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18"}},
    {"id": "a", "method": "server/discover", "params": {"_meta": META}},
    {"id": 2, "method": "tools/call", "params": {"name": "peer_list_agents", "arguments": {}, "_meta": META}},
    {"method": "notifications/cancelled", "params": {"requestId": 2}},
    {"id": 3, "method": "ping"},
]


@cache
def mcp_server():
    written, folder = [], os.getcwd()
    transport = SimpleNamespace(write=lambda message: written.append(message) or True)
    connect = GenericClientHandler("client", folder).connect
    return McpServer(transport, connect, instructions="", folder=folder), written


@target(*EDITS, bytes(12) + b'{"jsonrpc": "2.0", "id": 1e3, "method": "tools/list"}')
def mcp_messages(data):
    """As a batch and one at a time. Each request gets one reply, which is JSON and no internal error."""
    server, written = mcp_server()
    batch = edited([{"jsonrpc": "2.0"} | message for message in MCP], data)
    for line in [data[12:]] if data[12:] else [json.dumps(batch).encode(), *map(str.encode, _lines(batch))]:
        written.clear()
        server.handle(line, lambda: None)
        assert len(written) <= 1
        assert "failed unexpectedly" not in json.dumps(written, allow_nan=False)
        assert written or data or b"notifications/" in line
