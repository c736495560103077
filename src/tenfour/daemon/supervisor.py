"""Runs long jobs in threads: the daemon's services, its runs, and the runs that a server starts."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from tenfour.core.hub import RECHECK_SECONDS, Interrupt
from tenfour.errors import TenfourError

K = TypeVar("K")

log = logging.getLogger(__name__)


class Supervisor(Generic[K]):
    """Keeps at most one thread for each key. A job must end once its interrupt is set."""

    def __init__(self, tell: Callable[[str], None], on_exit: Callable[[], None] = lambda: None) -> None:
        """`tell` gets the error of a job that fails. `on_exit` is called when a key is free again."""
        self._tell, self._on_exit = tell, on_exit
        self._jobs: dict[K, tuple[threading.Thread, Interrupt]] = {}

    def __contains__(self, key: K) -> bool:
        return key in self._jobs

    def jobs(self) -> list[K]:
        """List the keys of the jobs that have not ended."""
        return list(self._jobs)

    def uninterrupted(self) -> list[K]:
        """List the keys of the jobs that have not ended, and have not been asked to."""
        return [key for key, (_, interrupt) in self._jobs.copy().items() if not interrupt.is_set]

    def start(self, key: K, job: Callable[[Interrupt], None]) -> None:
        """Start the job, unless one with that key is running."""
        if key not in self:
            interrupt = Interrupt()
            thread = threading.Thread(target=self._run, args=(key, job, interrupt), daemon=True)
            self._jobs[key] = thread, interrupt
            thread.start()

    def _run(self, key: K, job: Callable[[Interrupt], None], interrupt: Interrupt) -> None:
        try:
            job(interrupt)
        except BaseException as error:
            log.error("Job %s failed", key, exc_info=error)
            self._tell(f"{key}: {error if isinstance(error, TenfourError) else repr(error)}")
            if not interrupt.is_set:
                time.sleep(RECHECK_SECONDS)  # A lasting fault must not be retried in a tight loop.
        finally:
            del self._jobs[key]
            self._on_exit()

    def interrupt(self, key: K) -> None:
        """Ask a job to end."""
        if job := self._jobs.get(key):
            job[1].set()

    def join(self, key: K, timeout: float | None = None) -> None:
        """Wait for a job to end."""
        if (job := self._jobs.get(key)) and job[0].is_alive():  # A signal can cut its start short.
            job[0].join(timeout)

    def close(self, timeout: float | None = None) -> None:
        """Interrupt every job, and wait for each."""
        for key in self.uninterrupted():
            self.interrupt(key)
        for key in self.jobs():
            self.join(key, timeout)
