"""The background processes that a test's homes started."""

from contextlib import suppress
from pathlib import Path

import psutil

from tenfour.core.background import LOG


def running_under(folder):
    """Each runs in its home, which tells those of this test from any other."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cmdline()[-2:] == ["tenfour", "background"] and Path(process.cwd()).is_relative_to(
                folder
            ):
                found.append(process)
    return found


def end_all_under(folder):
    if logs := list(folder.glob(f"*/*/{LOG}")) + list(folder.glob(f"*/{LOG}")):
        for process in running_under(folder):
            with suppress(psutil.Error):
                for each in [*process.children(recursive=True), process]:
                    each.kill()
        print(*(f"{log}:\n{log.read_text()}" for log in logs))  # Shown if the test has failed.
