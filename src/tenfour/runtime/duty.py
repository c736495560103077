"""A job of the background process."""

from collections.abc import Callable
from typing import NamedTuple

from tenfour.api.caller import Caller
from tenfour.store.database import Transaction


class Duty(NamedTuple):
    name: str
    is_wanted: Callable[[Transaction], object]
    """Asked at each `background.call`, and every few seconds. The process ends once no duty is wanted."""
    serve: Callable[[Caller], None]
    """Runs in a thread, with a hub of its own, until the caller's interrupt is set."""
