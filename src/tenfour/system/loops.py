"""Hearing a bell in an event loop."""

import asyncio
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tenfour.system import Bell

if sys.platform == "win32":

    @contextmanager
    def hearing(bell: Bell, act: Callable[[], None]) -> Iterator[None]:
        loop, is_over = asyncio.get_running_loop(), threading.Event()

        def listen() -> None:
            while not is_over.is_set():
                if bell.wait(60):
                    loop.call_soon_threadsafe(act)

        listener = threading.Thread(target=listen, daemon=True)  # This loop can watch only sockets.
        listener.start()
        try:
            yield
        finally:
            is_over.set()
            bell.ring()
            listener.join()

else:

    @contextmanager
    def hearing(bell: Bell, act: Callable[[], None]) -> Iterator[None]:
        def hear() -> None:
            bell.wait(0)
            act()

        loop = asyncio.get_running_loop()
        loop.add_reader(bell, hear)
        try:
            yield
        finally:
            loop.remove_reader(bell)
