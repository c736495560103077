"""Prints each measure beside its target, and fails if one is missed."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import edit_check, fleets, flow_steps, idle_hook, links, round_trip

MEASURES = [
    round_trip.measure,
    links.measure,
    fleets.beside_floors,
    fleets.growth,
    edit_check.measure,
    idle_hook.measure,
    flow_steps.beside_commits,
    flow_steps.growth,
]


def main():
    met = True
    # Beside the checkout, since the temporary folder may be in memory, where an fsync costs nothing.
    with TemporaryDirectory(prefix=".bench-", dir=Path(__file__).parent) as scratch:
        os.environ.clear()
        os.environ.update(HOME=scratch, PATH=os.defpath)
        for measure in MEASURES:
            folder = Path(scratch, f"{measure.__module__}.{measure.__name__}")
            folder.mkdir()
            figures, ratio, target = measure(folder)
            for label, seconds in figures.items():
                print(f"{label:<52}{seconds * 1000:8.3f} ms")
            is_met = target is None or ratio <= target
            verdict = "" if target is None else f"    target {target}: {'met' if is_met else 'MISSED'}"
            print(f"{'  ratio':<52}{ratio:8.2f}{verdict}\n")
            met &= is_met
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
