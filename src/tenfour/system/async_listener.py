"""Lets an asyncio event loop react to a `Listener`."""

import asyncio
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tenfour.system import Listener

if sys.platform == "win32":

    @contextmanager
    def on_notification(listener: Listener, callback: Callable[[], None]) -> Iterator[None]:
        loop, is_over = asyncio.get_running_loop(), threading.Event()

        def listen() -> None:
            while not is_over.is_set():
                if listener.wait(60):
                    loop.call_soon_threadsafe(callback)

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
    def on_notification(listener: Listener, callback: Callable[[], None]) -> Iterator[None]:
        def on_readable() -> None:
            listener.wait(0)
            callback()

        loop = asyncio.get_running_loop()
        loop.add_reader(listener, on_readable)
        try:
            yield
        finally:
            loop.remove_reader(listener)
