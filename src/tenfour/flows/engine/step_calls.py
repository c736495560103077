"""Calls the function of a step, in a thread or in a process.

A thread can neither be killed nor have a folder of its own. A Python step that needs either runs in a child
process, which executes `main` of this module.
"""

import asyncio
import inspect
import json
import logging
import os
import runpy
import sys
import threading
from contextlib import suppress
from importlib import import_module
from typing import Any

from tenfour.config import environment, log_file
from tenfour.errors import TenfourError
from tenfour.flows import values
from tenfour.flows.runs.run_record import FlowFailure, error_code_of
from tenfour.flows.steps import shell, step_functions
from tenfour.flows.steps.step_context import StepContext
from tenfour.flows.steps.step_functions import StepFunction

log = logging.getLogger("tenfour.flows.engine.step_calls")

_TEXT_ONLY = ("llm.complete", "http.request", "web.search", "github.fetch_issue", "mcp.call", "send")
_TAKE_BYTES = (("http.request", "body"),)


def _require_text(function: StepFunction, arguments: dict[str, Any]) -> None:
    """Fail a step that would have to change bytes that are not UTF-8, in order to send them."""
    for name, value in arguments.items():
        if function.name in _TEXT_ONLY and (function.name, name) not in _TAKE_BYTES:
            values.require_utf8(value, f"Its argument {name}")


def call_here(function: StepFunction, arguments: dict[str, Any], *context: StepContext) -> Any:
    output = function.function(*context, **arguments)
    return values.json_copy(
        asyncio.run(output) if inspect.iscoroutine(output) else output, "The step's output"
    )


def _call_in_process(function: StepFunction, arguments: dict[str, Any], context: StepContext) -> Any:
    source = inspect.unwrap(function.function)
    is_file = source.__module__ in ("__main__", step_functions.FILE_MODULE)
    request = {
        "path": sys.path,
        "file": source.__code__.co_filename if is_file else None,
        "module": source.__module__,
        "name": function.name,
        "home": str(context.hub.store.home),
        "arguments": arguments,
    }
    done = shell.run_command(
        [*environment.python_for_steps(), "-m", "tenfour.flows.engine.step_calls"],
        context,
        stdin=json.dumps(request),
    )
    if done["stderr"]:
        context.details["stderr"] = done["stderr"]
    if not done["stdout"]:
        raise TenfourError(f"Its process ended with status {done['code']}, and no result. See its record.")
    reply = json.loads(done["stdout"])
    if "error" in reply:
        raise TenfourError(reply["error"])
    return reply["output"]


async def call(
    function: StepFunction, arguments: dict[str, Any], context: StepContext, *, is_timed: bool
) -> Any:
    _require_text(function, arguments)
    loop = asyncio.get_running_loop()
    ended: asyncio.Future[tuple[Any, TenfourError | None]] = loop.create_future()

    # A thread cannot have a folder of its own, which a run that is continued from elsewhere needs.
    needs_process = is_timed or str(context.folder) != os.getcwd()

    def work() -> None:
        output = None
        problem: TenfourError | None = None
        try:
            if function.takes_context:
                output = call_here(function, arguments, context)
            else:
                output = (
                    _call_in_process(function, arguments, context)
                    if needs_process
                    else call_here(function, arguments)
                )
            output = function.output.check(output, f"The output of {function.name}")
        except BaseException as error:  # Even sys.exit() in a step fails only that step.
            has_code = function.takes_context and isinstance(error, FlowFailure)
            described = step_functions.describe_error(error)
            problem = FlowFailure(described, error_code_of(error)) if has_code else TenfourError(described)
        with suppress(RuntimeError):  # The run has ended without it.
            loop.call_soon_threadsafe(lambda: None if ended.done() else ended.set_result((output, problem)))

    # Not from a pool, whose threads would keep the program from exiting after Ctrl-C.
    threading.Thread(target=work, daemon=True).start()
    output, problem = await ended
    if problem is not None:
        raise problem
    return output


def main() -> None:
    request = json.load(sys.stdin)
    log_file.start("step", request["home"])
    sys.path[:] = request["path"]
    with open(os.dup(1), "w", encoding="utf-8", errors="backslashreplace") as result:
        os.dup2(2, 1)  # What the step prints must not mix with its result.
        try:
            with step_functions.only_declaring():
                if request["file"]:
                    runpy.run_path(request["file"], run_name=step_functions.FILE_MODULE)
                else:
                    import_module(request["module"])
            reply = {"output": call_here(step_functions.find(request["name"], {}), request["arguments"])}
        except BaseException as error:
            log.info("Step %s failed: %s", request["name"], error)
            reply = {"error": step_functions.describe_error(error)}
        json.dump(reply, result, ensure_ascii=False, separators=(",", ":"))


if __name__ == "__main__":
    main()
