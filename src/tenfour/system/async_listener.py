"""Hearing a bell in an event loop."""

import asyncio
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tenfour.system import Listener

if sys.platform == "win32":

    @contextmanager
    def on_notification(listener: Listener, act: Callable[[], None]) -> Iterator[None]:
        loop, is_over = asyncio.get_running_loop(), threading.Event()

        def listen() -> None:
            while not is_over.is_set():
                if listener.wait(60):
                    loop.call_soon_threadsafe(act)

        thread = threading.Thread(target=listen, daemon=True)  # This loop can watch only sockets.
        thread.start()
        try:
            yield
        finally:
            is_over.set()
            listener.notify()
            thread.join()

else:

    @contextmanager
    def on_notification(listener: Listener, act: Callable[[], None]) -> Iterator[None]:
        def hear() -> None:
            listener.wait(0)
            act()

        loop = asyncio.get_running_loop()
        loop.add_reader(listener, hear)
        try:
            yield
        finally:
            loop.remove_reader(listener)
