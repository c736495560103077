"""For the dashboard's tab and the Desktop panel: starts the control room, and says where it is.

Hermes serves this behind its own login. It loads the file by its path, so no relative import works.
"""

import json
import runpy
import subprocess
import threading
from pathlib import Path

from fastapi import APIRouter  # type: ignore[import-not-found]  # Hermes has it.

_child = runpy.run_path(str(Path(__file__).parent.with_name("child.py")))

router = APIRouter()


class Room:
    """One `tenfour web`, which ends with Hermes because its standard input does."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._said: dict[str, object] = {}

    def find(self) -> dict[str, object]:
        """`{url}`, or `{error: {message}}`."""
        with self._lock:
            if not self._process or self._process.poll() is not None:
                self._said = self._start()
            return self._said

    def _start(self) -> dict[str, object]:
        command = [*_child["command"](), "web", "--json", "--no-open", "--port", "0", "--embedded"]
        # The plugin marks Hermes's children as its agents' shells. This one is started by the person's click.
        variables = {name: value for name, value in _child["environment"]().items() if name != "TENFOUR_HOST"}
        try:
            self._process = subprocess.Popen(
                command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        except OSError:
            return {"error": {"message": _child["MISSING"]}}
        assert self._process.stdout
        line = self._process.stdout.readline()
        return (
            dict(json.loads(line))
            if line
            else {"error": {"message": "It did not start. Run `tenfour doctor`."}}
        )


router.add_api_route("/room", Room().find, methods=["POST"])
