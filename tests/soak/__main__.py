"""Soaks Tenfour in faults, then checks what happened. It mounts disks, so start it with `make soak`."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from ..rig.sealed import sealed_environment
from . import checker
from .landings import Landings
from .linked_homes import LinkedHomes
from .one_home import OneHome
from .shared_state import FORK, read_histories

PARTS = {"home": OneHome, "landing": Landings, "links": LinkedHomes}


def soak(part, folder, options, breakage):
    """Run one part, print its report, and exit."""
    os.environ.clear()
    os.environ.update(sealed_environment(folder / "user"))
    injector = PARTS[part](folder, options.seed, breakage)
    injector.conduct(options.seconds, options.fault or list(injector.faults))

    events = read_histories(injector.shared.histories)
    counts = injector.counts(events) | checker.fault_counts(events)
    lines = [f"The part {part!r}:", *(f"{count:10,}  {what}" for what, count in counts.items())]
    checks = (*injector.checks, checker.damaged, checker.halted)
    findings = {check.__name__: list(check(events)) for check in checks}
    findings["untested"] = list(checker.untested(events, counts, injector.least))
    for name, found in findings.items():
        lines.append(f"FAILED {name}: {len(found)}" if found else f"passed {name}")
        lines += [f"    {sentence}" for sentence in found[:3]]
    print("\n".join(lines), flush=True)
    sys.exit(any(findings.values()))


def main(breakage=lambda: None):
    """`breakage` is called in each process that runs Tenfour."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0, help="Every fault strikes once in any case.")
    parser.add_argument(
        "--seed", type=int, default=0, help="Fixes the faults and their order, not the timing."
    )
    parser.add_argument("--part", action="append", choices=PARTS, help="The default is all, side by side.")
    parser.add_argument("--fault", action="append", help="Only this one, such as 'full disk'.")
    options = parser.parse_args()

    folder = Path(tempfile.mkdtemp(prefix="tenfour-soak-"))
    os.nice(5)
    conductors = [
        FORK.Process(target=soak, args=(part, folder / part, options, breakage))
        for part in options.part or PARTS
    ]
    for conductor in conductors:
        conductor.start()
    for conductor in conductors:
        conductor.join()
    if any(conductor.exitcode for conductor in conductors):
        sys.exit(f"Seed {options.seed} failed. The histories are in {folder}.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
