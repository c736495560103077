"""One checked and reviewed task, from reading its plan to its merge, beside its commands run by hand."""

import json
import os
import shutil
import subprocess
from statistics import median

import tenfour
from benchmarks.floors import timed
from benchmarks.table import PYTHON, Figure, ms

FILES, ROUNDS = 200, 5
GIT_CALLS = 70

WORKER = "cat > /dev/null; echo new > new.txt; echo done"
REVIEWER = """cat > /dev/null; echo '{"verdict": "ship", "reasons": "It is right."}'"""
CHECK = "test -e new.txt"


def repository(folder):
    folder.mkdir()
    for number in range(FILES):
        (folder / f"file{number}.txt").write_text(f"{number}\n")
    identity = "git config user.name Timer && git config user.email timer@example.com"
    script = f"git init -q && {identity} && git add --all && git commit -qm Start"
    subprocess.run(script, shell=True, cwd=folder, check=True)
    return folder


def git_calls(folder, run):
    """Counts the times that `run` starts git, through a script that is ahead of it on PATH."""
    (folder / "bin").mkdir()
    log, path = folder / "git.log", os.environ["PATH"]
    (folder / "bin/git").write_text(f'#!/bin/sh\necho >> "{log}"\nexec "{shutil.which("git")}" "$@"\n')
    (folder / "bin/git").chmod(0o755)
    os.environ["PATH"] = f"{folder / 'bin'}{os.pathsep}{path}"
    try:
        run()
    finally:
        os.environ["PATH"] = path
    return len(log.read_text())


def one_task(folder):
    (home := folder / "home").mkdir(0o700)
    workers = {"author": WORKER, "judge": REVIEWER}
    (home / "config.toml").write_text(
        "".join(
            f"[crew.workers.{name}]\ncommand = {json.dumps(['sh', '-c', each])}\n"
            for name, each in workers.items()
        )
    )
    task = {
        "id": "a",
        "goal": "Add it",
        "agent": "author",
        "files": ["new.txt"],
        "check": CHECK,
        "review": "judge",
    }
    (plan := folder / "plan.json").write_text(
        json.dumps({"name": "one", "version": "1.0.0", "steps": [task]})
    )
    os.chdir(repository(folder / "project"))

    def by_hand():
        for script in (WORKER, CHECK, REVIEWER):
            subprocess.run(["sh", "-c", script], cwd=folder, input=b"", capture_output=True, check=True)

    with tenfour.connect("timer", home=home) as me:

        def run():
            assert me.run(str(plan)).output == "done"

        run()  # Imports.
        added = median(timed(run) - timed(by_hand) for _ in range(ROUNDS))
        calls = git_calls(folder, run)
    yield ms("What Tenfour adds to a checked, reviewed task", PYTHON, added)
    yield Figure("  git calls", "", calls, "", at_most=GIT_CALLS)
