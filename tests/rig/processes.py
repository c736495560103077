"""Looking at other processes, any of which may start a child or end at any moment."""

from contextlib import suppress

import psutil


def matching(is_wanted):
    """Return the processes that `is_wanted` accepts, given each one and its command line.

    A child has its parent's command line until it starts its own program, and is left out.
    """
    command_lines, parents = {}, {}
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            command_lines[process.pid] = process.cmdline()
            if is_wanted(process, command_lines[process.pid]):
                parents[process] = process.ppid()
    return [each for each, parent in parents.items() if command_lines.get(parent) != command_lines[each.pid]]


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:  # It went between the two questions.
        return True
