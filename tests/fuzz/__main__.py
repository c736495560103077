"""Fuzzes each target in a process of its own, in a throwaway home. Start it with `make fuzz`."""

import argparse
import io
import itertools
import os
import random
import shutil
import sys
import tempfile
from contextlib import redirect_stderr
from importlib import import_module
from multiprocessing import connection, get_context
from pathlib import Path

from ..rig.sealed import sealed_environment
from .harness import ODD_WORDS, TARGETS

INSTRUMENTED = ["tenfour", "cronsim"]


def load():
    for name in ("files", "hosts", "links", "projects", "typed"):
        import_module(f"{__package__}.{name}")
    import_module("tenfour.core.home_wide.daemon_state").start = lambda _: None


def fuzz(name, folder, seconds, seed):
    """Run one target for so many seconds of processor time, its children's included."""
    import atheris

    os.chdir(folder)
    os.environ.update(sealed_environment(folder))
    with open("output", "w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    with atheris.instrument_imports(include=INSTRUMENTED):
        (corpus := Path("corpus")).mkdir()
        for number, data in enumerate(TARGETS[name].seeds):
            (corpus / str(number)).write_bytes(data)
            TARGETS[name](data)  # So that what is imported on first use is instrumented too.
    escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in ODD_WORDS)
    Path("words").write_text("".join(f'"{word}"\n' for word in escaped))
    end, inputs = sum(os.times()[:4]) + seconds, itertools.count(1)

    def try_input(data):
        try:
            TARGETS[name](data)
        except BaseException:
            Path("input").write_bytes(data)
            raise
        count = next(inputs)
        if sum(os.times()[:4]) > end:
            print(f"{count:,} inputs", flush=True)
            os._exit(0)

    atheris.Setup([name, str(corpus), f"-seed={seed}", "-timeout=300", "-dict=words"], try_input)
    atheris.Fuzz()


def rehearse():
    """Each target on its seeds and on a few random changes to them, with no atheris."""
    load()
    dice = random.Random(104)
    for name, target in TARGETS.items():
        print(name, flush=True)
        for data in target.seeds:
            target(data)
        for data in dice.choices(target.seeds, k=20):
            at = dice.randint(0, len(data))
            target(data[:at] + dice.randbytes(dice.choice([1, 3])) + data[at + dice.randrange(2) :])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help="The default is all.")
    parser.add_argument("--seconds", type=int, default=60, help="Of processor time, for each.")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="How many targets run at once.")
    options = parser.parse_args()

    import atheris

    top = Path(tempfile.mkdtemp(prefix="tenfour-fuzz-"))
    os.environ.clear()
    os.environ.update(sealed_environment(top))
    with atheris.instrument_imports(include=INSTRUMENTED), redirect_stderr(io.StringIO()):
        load()  # This is slow, so each target's process is a fork.
    waiting, running, failed = list(options.targets or TARGETS), {}, []
    while waiting or running:
        if waiting and len(running) < options.jobs:
            (folder := top / (name := waiting.pop(0))).mkdir()
            process = get_context("fork").Process(
                target=fuzz, args=(name, folder, options.seconds, options.seed)
            )
            process.start()
            running[process.sentinel] = name, process
            continue
        name, process = running.pop(connection.wait(list(running))[0])
        process.join()
        output = (top / name / "output").read_text(errors="replace")
        lines = [line for line in output.splitlines() if not line.startswith(("#", "INFO"))]
        if process.exitcode:
            failed.append(name)
            print(*lines[-40:], f"FAILED {name}. The input is {top / name / 'input'}.", sep="\n", flush=True)
        else:
            print(f"passed {name}: {lines[-1]}", flush=True)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")
    shutil.rmtree(top)


if __name__ == "__main__":
    main()
