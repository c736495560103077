"""Waiting for something that another process does."""

import inspect
import time


def eventually(probe, timeout=60, explain=None):
    """Poll until `probe()` is truthy and return its value.

    `explain` goes into the failure: text, or a function that is called only then.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        if time.monotonic() > deadline:
            detail = explain() if callable(explain) else explain
            raise AssertionError(f"Still {value!r} after {timeout} s: {detail or _describe(probe)}")
        time.sleep(0.05)
    return value


def _describe(probe):
    try:
        return inspect.getsource(probe).strip()
    except (OSError, TypeError):
        return repr(probe)
