"""Fuzzes each target in a process of its own, in a throwaway home. Start it with `make fuzz`."""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from ..rig.sealed import PROJECT, sealed_environment
from .harness import ODD_WORDS, TARGETS


def load():
    for name in ("files", "links", "typed"):
        import_module(f"{__package__}.{name}")
    import_module("tenfour.core.daemon_state").start = lambda _: None


def fuzz(name, seconds, seed):
    import atheris

    with atheris.instrument_imports(include=["tenfour", "cronsim"]):
        load()
        (corpus := Path("corpus")).mkdir()
        for number, data in enumerate(TARGETS[name].seeds):
            (corpus / str(number)).write_bytes(data)
            TARGETS[name](data)  # So that what is imported on first use is instrumented too.
    escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in ODD_WORDS)
    Path("words").write_text("".join(f'"{word}"\n' for word in escaped))
    options = [f"-max_total_time={seconds}", f"-seed={seed}", "-timeout=60", "-dict=words"]
    atheris.Setup([name, str(corpus), *options], TARGETS[name])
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
    parser.add_argument("--seconds", type=int, default=60, help="For each.")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    load()
    failed = []
    for name in options.targets or TARGETS:
        folder = Path(tempfile.mkdtemp(prefix=f"tenfour-fuzz-{name}-"))
        call = f"from {__spec__.name} import fuzz; fuzz({name!r}, {options.seconds}, {options.seed})"
        environment = sealed_environment(folder, PYTHONPATH=str(PROJECT))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "errors": "replace"}
        done = subprocess.run([sys.executable, "-c", call], cwd=folder, env=environment, **pipes)
        lines = [line for line in done.stdout.splitlines() if not line.startswith(("#", "INFO"))]
        if done.returncode:
            failed.append(name)
            print(*lines[-40:], f"FAILED {name}. The input is in {folder}.", sep="\n", flush=True)
        else:
            print(f"passed {name}:", *(line for line in lines if line.startswith("Done")), flush=True)
            shutil.rmtree(folder)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
