"""The process in which a Python step with a timeout runs, since a thread cannot be ended."""

import json
import logging
import os
import runpy
import sys
from importlib import import_module

from tenfour.core import log_file
from tenfour.flows import calls, driver, kinds

log = logging.getLogger("tenfour.flows.apart")


def main() -> None:
    order = json.load(sys.stdin)
    log_file.start("step", order["home"])
    sys.path[:] = order["path"]
    with open(os.dup(1), "w", encoding="utf-8", errors="backslashreplace") as result:
        os.dup2(2, 1)  # What the step prints must not mix with its result.
        try:
            with driver.only_declaring():
                if order["file"]:
                    runpy.run_path(order["file"], run_name=kinds.FROM_FILE)
                else:
                    import_module(order["module"])
            reply = {"output": calls.direct(kinds.find(order["name"]), order["arguments"])}
        except BaseException as error:
            log.info("Step %s failed: %s", order["name"], error)
            reply = {"error": kinds.explained(error)}
        json.dump(reply, result, ensure_ascii=False, separators=(",", ":"))


if __name__ == "__main__":
    main()
