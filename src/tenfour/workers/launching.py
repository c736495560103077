"""Who can be launched, and one launch of them.

Each launch has a process of its own, `hosts.usher`, which speaks the host's headless mode and ends the
worker if we die.
"""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tenfour.config import environment, names
from tenfour.config.settings import Settings
from tenfour.core.common import names as common_names
from tenfour.errors import Invalid
from tenfour.system import process_tree, programs

# The hosts that may not edit as they come: what in their arguments changes that, and an example.
_HELD_BACK = {
    "claude": ("permission|allowed-?tools|--settings", ["--permission-mode", "acceptEdits"]),
    "codex": ("sandbox|full-auto|--profile| -[sp] ", ["--sandbox", "workspace-write"]),
}


@dataclass(frozen=True)
class Worker:
    name: str
    host: str | None
    """Without one, the command is given its prompt on standard input, and prints its answer."""
    command: list[str]
    args: list[str]

    @property
    def caveat(self) -> str | None:
        """A host's own settings have many layers, so what they allow is not guessed."""
        widening, example = _HELD_BACK.get(self.host or "", ("", []))
        if re.search(widening, " ".join([*self.command[1:], "", *self.args]), re.IGNORECASE):
            return None
        return (
            f"{self.name} can edit no file unless its own settings allow that. If they do not, put "
            f"args = {json.dumps(example)} under [crew.workers.{self.name}] in the home's config.toml."
        )


@dataclass(frozen=True)
class HostConversation:
    id: str | None = None
    spent: dict[str, float] = field(default_factory=dict)
    """So far, since some hosts report only a running total."""


@dataclass(frozen=True)
class LaunchRequest:
    worker: Worker
    prompt: str
    conversation: HostConversation


@dataclass
class LaunchResult:
    conversation: str | None = None
    result: str = ""
    error: str | None = None
    is_denied: bool = False
    """By the model's provider, for a key or a quota, so that trying again is no use."""
    spent: dict[str, float] = field(default_factory=dict)
    """Tokens of `input` and of `output`, and the `cost` in dollars, as far as the host tells."""
    refused_tools: list[str] = field(default_factory=list)
    transcript: list[dict[str, str]] = field(default_factory=list)

    def continuing(self, earlier: HostConversation) -> HostConversation:
        before = earlier.spent if earlier.id == self.conversation else {}
        return HostConversation(self.conversation, {k: before.get(k, 0) + v for k, v in self.spent.items()})


def configured(settings: Settings) -> dict[str, Worker]:
    """Those in the settings, then the hosts."""
    tables: dict[str, dict[str, Any]] = settings["crew.workers"]
    found = {}
    for name in [*tables, *names.HOSTS]:
        table = tables.get(name, {})
        host = table.get("host", name if name in names.HOSTS else None)
        program, *words = table.get("command", [host])
        found[name] = Worker(name, host, [os.path.expanduser(program), *words], table.get("args", []))
    return found


def choose(settings: Settings, name: str | None) -> Worker:
    """One that can be started. With no name, the first such."""
    known = configured(settings)
    if name and name.lower() not in known:
        raise Invalid(f"In the settings, {common_names.unknown('host or worker', name, list(known))}")
    wanted = [known[name.lower()]] if name else list(known.values())
    if usable := next((each for each in wanted if _is_installed(each.command[0])), None):
        return usable
    raise Invalid(
        f"There is no {' or '.join(each.command[0] for each in wanted)} on PATH. "
        "Install it, or give its full path as the `command` under [crew.workers.NAME] in the settings."
    )


def _is_installed(program: str) -> bool:
    """A relative path will not do: it would mean another file in each folder that a worker is given."""
    return bool(shutil.which(program)) and (os.path.isabs(program) or not os.path.dirname(program))


def launch(
    request: LaunchRequest,
    home: Path,
    agent: str,
    folder: str,
    marker: str,
    on_stop: Callable[[Callable[[], None]], None],
) -> LaunchResult:
    variables = {"TENFOUR_AS": agent, "TENFOUR_HOME": str(home), "PWD": folder}
    variables |= {environment.WORKER: "1", process_tree.MARKER: marker}
    try:
        process = subprocess.Popen(
            [*programs.PYTHON, "-m", "tenfour.workers.worker_process"],
            cwd=folder,
            env=environment.outside_sessions() | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            **programs.NEW_PROCESS_GROUP,
        )
    except OSError as error:
        return LaunchResult(error=f"{request.worker.name} cannot be started in {folder}: {error.strerror}.")
    said = b""
    with suppress(BrokenPipeError), process:
        assert process.stdin and process.stdout  # noqa: PT018
        on_stop(lambda: process_tree.kill(marker) if process.returncode is None else None)
        process.stdin.write(f"{json.dumps(asdict(request))}\n".encode())
        process.stdin.flush()
        said = process.stdout.readline()
    process_tree.kill(marker)
    return LaunchResult(**json.loads(said)) if said.endswith(b"\n") else LaunchResult(error="It was killed.")
