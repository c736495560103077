"""Names the home's log file, and starts a process's logging to it.

Plain commands import this module, so it loads `logging` only when a process starts its log.
"""

from contextlib import suppress
from pathlib import Path

from tenfour.config import home as homes
from tenfour.errors import Invalid, StoreError

NAME = "tenfour.log"


def start(process: str, home: str | Path | None = None) -> None:
    """Log to the home from here on, under this name. Only a process's first call counts."""
    import logging

    from tenfour.system import logs

    if logging.getLogger("tenfour").handlers:
        return
    try:
        home = homes.locate(home)
        homes.prepare(home)
    except (StoreError, OSError, RuntimeError):  # The home is unusable, as the process's own work will say.
        logging.getLogger("tenfour").addHandler(logging.NullHandler())
        return
    level = "warning"
    with suppress(Invalid, ImportError):  # Broken settings, or a broken installation, need a log the most.
        from tenfour.config.settings import Settings

        level = Settings(home)["log_level"]
    logs.start(home / NAME, process, level)
    logging.getLogger(__name__).info("Started")
