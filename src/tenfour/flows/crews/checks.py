"""A task's check, which Tenfour runs itself. Only a command that ran and exited 0 passes."""

import threading
from typing import Any, NamedTuple

from tenfour.core import environment
from tenfour.errors import TenfourError
from tenfour.flows import processes
from tenfour.flows.context import Context

SHOWN_CHARACTERS = 4_000


class Outcome(NamedTuple):
    command: list[Any] | str
    code: int | None
    output: str

    @property
    def has_passed(self) -> bool:
        return self.code == 0


def run(context: Context, command: list[Any] | str, folder: str, answer: str) -> Outcome:
    """It runs what a worker wrote, so it gets no secrets. The answer is on its standard input."""
    settings, timed_out = context.around.hub.settings, threading.Event()

    def give_up() -> None:
        timed_out.set()
        processes.end(context.marker)

    timer = threading.Timer(settings["crew.check_timeout"], give_up)
    timer.daemon = True
    timer.start()
    try:
        variables = environment.plain(settings["crew.check_env"])
        done = processes.run(processes.command(command), context, stdin=answer, only=variables, cwd=folder)
        outcome = Outcome(command, done["code"], f"{done['stdout']}{done['stderr']}")
    except TenfourError as error:
        outcome = Outcome(command, None, str(error))
    finally:
        timer.cancel()
        processes.end(context.marker)
    context.pause()
    if timed_out.is_set():
        outcome = Outcome(command, None, f"{outcome.output}\nIt was stopped at crew.check_timeout.")
    outcome = outcome._replace(output=context.secrets.hidden(outcome.output).strip()[-SHOWN_CHARACTERS:])
    context.add("checks", outcome._asdict())
    return outcome
