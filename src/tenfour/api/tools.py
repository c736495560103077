"""The tools that models get, the same in every host. Their docstrings cost context in every turn."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NotRequired, TypedDict

from tenfour.api import flow_runner
from tenfour.api.connection import Connection
from tenfour.api.declare import REQUIRED, Operation, Parameter, operation, operations_of
from tenfour.api.envelope import Envelope, escape_tags
from tenfour.api.operations.mail_operations import NO_MAIL
from tenfour.api.operations.request_operations import showing_question
from tenfour.config import durations, limits, names
from tenfour.core.actions.asking import wait_for_end
from tenfour.core.agents import identity
from tenfour.core.caller import Caller
from tenfour.core.mail import messages
from tenfour.core.mail.attached import shared_code
from tenfour.core.records import Request
from tenfour.core.requests import lifecycle, request_owners
from tenfour.errors import Invalid
from tenfour.render import board_text, note_text, result_text, text

if TYPE_CHECKING:
    from tenfour.flows.runs.run_record import RunRecord


RequestAction = Literal["ask", "accept", "progress", "complete", "fail", "refuse", "cancel", "show"]

ProjectAction = Literal["list", "add_task", "claim_task", "get_note", "set_note", "remove_note"]

LISTED_TASKS = 25
LISTED_NOTES = 100
NOTE_PAGE_CHARACTERS = 6_500  # With its heading and the envelope, a page fits in one hand-over.

_RESPONSES: dict[str, request_owners.ResponseKind] = {
    "accept": "accepted",
    "progress": "in_progress",
    "complete": "completed",
    "fail": "failed",
    "refuse": "refused",
}


class TaskArgument(TypedDict):
    """One of the tasks that `peer_flow` is given."""

    id: str
    goal: str
    context: NotRequired[str]
    depends_on: NotRequired[list[str]]
    agent: NotRequired[str]


class Tools:
    """The tools, for one call. Peers' words go in `envelope`, which the host sends after the result."""

    def __init__(self, caller: Caller, envelope: Envelope) -> None:
        self._caller = caller
        self._envelope = envelope
        self._api = Connection(caller._replace(is_tool=True))

    def _quote(self, quotation: str) -> str:
        self._envelope.add_quotation(quotation)
        return ""

    @operation("agent")
    def peer_list_agents(self) -> str:
        """List the other AI agents."""
        self._quote(result_text.format_result(self._api.who()))
        return f"You are {self._api.me().name}."

    @operation("agent")
    def peer_send_message(
        self, target: str, message: str, reply_to: str | None = None, attach: str | list[str] | None = None
    ) -> str:
        """Tell an agent, #channel or #here (your project) something. Posts wake only the @mentioned.

        attach: File paths.
        """
        return result_text.format_result(self._api.send(target, message, reply_to=reply_to, attach=attach))

    @operation("agent")
    def peer_read_inbox(
        self,
        id: str | None = None,
        offset: int = 0,
        history: str | None = None,
        search: str | None = None,
        wait: float = 0,
    ) -> str:
        """Read unread mail.

        id: Read this message instead, from offset.
        history: List past mail with this agent or #channel.
        search: List past mail holding this text.
        """
        if history or search:
            found = self._api.history(history, search=search, limit=20)
            return self._quote(result_text.format_transcript(found[::-1], 500)) if found else "No messages."
        if wait and not id:
            self._api.read(timeout=wait, peek=True, limit=1)
        with self._caller.hub.write(durable=False) as tx:
            if id:
                header = messages.find(tx, self._caller.agent_id, id)
                self._envelope.add_excerpt(messages.load(tx, header), offset)
                return ""
            self._envelope.add_mail(tx)
        return "" if self._envelope.mail else NO_MAIL

    @operation("agent")
    def peer_request(
        self,
        action: RequestAction = "ask",
        target: str | None = None,
        message: dict[str, Any] | str | None = None,
        id: str | None = None,
        wait: float = 0,
        deadline: str | None = None,
        schema: dict[str, Any] | None = None,
        attach: str | list[str] | None = None,
        code: bool = False,
    ) -> str:
        """Ask an agent (or a #channel: the first to accept owns it) for a reply or work, or
        respond to a request or task. The answer wakes you. show and cancel take any id.

        action: Default ask.
        message: The question, answer, note or reason.
        wait: Seconds to block.
        deadline: Such as 30m.
        schema: JSON Schema of the answer.
        code: Send your git work; get a branch back.
        """
        if isinstance(message, dict):  # The natural way to fit a schema.
            message = json.dumps(message)
        if action == "ask":
            if id or not target or not message:
                raise Invalid(
                    'To ask, give target and message. To answer, give action="complete", id and message.'
                )
            return self._ask(
                target,
                message,
                wait=durations.seconds(wait),
                deadline=deadline,
                schema=schema,
                attach=attach,
                code=code,
            )
        if action == "show":
            shown = (
                [self._envelope.with_readable_files(self._api.show(id))]
                if id
                else self._api.status().requests
            )
            return self._quote(result_text.format_result(shown)) if shown else "No open requests."
        if not id:
            raise Invalid(f"To {action}, give the request's id.")
        if action == "cancel":
            return self._quote(result_text.format_result(self._api.cancel(id)))
        return _headline(self._api.answer(id, message, state=_RESPONSES[action], attach=attach))

    def _ask(
        self,
        target: str,
        message: str,
        *,
        wait: float,
        deadline: str | None,
        schema: dict[str, Any] | None,
        attach: str | list[str] | None,
        code: bool,
    ) -> str:
        request = self._api.ask(
            target, message, wait=False, deadline=deadline, schema=schema, attach=attach, code=code
        )
        if not wait:
            return result_text.format_result(request)
        with showing_question(self._caller):
            wait_for_end(self._caller, request.id, wait)
        with self._caller.hub.write(durable=False) as tx:
            self._envelope.add_mail(tx)
            header = messages.find(tx, self._caller.agent_id, request.id)
            return _headline(lifecycle.view(tx, self._caller.agent_id, header))

    @operation("agent")
    def peer_channel(
        self, action: Literal["list", "join", "leave"] = "list", channel: str | None = None
    ) -> str:
        """List, join (or create) or leave channels."""
        if action == "list":
            found = self._api.channels(channel)
            return self._quote(result_text.format_result(found)) if found else "There are no channels."
        name = names.validate(channel or "", "#")  # Not a ticket: a peer could talk a model into one.
        return result_text.format_result(self._api.join(name) if action == "join" else self._api.leave(name))

    @operation("agent")
    def peer_reserve(
        self,
        action: Literal["reserve", "release", "check", "list", "recover"] = "reserve",
        paths: str | list[str] | None = None,
        reason: str = "",
        shared: bool = False,
        wait: float = 0,
        id: str | None = None,
    ) -> str:
        """Keep other agents out of files, folders or globs while you work. Release them when done.

        action: Default reserve. release with no paths frees all. recover undoes an overwrite.
        wait: Seconds to queue.
        """
        if action == "list":
            return self._quote(result_text.format_result(self._api.reservations()) or "Nothing is reserved.")
        if action == "release":
            return f"Released {limits.counted(len(self._api.release(paths)), 'reservation')}."
        if action == "recover":
            return self._quote(result_text.format_result(self._api.recover(paths, id=id)))
        if action == "check":
            return result_text.format_result(self._api.check(paths)) or "No other agent has reserved that."
        granted = self._api.reserve(paths or [], reason=reason, shared=shared, timeout=wait or None)
        return f"Reserved {limits.abridge([text.sanitize(each.path) for each in granted], ', ')}."

    @operation("agent")
    def peer_profile(
        self,
        name: str | None = None,
        role: str | None = None,
        can: list[str] | None = None,
        status: str | None = None,
        clear: list[str] | None = None,
    ) -> str:
        """Show or change how other agents see you. Rename only if your user asks.

        clear: role, can or status.
        """
        for field in clear or ():
            if field == "role":
                role = role or ""
            elif field == "can":
                can = can or []
            elif field == "status":
                status = status or ""
            else:
                raise Invalid(f"{field!r:.40} cannot be cleared. Choose from role, can, status.")
        return result_text.format_result(self._api.me(name=name, role=role, can=can, status=status))

    @operation("agent")
    def peer_project(
        self,
        action: ProjectAction = "list",
        id: str | None = None,
        text: str | None = None,
        after: str | list[str] | None = None,
        paths: str | list[str] | None = None,
        version: int = 0,
        offset: int = 0,
    ) -> str:
        """Your project's task board and shared notes. List them before you start. Note each interface.

        id: A note's key, or a task (default: the next ready).
        paths: Reserved for the task's owner.
        version: Of the note that you replace.
        """
        if action == "list":
            return self._list_project()
        if action == "add_task":
            return board_text.format_change(self._api.task_add(text or "", after=after, files=paths))
        if action == "claim_task":
            task = self._api.task_claim(id)
            self._envelope.add_task(task)
            return (
                f'Task {task.id} is yours. End it with peer_request(action="complete", id="{task.id}", '
                'message=...), or "fail", or give it back with "refuse".'
            )
        if not id:
            raise Invalid(f"To {action.replace('_', ' the ')}, give its key as id.")
        if action == "get_note":
            return self._read_note(id, offset)
        if action == "set_note":
            return note_text.headline(self._api.note_set(id, text or "", if_version=version or None))
        return note_text.headline(self._api.note_remove(id, if_version=version or None))

    def _list_project(self) -> str:
        tasks, notes = self._api.task_list(limit=LISTED_TASKS + 1), self._api.note_list()
        keys = ", ".join(note.key for note in notes[:LISTED_NOTES]) or "none"
        lines = [f"Notes ({len(notes)}): {keys}"]
        lines.append(board_text.format_tasks(tasks[:LISTED_TASKS]) if tasks else "The board is empty.")
        if len(tasks) > LISTED_TASKS:
            lines.append("There are more tasks. claim_task takes the next that is ready.")
        return self._quote("\n".join(lines))

    def _read_note(self, key: str, offset: int) -> str:
        """Quote as much of a note as one hand-over holds, and say how to get the rest."""
        note = self._api.note_get(key)
        whole, length = note.text or "", NOTE_PAGE_CHARACTERS
        while True:
            page = note_text.format_note(note._replace(text=whole[offset : offset + length]))
            if len(escape_tags(page)) <= NOTE_PAGE_CHARACTERS:
                break
            length = length * 9 // 10
        self._quote(page)
        if offset + length >= len(whole):
            return ""
        rest = f'peer_project(action="get_note", id="{note.key}", offset={offset + length})'
        return f"Cut short. Go on with {rest}."

    @operation("agent")
    def peer_flow(
        self,
        action: Literal["start", "status", "cancel"] = "start",
        tasks: list[TaskArgument] | None = None,
        flow: str | None = None,
        input: dict[str, Any] | None = None,
        id: str | None = None,
    ) -> str:
        """Have new agents do tasks, or start an allowed flow. The result wakes you.

        tasks: depends_on lists ids. agent names a host; the default is yours.
        """
        from tenfour.crews import crew_status
        from tenfour.render import crew_text

        if action == "start":
            started = self._start_run(tasks, flow, input)
            return f"Started run {started.id}. Its result will wake you, so do not poll."
        record = self._own_run(id)
        if action == "cancel":
            with flow_runner.open_runner(self._caller) as runner:
                runner.stop(record.id)
            record = self._own_run(record.id)
        return self._quote(crew_text.format_report(crew_status.of(self._caller.hub, record), record))

    def _start_run(
        self, tasks: list[Any] | None, name: str | None, input: dict[str, Any] | None
    ) -> "RunRecord":
        """Start only goals or an allowed flow, since a tool runs outside its host's sandbox and approvals."""
        from tenfour.crews import plans
        from tenfour.flows.definition import catalog
        from tenfour.workers import launching

        if bool(tasks) == bool(name):
            raise Invalid("Give either tasks, or the name of a flow.")
        hub = self._caller.hub
        with hub.read() as tx:
            host = identity.profile(tx, self._caller.agent_id).host
            allowed = catalog.find_allowed(tx, name, Path(self._caller.folder)) if name else None
        if allowed:
            flow = catalog.load_allowed(flow_runner.catalog(self._caller), allowed)
        else:
            if host not in launching.configured(hub.settings):
                host = launching.choose(hub.settings, None).name
            flow = plans.inline(tasks or [], host)
        with flow_runner.open_runner(self._caller, by_tool=True) as runner:
            return runner.start(flow, input or {}, detach=True)

    def _own_run(self, run_id: str | None) -> "RunRecord":
        """Return a run that this agent started. The default is its latest."""
        from tenfour.flows.runs import run_store

        with self._caller.hub.read() as tx:
            found = run_store.started_by(tx, self._caller.agent_id, run_id)
        return run_store.load(self._caller.hub, found)


def _headline(request: Request) -> str:
    """Return a request's state and, if it carries code, the notes that say what was sent and where it is."""
    notes = request.notes if shared_code.bundle_among(request.attachments) else []
    return "\n".join([result_text.request_headline(request), *map(escape_tags, notes)])


class ToolOperation(Operation):
    """A tool takes an empty argument as one that was left out, since some clients fill in every field."""

    def call(self, receiver: object, arguments: Mapping[str, Any]) -> Any:
        required = {each.json_name for each in self.parameters.values() if each.default is REQUIRED}
        given = {name: value for name, value in arguments.items() if name in required}
        return super().call(receiver, given | _without_empty(arguments, self.parameters.values()))


def _without_empty(arguments: Mapping[str, Any], parameters: Iterable[Parameter]) -> dict[str, Any]:
    """Drop the empty arguments. Free-form objects, such as a flow's input, keep their empty values."""
    kept = dict(arguments)
    for parameter in parameters:
        value = kept.pop(parameter.json_name, None)
        if isinstance(value, list):
            items = (_without_empty(x, parameter.fields) if isinstance(x, dict) else x for x in value)
            value = [item for item in items if not _is_empty(item)]
        is_answer = value == {} and {dict, str} <= set(parameter.types)  # It is declared as a string.
        if is_answer or not _is_empty(value):
            kept[parameter.json_name] = value
    return kept


def _is_empty(value: object) -> bool:
    return value in (None, [], {}) or (isinstance(value, str) and not value.strip())


TOOLS = {
    name: ToolOperation(each.function, each.kind, each.piped, each.nothing)
    for name, each in operations_of(Tools).items()
}


def tool_schemas() -> list[dict[str, Any]]:
    """Describe the tools. `make docs` saves this in `tool_schemas.json`, for `mcp_tools`."""
    return [{"name": t.name, "description": t.summary, "parameters": t.schema()} for t in TOOLS.values()]
