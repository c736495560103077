"""The log that helper processes share: one file of bounded size, with no message text or secret in it.

A module logs through `logging.getLogger(__name__)`, with a constant format and with names, ids, codes and
numbers as its arguments. Any exception may quote a message or a secret, so the log never holds an
exception's text. It holds the type, the frames, and those phrases of the text that are constants in
Tenfour's own source. For the same reason it leaves out the text of what libraries log.
"""

import logging
import os
import re
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from types import FrameType, TracebackType
from typing import NamedTuple

from tenfour.errors import StoreError, TenfourError
from tenfour.system import FileLock

FILE_BYTES = 1 << 20
"""A file of this size becomes the one older file, and a new one begins."""
LOCK_SECONDS = 1.0
ARGUMENT_CHARACTERS = 100
PHRASE_CHARACTERS = 8  # A shorter constant would match by chance.
FRAMES = 30
CAUSES = 5
# Not the root logger, which belongs to the user's Python steps.
LIBRARIES = ("acp", "asyncio", "concurrent.futures", "mcp", "nats", "uvicorn", "websockets", "zeroconf")

_ERROR_LINE = re.compile(r"^(\S+) (?:ERROR|CRITICAL) (\S+)\[\d+\] \S+: (.*)$", re.MULTILINE)

log = logging.getLogger(__name__)


class LoggedError(NamedTuple):
    time: datetime
    process: str
    summary: str


def start(file: Path, process: str, level: str) -> None:
    """Send this process's log records to the file, with the exceptions that nothing catches."""
    handler = _SharedFile(file)
    handler.setFormatter(_Formatter(process))
    handler.setLevel(level.upper())
    ours = logging.getLogger("tenfour")
    ours.setLevel(level.upper())
    ours.propagate = False
    for logger in (ours, *map(logging.getLogger, LIBRARIES)):
        logger.addHandler(handler)

    def on_uncaught(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if not isinstance(error, KeyboardInterrupt):
            log.error("The process crashed", exc_info=error)
        sys.__excepthook__(kind, error, trace)

    def on_uncaught_in_thread(crash: threading.ExceptHookArgs) -> None:
        log.error("A thread crashed", exc_info=crash.exc_value)
        threading.__excepthook__(crash)

    sys.excepthook, threading.excepthook = on_uncaught, on_uncaught_in_thread


def unexpected(what: str, error: BaseException) -> TenfourError:
    """Log an exception that Tenfour did not foresee, and return the error to give the caller instead."""
    log.error("%s failed", what, exc_info=error)
    kind = type(error).__name__
    return TenfourError(
        f"Tenfour failed unexpectedly ({kind}). `tenfour doctor` shows where. Please report it."
    )


def as_failure(what: str, error: BaseException) -> TenfourError:
    """Return the error to give a caller for any exception."""
    return error if isinstance(error, TenfourError) else unexpected(what, error)


@contextmanager
def call(what: str) -> Iterator[None]:
    """Log how a call ended, and how long it took. An unforeseen exception is left to `unexpected`."""
    began = time.monotonic()
    try:
        yield
    except TenfourError as error:
        level = logging.WARNING if isinstance(error, StoreError) else logging.INFO
        log.log(level, "%s ended with the code %s: %s", what, error.code, error)
        raise
    log.debug("%s took %.1f ms", what, (time.monotonic() - began) * 1000)


def errors(file: Path) -> list[LoggedError]:
    """Return the errors that the log still holds, oldest first."""
    found = []
    for each in (_older(file), file):
        with suppress(FileNotFoundError):
            for stamp, process, summary in _ERROR_LINE.findall(each.read_text("utf-8", "replace")):
                with suppress(ValueError):  # A full disk may have cut the line before it short.
                    found.append(LoggedError(datetime.fromisoformat(stamp).astimezone(), process, summary))
    return found


def _older(file: Path) -> Path:
    return file.with_name(f"{file.name}.1")


class _SharedFile(logging.Handler):
    """Appends each record in one write. It keeps no file open, since any process may rotate it."""

    def __init__(self, file: Path) -> None:
        super().__init__()
        self._file = file

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(Exception):  # Logging must not fail the work, for example on a full disk.
            data = f"{self.format(record)}\n".encode(errors="backslashreplace")
            if self._is_full():
                self._rotate()
            with open(self._file, "ab", 0, opener=lambda path, flags: os.open(path, flags, 0o600)) as opened:
                opened.write(data)

    def _is_full(self) -> bool:
        try:
            return self._file.stat().st_size >= FILE_BYTES
        except FileNotFoundError:
            return False

    def _rotate(self) -> None:
        with closing(FileLock(self._file.with_name(f"{self._file.name}.lock"), LOCK_SECONDS)) as lock, lock:
            if self._is_full():  # Another process may have been first.
                self._file.replace(_older(self._file))


class _Formatter(logging.Formatter):
    """Formats a record as one line, followed by the indented frames of its exception."""

    def __init__(self, process: str) -> None:
        super().__init__()
        self._process = process

    def format(self, record: logging.LogRecord) -> str:
        if _is_ours(record.name):
            message = str(record.msg) % tuple(map(_argument, record.args or ()))
        else:
            message = f"Logged at {record.filename}:{record.lineno}"
        stamp = datetime.fromtimestamp(record.created).astimezone().isoformat(timespec="milliseconds")
        lines = [f"{stamp} {record.levelname} {self._process}[{record.process}] {record.name}: {message}"]
        if error := record.exc_info and record.exc_info[1]:
            lines[0] += f": {_summary(error)}"
            lines += _traceback(error)
        return "\n".join(map(_printable, lines))


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "tenfour"


def _printable(line: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)


def _argument(value: object) -> object:
    if isinstance(value, BaseException):
        return _summary(value)
    if isinstance(value, str | Path):
        return str(value)[:ARGUMENT_CHARACTERS]
    if value is None or isinstance(value, int | float):
        return value
    return f"<{type(value).__name__}>"


def _summary(error: BaseException) -> str:
    """Return an exception's type, what can safely be said of its cause, and where it was raised."""
    frames = list(traceback.walk_tb(error.__traceback__))
    summary = type(error).__name__
    if isinstance(error, OSError) and isinstance(error.errno, int):
        summary += f" ({os.strerror(error.errno)})"
    elif isinstance(error, ImportError) and error.name:
        summary += f" ({error.name})"
    elif isinstance(error, TenfourError) and frames and (phrases := _own_phrases(str(error), frames[-1][0])):
        summary += f" ({' ... '.join(phrases)})"
    if frames:
        frame, line = frames[-1]
        summary += f" at {os.path.basename(frame.f_code.co_filename)}:{line}"
    return summary


def _own_phrases(message: str, frame: FrameType) -> list[str]:
    """Return the parts of a message that are constants in the function of ours that raised it."""
    if not _is_ours(frame.f_globals.get("__name__", "")):
        return []
    constants = [each for each in frame.f_code.co_consts if isinstance(each, str)]
    found = [each for each in constants if len(each) >= PHRASE_CHARACTERS and each in message]
    return [each.strip() for each in sorted(found, key=message.index)]


def _traceback(error: BaseException | None) -> Iterator[str]:
    """Yield the frames without their source, since a user's Python file may hold a secret."""
    for depth in range(CAUSES):
        if error is None:
            return
        if depth:
            yield f"  caused by {_summary(error)}"
        for frame, line in list(traceback.walk_tb(error.__traceback__))[-FRAMES:]:
            yield f"    {frame.f_code.co_filename}:{line} in {frame.f_code.co_name}"
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            error = error.__cause__ or error.__context__
