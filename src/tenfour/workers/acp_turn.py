"""The turn of an agent that speaks the Agent Client Protocol, on the official SDK.

Tenfour is the client. It starts or loads a session, sends one prompt, and reads the agent's updates until the
turn ends. It offers no files and no terminal, so the agent uses its own tools. The SDK is slow to import, so
only the launch of such an agent loads this module.
"""

import asyncio
import json
import math
import os
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from typing import IO, Any, cast

import acp
from acp import schema
from pydantic import ValidationError

from tenfour.config import durations, limits
from tenfour.config.secrets import Secrets
from tenfour.core.hub import Interrupt
from tenfour.errors import TenfourError
from tenfour.system import logs
from tenfour.workers import acp_permissions, worker_process
from tenfour.workers.acp_permissions import AcpCall, CallReport
from tenfour.workers.launching import LaunchRequest
from tenfour.workers.worker_process import SHOWN_CHARACTERS, STRAY_LINES, JsonEventTurn

START_SECONDS = 120.0  # An agent that is run by npx may be downloaded first.

_AUTH_REQUIRED = -32000
_STOP_REASONS = {
    "max_tokens": "its model reached its limit of tokens.",
    "max_turn_requests": "it reached its limit of model calls in one turn.",
    "refusal": "its model refused to go on.",
    "cancelled": "it cancelled its turn.",
}


class AgentPipes:
    """The SDK's transport over an agent's pipes. Unlike its own, it ends when the agent sends nonsense."""

    def __init__(self, writer: IO[bytes], reader: IO[bytes], on_message: Callable[[dict[str, Any]], None]):
        self._writer, self._reader, self._on_message = writer, reader, on_message
        self._sending = asyncio.Lock()
        self.problem: str | None = None
        self.stray_line = ""
        """The last line since its latest message that was not one."""

    async def send(self, message: dict[str, Any]) -> None:
        def write() -> None:
            with suppress(OSError, ValueError):  # It has exited, which the end of its output shows.
                self._writer.write(f"{json.dumps(message)}\n".encode())
                self._writer.flush()

        async with self._sending:
            await asyncio.to_thread(write)

    async def receive(self) -> dict[str, Any] | None:
        for _ in range(STRAY_LINES):
            line = await asyncio.to_thread(self._reader.readline, limits.OUTPUT_BYTES)
            if not line:
                return None
            if len(line) >= limits.OUTPUT_BYTES:
                self.problem = f"it sent a message of over {limits.OUTPUT_BYTES >> 20} MiB."
                return None
            text = line.decode("utf-8-sig", errors="replace").strip()
            try:
                message = worker_process.parse_event(text) if text.startswith("{") else {}
            except (ValueError, RecursionError):
                self.problem = f"it sent broken JSON: {text[:SHOWN_CHARACTERS]!r}"
                return None
            if "jsonrpc" in message:
                self.stray_line = ""
                self._on_message(message)
                return message
            self.stray_line = text[:SHOWN_CHARACTERS] or self.stray_line
        self.problem = f"it printed {STRAY_LINES:,} lines that are not ACP, ending with {self.stray_line!r}"
        return None

    async def close(self) -> None:
        """Do nothing, since the turn ends the process."""


class AcpTurn(JsonEventTurn):
    """It is also the SDK's client, which calls `session_update` and `request_permission`."""

    takes_messages = True

    def __init__(self, request: LaunchRequest) -> None:
        super().__init__(request)
        self._calls: dict[str, AcpCall] = {}
        self._chunks: list[str] = []
        self._characters = 0
        self._message_id: str | None = None
        self._is_prompted = self._has_answered = False
        self._stray_line = ""

    def converse(self, host: subprocess.Popen[bytes], has_printed: threading.Event) -> None:
        def on_message(message: dict[str, Any]) -> None:
            self.event_count += 1
            has_printed.set()
            self._count_turn(message)

        assert host.stdin and host.stdout  # noqa: PT018
        asyncio.run(self._run(host, AgentPipes(host.stdin, host.stdout, on_message)))
        with suppress(OSError):
            host.stdin.close()

    async def _run(self, host: subprocess.Popen[bytes], pipes: AgentPipes) -> None:
        agent = acp.connect_to_agent(cast(acp.Client, self), pipes)
        talking, watching = asyncio.create_task(self._talk(agent)), asyncio.create_task(self._watch())
        try:
            await asyncio.wait([talking, watching], return_when=asyncio.FIRST_COMPLETED)
            self._stray_line = pipes.stray_line
            if pipes.problem:
                self.fail(pipes.problem)
            elif not talking.done():
                self.fail(self._with_stray_line(watching.result()))
            self._end_message()
            if self.has_result and host.stdin:
                with suppress(OSError):
                    host.stdin.close()  # It saves its conversation, and exits.
            if self.has_result or not self.outcome.error:
                with suppress(subprocess.TimeoutExpired):
                    await asyncio.to_thread(host.wait, worker_process.EXIT_TIMEOUT)
        finally:
            worker_process.kill_worker()  # This frees the threads that use its pipes.
            talking.cancel()
            await agent.close()

    async def _watch(self) -> str:
        """Return the reason to give up, once the agent has failed to start or has said too much."""
        waited = 0.0
        while self._characters <= limits.OUTPUT_BYTES:
            if not self._has_answered and waited > START_SECONDS:
                return f"it did not answer within {durations.approximate(START_SECONDS)} of its start."
            await asyncio.sleep(worker_process.HEARTBEAT_SECONDS)
            waited += worker_process.HEARTBEAT_SECONDS
        return f"it said over {limits.OUTPUT_BYTES >> 20} MiB, which is too much for an answer."

    async def _talk(self, agent: acp.core.ClientSideConnection) -> None:
        try:
            await self._prompt(agent)
        except acp.RequestError as error:
            details = f" {json.dumps(error.data)[:SHOWN_CHARACTERS]}" if error.data else ""
            problem = f"{str(error)[:SHOWN_CHARACTERS]}{details}"
            if error.code == _AUTH_REQUIRED:
                problem = f"it is not logged in ({problem}). Run it in a terminal, and log in there."
            self.fail(problem)
        except ValidationError as error:
            self.fail(f"it sent a {error.title} that does not fit ACP.")
        except ConnectionError:  # Its exit status and its errors say why.
            return
        except Exception as error:
            self.fail(str(logs.unexpected("A turn over ACP", error)))

    async def _prompt(self, agent: acp.core.ClientSideConnection) -> None:
        client = schema.Implementation(name="tenfour", version=metadata.version("tenfour"))
        hello = await agent.initialize(protocol_version=acp.PROTOCOL_VERSION, client_info=client)
        self._has_answered = True
        if hello.protocol_version != acp.PROTOCOL_VERSION:
            self.fail(f"it speaks version {hello.protocol_version} of ACP, not {acp.PROTOCOL_VERSION}.")
            return
        able = hello.agent_capabilities or schema.AgentCapabilities()
        can_resume = bool(able.session_capabilities and able.session_capabilities.resume is not None)
        session_id = self.request.conversation.id
        if not session_id:
            session_id = (await agent.new_session(cwd=os.getcwd(), mcp_servers=[])).session_id
        elif can_resume:
            await agent.resume_session(session_id=session_id, cwd=os.getcwd(), mcp_servers=[])
        else:
            await agent.load_session(session_id=session_id, cwd=os.getcwd(), mcp_servers=[])
        if can_resume or able.load_session:  # Otherwise each launch is given the whole task.
            self.outcome.conversation = session_id
        self._is_prompted = True
        text = self.request.prompt.encode(errors="replace").decode()
        block = schema.TextContentBlock(type="text", text=text)
        ended = await agent.prompt(session_id=session_id, prompt=[block])
        self.has_result = True
        if ended.stop_reason in _STOP_REASONS:
            self.fail(_STOP_REASONS[ended.stop_reason])

    def finish(self, status: int, stderr: str) -> None:
        if not (self.has_result or self.outcome.error):
            self.fail(stderr.strip() or self._with_stray_line("it ended before its turn did."), status)

    def _with_stray_line(self, problem: str) -> str:
        return f"{problem} Its last line is not ACP: {self._stray_line!r}" if self._stray_line else problem

    # Updates

    async def session_update(self, session_id: str, update: object, **_: Any) -> None:
        if not self._is_prompted:  # A session that is loaded repeats its history.
            return
        if isinstance(update, schema.AgentMessageChunk) and update.content.type == "text":
            if update.message_id != self._message_id:
                self._end_message()
            self._message_id = update.message_id
            self._characters += len(update.content.text)
            self._chunks.append(update.content.text)
        elif isinstance(update, schema.ToolCallStart | schema.ToolCallProgress):
            self._note_call(update)
        elif isinstance(update, schema.UsageUpdate):
            self._count_session(update)

    def _end_message(self) -> None:
        text = "".join(self._chunks).strip()
        self._chunks, self._characters = [], 0
        if text:
            self.outcome.result = text
            self.on_text(text)

    def _note_call(self, report: CallReport) -> AcpCall:
        call_id = report.tool_call_id
        is_new = call_id not in self._calls
        if isinstance(report, schema.ToolCallStart):
            self.open_calls.add(call_id)
        call = self._calls.setdefault(call_id, AcpCall())
        call.update(report)
        if is_new:
            self._end_message()
            self.outcome.result = ""  # What it said before a call is not its answer.
            self.on_call(call_id, call.as_use(os.getcwd()))
        if report.status in ("completed", "failed"):
            self._end_message()
            parts = [each.content for each in report.content or () if each.type == "content"]
            self.on_result(call_id, "\n".join(part.text for part in parts if part.type == "text"))
            self._calls[call_id] = AcpCall()  # A later call with this id must not be judged as this one.
        return call

    def _count_session(self, update: schema.UsageUpdate) -> None:
        if update.cost and update.cost.currency.upper() == "USD" and math.isfinite(update.cost.amount):
            self.count_total(cost=update.cost.amount)
        if usage := update.cumulative_usage:
            output = usage.output_tokens or 0
            self.count_total(input=usage.total_tokens - output, output=output)

    def _count_turn(self, message: dict[str, Any]) -> None:
        """Count the tokens that agents give in their reply to a prompt. The SDK drops that field."""
        with suppress(LookupError, TypeError, ValidationError):
            usage = schema.Usage.model_validate(message["result"]["usage"])
            if "input" not in self.outcome.spent:
                output = min(usage.output_tokens or 0, usage.total_tokens)
                self.count(input=usage.total_tokens - output, output=output)

    # Permissions

    async def request_permission(
        self,
        session_id: str,
        tool_call: schema.ToolCallUpdate,
        options: list[schema.PermissionOption],
        **_: Any,
    ) -> schema.RequestPermissionResponse:
        call = self._note_call(tool_call)
        self.open_calls.add(tool_call.tool_call_id)  # Some agents use an id again.
        option_ids = {option.kind: option.option_id for option in reversed(options)}
        once, always = option_ids.get("allow_once"), option_ids.get("allow_always")
        chosen = option_ids.get("reject_once")
        if once and acp_permissions.is_in_plan(call, self.request.permissions, os.getcwd()):
            chosen = once
        elif (once or always) and await self._ask_user(tool_call.tool_call_id, call, is_lasting=not once):
            chosen = once or always
        if chosen is None or chosen not in (once, always):  # The agent need not report the end of this call.
            self.on_result(tool_call.tool_call_id, None)
        if chosen is None:
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        return schema.RequestPermissionResponse(
            outcome=schema.AllowedOutcome(outcome="selected", option_id=chosen)
        )

    async def _ask_user(self, call_id: str, call: AcpCall, *, is_lasting: bool) -> bool:
        hub, session, recorder = self.hub, self.session, self.recorder
        if not (hub and session and recorder):
            return False
        secrets = Secrets(hub.settings)
        for name in self.request.secret_names:
            with suppress(TenfourError):  # It is not set here.
                secrets.value(name)
        question = secrets.mask(acp_permissions.question(call, os.getcwd(), is_lasting=is_lasting))
        interrupt = Interrupt()

        def ask() -> bool:
            recorder.ask(call.as_use(os.getcwd()), call_id)
            try:
                text = question.encode(errors="replace").decode()
                return acp_permissions.ask_user(
                    hub, session, text, interrupt=interrupt, tell=worker_process.tell
                )
            except TenfourError as error:
                worker_process.tell(f"A call is refused, since its permission cannot be asked for: {error}")
                return False
            finally:
                recorder.answered(call_id)

        try:
            is_allowed = await asyncio.to_thread(ask)
        finally:
            interrupt.set()
        self.add_to_transcript("result", "The user allowed it." if is_allowed else "The user refused it.")
        return is_allowed
