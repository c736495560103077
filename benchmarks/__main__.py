"""Prints one table of figures and targets, and fails if one is missed. Words choose among the measures."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import (
    board,
    crew_tasks,
    fleets,
    flow_steps,
    growth,
    links,
    mail,
    processes,
    sessions,
    shared_checkout,
    transfers,
    worktree_copies,
)

MEASURES = {
    f"{measure.__module__.removeprefix('benchmarks.')}.{measure.__name__}": measure
    for measure in (
        mail.round_trip,
        mail.throughput,
        mail.broadcast,
        processes.send,
        processes.idle_hook,
        shared_checkout.commands,
        processes.idle_waiter,
        sessions.tool_list,
        sessions.idle_session,
        growth.messages,
        growth.search_and_take_over,
        growth.reservations,
        board.claims,
        flow_steps.beside_commits,
        flow_steps.growth,
        links.between_machines,
        transfers.large_file,
        fleets.beside_floors,
        fleets.growth,
        crew_tasks.one_task,
        worktree_copies.beside_cp,
    )
}


def main(words):
    chosen = [name for name in MEASURES if not words or {name, name.split(".")[0]} & set(words)]
    if not chosen:
        return f"There is no such measure. Choose from {', '.join(MEASURES)}."
    met = True
    print(f"{'MEASURE':<50}{'CALLED':<34}{'RESULT':>8}{'':11}TARGET")
    for name in chosen:
        # Beside the checkout, since the temporary folder may be in memory, where an fsync costs nothing.
        with TemporaryDirectory(prefix=".bench-", dir=Path(__file__).parent) as scratch:
            os.environ.clear()
            os.environ.update(HOME=scratch, PATH=os.defpath)
            os.chdir(scratch)
            for figure in MEASURES[name](Path(scratch)):
                print(figure, flush=True)
                met &= figure.is_met
        print()
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
