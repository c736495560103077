"""Calls a function in a process of its own, which has the saved environment of a piece of work.

Steps, secrets, settings, git and workers all read the process's variables, so each piece of background work
needs a process to itself. The call goes to the child as one line of JSON, and the outcome comes back as one.
A further line asks it to stop. If its input closes, its parent has died, and it ends at once.
"""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from tenfour import errors
from tenfour.config import log_file
from tenfour.core.home_wide import saved_environments
from tenfour.core.home_wide.saved_environments import EnvironmentOwner, SavedEnvironment
from tenfour.core.hub import Hub, Interrupt
from tenfour.core.mail import notices
from tenfour.errors import TenfourError
from tenfour.system import logs, programs

_REMEDIES = {
    "run": "To give it yours, use `tenfour run --resume` or `tenfour replay fork` in a terminal.",
    "schedule": "To give it yours, remove it and add it again.",
    "resident": "To give it yours, repeat its `tenfour agent add`.",
}


class Killed(TenfourError):
    """A signal ended the child, as when the machine shuts down, so its work can be resumed."""


def environment_of(hub: Hub, owner: EnvironmentOwner, name: str) -> SavedEnvironment:
    """Return the work's saved environment. Work that has none gets a neutral one, and the user is told."""
    home = hub.store.home
    with hub.write() as tx:
        if not (saved := saved_environments.load(tx, home, owner)):
            saved = saved_environments.neutral(home)
            saved_environments.save(tx, home, owner, saved)
            notice = (
                f"The {owner.kind} {name} has no saved environment, since it comes from a backup or an older "
                f"Tenfour. It runs with only basic variables and a standard PATH. {_REMEDIES[owner.kind]}"
            )
            notices.send_to_user(tx, hub.settings, notice)
    return saved


def call(
    function: Callable[..., Any],
    arguments: dict[str, Any],
    *,
    saved: SavedEnvironment,
    home: Path,
    folder: str,
    interrupt: Interrupt,
) -> Any:
    """Return what `function(home, interrupt, **arguments)` returns in the child, or raise its error."""
    request = {"module": function.__module__, "name": function.__name__, "arguments": arguments}
    child, reply = _start(saved, home, folder), b""

    def send(line: str) -> None:
        assert child.stdin
        with suppress(OSError, ValueError):  # It has ended.
            child.stdin.write(f"{line}\n".encode())
            child.stdin.flush()

    with suppress(BrokenPipeError), child:
        assert child.stdout
        send(json.dumps(request))
        interrupt.on_interrupt = lambda: send("stop")
        if interrupt.is_set:
            send("stop")
        reply = child.stdout.readline()
    if not reply.endswith(b"\n"):
        if child.returncode < 0:
            raise Killed("Its process was killed.")
        raise TenfourError(
            f"Its process ended with status {child.returncode}, and no result. "
            f"Check that {saved.python[0]} still has this version of Tenfour, and see `tenfour doctor`."
        )
    outcome = json.loads(reply)
    if "error" in outcome:
        raise getattr(errors, outcome["error"], TenfourError)(outcome["message"], **outcome["details"])
    return outcome["result"]


def _start(saved: SavedEnvironment, home: Path, folder: str) -> subprocess.Popen[bytes]:
    python, *options = saved.python
    try:
        return subprocess.Popen(
            [python if os.path.exists(python) else sys.executable, *options, "-m", __spec__.name],
            cwd=folder if os.path.isdir(folder) else home,  # PYTHONPATH may be relative to it.
            env=saved.variables | {"TENFOUR_HOME": str(home)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            **programs.NEW_PROCESS_GROUP,
        )
    except OSError as error:
        raise TenfourError(f"{python} cannot be started in {folder}: {error.strerror}.") from None


def _watch_parent(parent: IO[bytes], interrupt: Interrupt) -> None:
    """Interrupt the call when the parent sends a line, and exit when the parent dies."""
    while parent.readline():
        threading.Thread(target=interrupt.set, daemon=True).start()
    os._exit(1)


def _outcome(request: dict[str, Any], home: Path, interrupt: Interrupt) -> dict[str, Any]:
    try:
        function = getattr(import_module(request["module"]), request["name"])
        return {"result": function(home, interrupt, **request["arguments"])}
    except BaseException as error:
        failure = logs.as_failure(f"{request['module']}.{request['name']}", error)
        return {"error": type(failure).__name__, "message": str(failure), "details": failure.details}


def _main() -> None:
    home, interrupt = Path(os.environ["TENFOUR_HOME"]), Interrupt()
    log_file.start("work", home)
    # Away from the run's folder, each Python step gets a process too, which can be ended and may crash.
    os.chdir(home)
    with open(os.dup(0), "rb") as requests, open(os.dup(1), "wb") as replies:
        with open(os.devnull, "r+b") as null:  # A flow's own code must neither read nor write those two.
            os.dup2(null.fileno(), 0)
            os.dup2(null.fileno(), 1)
        request = json.loads(requests.readline())
        threading.Thread(target=_watch_parent, args=(requests, interrupt), daemon=True).start()
        replies.write(f"{json.dumps(_outcome(request, home, interrupt))}\n".encode())
        replies.flush()
        os._exit(0)  # A thread that a flow's code has left running must not keep it alive.


if __name__ == "__main__":
    _main()
