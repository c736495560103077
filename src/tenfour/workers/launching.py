"""The workers that can be launched, and one launch of a worker.

Each launch starts a `worker_process`, which runs the worker and kills it if this process dies.
"""

import json
import os
import shutil
import subprocess
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tenfour.config import environment, host_facts, names
from tenfour.config.settings import Settings
from tenfour.errors import Invalid
from tenfour.system import process_tree, programs


@dataclass(frozen=True)
class Worker:
    """A host, an ACP agent or a plain command that Tenfour can launch, as the settings define it."""

    name: str
    host: str | None
    """It is None for an ACP agent, and for a plain command, which reads its prompt and prints its answer."""
    command: list[str]
    args: list[str]
    speaks_acp: bool = False


@dataclass(frozen=True)
class Permissions:
    """What one launch may do without asking, besides what its host's own settings allow."""

    edits: bool = False
    """Whether it may change the files in its folder."""
    command: str | None = None
    """One shell command that it may run."""
    attachments: str | None = None
    """A folder outside its own that it may read. It holds copies of the files of its mail."""

    def command_parts(self) -> list[str]:
        """Return the command and each simple command in it, for a host that wants a rule for each."""
        from tenfour.guards.parsers import bash, bash_words  # Slow to import.

        if not self.command:
            return []
        parts = [self.command.strip()]
        with suppress(Invalid):  # It is too long to parse, so only the whole is given.
            nodes = bash.parse(self.command, bash_words.StepBudget())
            while nodes:
                node = nodes.pop()
                nodes += node.children
                if node.type == "command" and node.text:
                    parts.append(node.text.decode(errors="replace"))
        return list(dict.fromkeys(parts))


@dataclass(frozen=True)
class HostConversation:
    """The conversation that a launch continues. Without an id, it starts a new one."""

    id: str | None = None
    spent: dict[str, float] = field(default_factory=dict)
    """What it has spent so far, which is needed because some hosts report only a running total."""


@dataclass(frozen=True)
class LaunchRequest:
    """What the worker process is asked to do."""

    worker: Worker
    prompt: str
    conversation: HostConversation
    permissions: Permissions = Permissions()
    secret_names: list[str] = field(default_factory=list)
    """Secrets to mask in its activity, besides those that the names of its variables give away."""


@dataclass
class LaunchResult:
    """What came of a launch. `result` is the worker's last message."""

    conversation: str | None = None
    result: str = ""
    error: str | None = None
    is_denied: bool = False
    """Whether the model's provider refused a key or a quota, so that trying again is no use."""
    spent: dict[str, float] = field(default_factory=dict)
    """Tokens of `input` and of `output`, and the `cost` in dollars, as far as the host tells."""
    refused_tools: list[str] = field(default_factory=list)
    """The tool calls that its host did not permit."""
    transcript: list[dict[str, str]] = field(default_factory=list)

    def continuing(self, earlier: HostConversation) -> HostConversation:
        """Return the conversation for the next launch, with this one's spending added."""
        before = earlier.spent if earlier.id == self.conversation else {}
        return HostConversation(self.conversation, {k: before.get(k, 0) + v for k, v in self.spent.items()})


def configured(settings: Settings) -> dict[str, Worker]:
    """Return the workers by name: first those in the settings, then the hosts."""
    tables: dict[str, dict[str, Any]] = settings["crew.workers"]
    found = {}
    for name in [*tables, *host_facts.names()]:
        table = tables.get(name, {})
        speaks_acp = "acp" in table
        host = table.get("host", name if name in host_facts.names() and not speaks_acp else None)
        program, *words = table.get("acp") or table.get("command", [host])
        command = [os.path.expanduser(program), *words]
        found[name] = Worker(name, host, command, table.get("args", []), speaks_acp=speaks_acp)
    return found


def choose(settings: Settings, name: str | None) -> Worker:
    """Return the named worker, or else the first that is installed. Refuse one that is not installed."""
    known = configured(settings)
    if name and name.lower() not in known:
        raise Invalid(f"In the settings, {names.unknown('host or worker', name, list(known))}")
    wanted = [known[name.lower()]] if name else list(known.values())
    if usable := next((each for each in wanted if _is_installed(each.command[0])), None):
        return usable
    raise Invalid(
        f"There is no {' or '.join(each.command[0] for each in wanted)} on PATH. "
        "Install it, or give its full path in `command` or `acp` under [crew.workers.NAME] in the settings."
    )


def _is_installed(program: str) -> bool:
    """Tell whether the program exists. A relative path does not count, as it differs in each folder."""
    return bool(shutil.which(program)) and (os.path.isabs(program) or not os.path.dirname(program))


def launch(
    request: LaunchRequest,
    *,
    home: Path,
    agent: str,
    folder: str,
    marker: str,
    on_stop: Callable[[Callable[[], None]], None],
    on_output: Callable[[], None] = lambda: None,
    on_note: Callable[[str], None] = lambda _: None,
    variables: Mapping[str, str] | None = None,
) -> LaunchResult:
    """Run the worker as that agent, and wait for it.

    `on_stop` is given a function that kills it. `on_output` is called once it has started, and now and then
    while it prints. `on_note` is given words for the user. `variables` are laid over those of this process.
    """
    variables = dict(variables or {})
    variables |= {"TENFOUR_AS": agent, "TENFOUR_HOME": str(home), "PWD": folder}
    variables |= {environment.WORKER: "1", process_tree.MARKER: marker}
    try:
        process = subprocess.Popen(
            [*programs.PYTHON, "-m", "tenfour", "_worker"],
            cwd=folder,
            env=environment.outside_sessions() | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            **programs.NEW_PROCESS_GROUP,
        )
    except OSError as error:
        return LaunchResult(error=f"{request.worker.name} cannot be started in {folder}: {error.strerror}.")
    reply = b""
    with suppress(BrokenPipeError), process:
        assert process.stdin and process.stdout  # noqa: PT018
        on_stop(lambda: process_tree.kill(marker) if process.returncode is None else None)
        process.stdin.write(f"{json.dumps(asdict(request))}\n".encode())
        process.stdin.flush()
        while (reply := process.stdout.readline()).endswith(b"\n") and not reply.startswith(b"{"):
            if reply.isspace():
                on_output()
            else:
                on_note(json.loads(reply))
    process_tree.kill(marker)
    return (
        LaunchResult(**json.loads(reply)) if reply.endswith(b"\n") else LaunchResult(error="It was killed.")
    )
