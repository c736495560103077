"""Jobs that are done side by side: the background process's duties, and the runs that those drive."""

import logging
import threading
import time
from collections.abc import Callable, Container
from typing import Generic, TypeVar

from tenfour.core.hub import RECHECK_SECONDS, Hub, Interrupt
from tenfour.errors import TenfourError

K = TypeVar("K")

log = logging.getLogger(__name__)


class Supervisor(Generic[K]):
    """At most one thread for each key. A job is given its key, and must end once its interrupt is set."""

    def __init__(
        self, job: Callable[[K, Interrupt], None], hub: Hub, topic: str, tell: Callable[[str], None]
    ) -> None:
        """The topic is rung as each ends, since its key may be wanted again."""
        self._job, self._hub, self._topic, self._tell = job, hub, topic, tell
        self._under_way: dict[K, tuple[threading.Thread, Interrupt]] = {}

    def __contains__(self, key: K) -> bool:
        return key in self._under_way

    def start(self, key: K) -> None:
        if key not in self:
            interrupt = Interrupt()
            thread = threading.Thread(target=self._work, args=(key, interrupt), daemon=True)
            self._under_way[key] = thread, interrupt
            thread.start()

    def _work(self, key: K, interrupt: Interrupt) -> None:
        try:
            self._job(key, interrupt)
        except BaseException as error:
            log.error("Job %s failed", key, exc_info=error)
            self._tell(f"{key}: {error if isinstance(error, TenfourError) else repr(error)}")
            if not interrupt.is_set:
                time.sleep(RECHECK_SECONDS)  # Or a fault that lasts would be met again at once, and for ever.
        finally:
            del self._under_way[key]
            self._hub.store.notifier.notify({self._topic})

    def interrupt_all_but(self, keys: Container[K]) -> None:
        for key, (_, interrupt) in self._under_way.copy().items():
            if key not in keys and not interrupt.is_set:
                interrupt.set()

    def close(self, patience: float | None = None) -> None:
        """Interrupt them all, and wait for each."""
        self.interrupt_all_but(())
        for thread, _ in self._under_way.copy().values():
            thread.join(patience)
