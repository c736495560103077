"""The process in which a Python step with a timeout runs, since a thread cannot be ended."""

import json
import logging
import os
import runpy
import sys
from importlib import import_module

from tenfour.config import log_file
from tenfour.flows.engine import step_calls
from tenfour.flows.steps import step_functions

log = logging.getLogger("tenfour.flows.engine.step_process")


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
            reply = {
                "output": step_calls.call_here(step_functions.find(request["name"], {}), request["arguments"])
            }
        except BaseException as error:
            log.info("Step %s failed: %s", request["name"], error)
            reply = {"error": step_functions.describe_error(error)}
        json.dump(reply, result, ensure_ascii=False, separators=(",", ":"))


if __name__ == "__main__":
    main()
