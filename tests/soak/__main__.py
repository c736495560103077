"""Soaks Tenfour in faults, then checks what happened. It mounts a disk, so start it with `make soak`."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from ..rig.sealed import sealed_environment
from . import checker
from .fault_injector import FaultInjector
from .shared_state import SharedState, read_histories


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0, help="Every fault strikes once in any case.")
    parser.add_argument(
        "--seed", type=int, default=0, help="Fixes the faults and their order, not the timing."
    )
    parser.add_argument("--fault", action="append", help="Only this one, such as 'full disk'.")
    options = parser.parse_args()

    folder = Path(tempfile.mkdtemp(prefix="tenfour-soak-"))
    os.environ.clear()
    os.environ.update(sealed_environment(folder / "user"))
    os.nice(5)
    injector = FaultInjector(shared := SharedState(folder), options.seed)
    injector.conduct(options.seconds, options.fault or list(injector.faults))

    events = read_histories(shared.histories)
    peaks = {f"KiB of {file} at most": checker.peak(events, file) >> 10 for file in ("database", "log")}
    for what, count in (checker.counts(events) | peaks).items():
        print(f"{count:10,}  {what}")
    findings = {check.__name__: list(check(events)) for check in checker.CHECKS}
    for name, found in findings.items():
        print(f"FAILED {name}: {len(found)}" if found else f"passed {name}", *found[:3], sep="\n    ")
    if any(findings.values()):
        sys.exit(f"Seed {options.seed} failed. The histories are in {shared.histories}.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
