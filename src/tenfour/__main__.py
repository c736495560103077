"""The `tenfour` command."""

import gc
import sys
from collections.abc import Callable


def main() -> int:
    # Imported modules live until the end, so the garbage collector need never scan them, even at exit.
    gc.disable()
    try:
        from tenfour.config.environment import drop_host_paths

        drop_host_paths()  # Before any library is imported.
        command = _load(sys.argv[1:])
    except Exception:
        from tenfour.config import log_file

        log_file.start("command")  # Nobody reads the standard error of a helper process.
        raise

    gc.freeze()
    gc.enable()
    return command()


def _load(arguments: list[str]) -> Callable[[], int]:
    """Import what runs the arguments. Only programs give the fixed ones, so those need no parser."""
    match arguments:
        case ["_worker"]:
            from tenfour.hosts import registry
            from tenfour.workers import worker_process

            return lambda: worker_process.main(registry.headless_turn)
        case ["_notify"]:
            from tenfour.api import needs

            return needs.notify_desktop
        case ["_check-plan"]:
            from tenfour.crews import plans

            return plans.check_plan
        case ["_prune", *rest]:
            from tenfour.api import housekeeping

            return lambda: housekeeping.prune_as_child(*rest)
        case ["_spawned", *rest]:
            from tenfour.teams import spawning

            return lambda: spawning.run_in_window(*rest)
        case ["mcp", "--host", host] if not host.startswith("-"):
            from tenfour.mcp import mcp_command  # A host's server only forwards calls, so it needs no store.

            return lambda: mcp_command.main(host)
        case _:
            from tenfour.cli.main import main

            return main


if __name__ == "__main__":
    raise SystemExit(main())
