"""The background processes that a test's homes started."""

from contextlib import suppress
from pathlib import Path

import psutil

from tenfour.config import log_file

from .processes import matching


def running_under(folder):
    """Each runs in its home, which tells those of this test from any other."""
    return matching(
        lambda each, words: (
            words[-2:] == ["tenfour", "background"] and Path(each.cwd()).is_relative_to(folder)
        )
    )


def end_all_under(folder):
    for process in running_under(folder):
        with suppress(psutil.Error):
            for each in [*process.children(recursive=True), process]:
                each.kill()
    for log in [*folder.glob(f"*/*/{log_file.NAME}"), *folder.glob(f"*/{log_file.NAME}")]:
        if log.is_file():
            print(f"{log}:\n{log.read_text()}")  # Shown if the test has failed.
