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
    """Import the command. Those that start with an underscore are for Tenfour's own child processes."""
    if arguments == ["_worker"]:
        from tenfour.hosts import registry
        from tenfour.workers import worker_process

        return lambda: worker_process.main(registry.headless_turn)
    if arguments == ["_notify"]:
        from tenfour.api import needs

        return needs.notify_desktop
    if arguments == ["_check-plan"]:
        from tenfour.crews import plans

        return plans.check_plan
    if arguments[:1] == ["_prune"]:
        from tenfour.api import housekeeping

        return lambda: housekeeping.prune_as_child(*arguments[1:])
    if arguments[:1] == ["_spawned"]:
        from tenfour.teams import spawning

        return lambda: spawning.run_in_window(*arguments[1:])
    if len(arguments) == 3 and arguments[:2] == ["mcp", "--host"] and not arguments[2].startswith("-"):
        from tenfour.mcp import mcp_command  # A host's server only forwards calls, so it needs no store.

        return lambda: mcp_command.main(arguments[2])
    from tenfour.cli.main import main

    return main


if __name__ == "__main__":
    raise SystemExit(main())
