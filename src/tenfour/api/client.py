"""The Python API for a Tenfour server. Its methods take their signatures from the declared operations."""

import inspect
import os
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, cast, get_type_hints

from tenfour.api.declare import Operation, StrPath, path_list
from tenfour.api.operations.agent_operations import AgentOperations
from tenfour.api.operations.channel_operations import ChannelOperations
from tenfour.api.operations.file_operations import FileOperations
from tenfour.api.operations.mail_operations import MailOperations
from tenfour.api.operations.note_operations import NoteOperations
from tenfour.api.operations.request_operations import RequestOperations
from tenfour.api.operations.status_operations import StatusOperations
from tenfour.api.operations.task_operations import TaskOperations
from tenfour.config.durations import Duration
from tenfour.core.records import Attachment, Message
from tenfour.errors import Unreachable
from tenfour.remote import file_client
from tenfour.remote.rpc_client import RunClient
from tenfour.structs import from_json

P = ParamSpec("P")
R = TypeVar("R")


def _on_server(declared: Callable[Concatenate[Any, P], R]) -> Callable[Concatenate[RunClient, P], R]:
    """Make a method that has an operation's signature, and calls that operation on the server."""
    operation: Operation = vars(declared)["operation"]

    @wraps(declared, updated=())
    def method(client: RunClient, /, *positional: P.args, **named: P.kwargs) -> R:
        _, *arguments = inspect.signature(declared).bind(client, *positional, **named).arguments.items()
        params = {}
        for name, value in arguments:
            parameter = operation.parameters[name]
            params[parameter.json_name] = parameter.to_plain(value)
        if attach := params.get("attach"):  # The files are the client's, so the server must get them first.
            operation.parameters["attach"].check(attach)
            params["attach"] = file_client.upload(client._call_with_retries, path_list(attach))
        result = client._transport.call(operation.name, params)
        return cast(R, from_json(get_type_hints(declared)["return"], result))

    return method


class Client(RunClient):
    """Has each operation of a `Connection` that an agent may call, and acts as the agent of its token.

    The token defaults to TENFOUR_TOKEN. Runs and their events outlast a dropped connection or a restart of
    the server, for `patience` seconds; any other call raises `Unreachable`. Threads may share one.
    """

    # They are named one by one, so that a type checker accepts exactly the methods that exist.
    who = _on_server(AgentOperations.who)
    me = _on_server(AgentOperations.me)
    send = _on_server(MailOperations.send)
    take = _on_server(MailOperations.take)
    confirm = _on_server(MailOperations.confirm)
    show = _on_server(MailOperations.show)
    cancel = _on_server(MailOperations.cancel)
    history = _on_server(MailOperations.history)
    ask = _on_server(RequestOperations.ask)
    answer = _on_server(RequestOperations.answer)
    task_add = _on_server(TaskOperations.task_add)
    task_claim = _on_server(TaskOperations.task_claim)
    task_list = _on_server(TaskOperations.task_list)
    task_edit = _on_server(TaskOperations.task_edit)
    task_retry = _on_server(TaskOperations.task_retry)
    channels = _on_server(ChannelOperations.channels)
    create = _on_server(ChannelOperations.create)
    join = _on_server(ChannelOperations.join)
    leave = _on_server(ChannelOperations.leave)
    reserve = _on_server(FileOperations.reserve)
    release = _on_server(FileOperations.release)
    check = _on_server(FileOperations.check)
    reservations = _on_server(FileOperations.reservations)
    conflicts = _on_server(FileOperations.conflicts)
    status = _on_server(StatusOperations.status)
    feed = _on_server(StatusOperations.feed)
    note_set = _on_server(NoteOperations.note_set)
    note_get = _on_server(NoteOperations.note_get)
    note_list = _on_server(NoteOperations.note_list)
    note_history = _on_server(NoteOperations.note_history)
    note_remove = _on_server(NoteOperations.note_remove)
    _read = _on_server(MailOperations.read)

    def read(
        self,
        sender: str | None = None,
        *,
        wait: bool = False,
        timeout: Duration | None = None,
        peek: bool = False,
        limit: int | None = None,
    ) -> list[Message]:
        """Read your unread mail. It is taken and then confirmed, so a lost reply loses none."""
        if peek:
            return self._read(sender, wait=wait, timeout=timeout, peek=True, limit=limit)
        while taken := self.take(sender, wait=wait, timeout=timeout, limit=limit):
            with suppress(Unreachable):  # The mail may then come again, as a repeat.
                mine = set(self.confirm([message.id for message in taken]))
                taken = [message for message in taken if message.id in mine]
            if taken:  # Otherwise another holder of this token confirmed it first.
                break
        return taken

    def save(self, id: str, *, to: StrPath = ".", timeout: Duration | None = None) -> list[Attachment]:
        """Download a message's attachments into a folder on this machine. Nothing is overwritten."""
        listed = self._transport.call("attachment_list", {"id": id, "timeout": timeout})
        return file_client.save(self._call_with_retries, id, listed, os.fspath(to))
