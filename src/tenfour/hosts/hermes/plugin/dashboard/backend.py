"""Starts the control room for the dashboard's tab and the Desktop panel, and says where it is.

Hermes serves this behind its own login. It loads the file by its path, so no relative import works.
"""

import json
import runpy
import subprocess
import threading
from pathlib import Path

from fastapi import APIRouter  # type: ignore[import-not-found]  # Hermes has it.

_client = runpy.run_path(str(Path(__file__).parent.with_name("stdio_client.py")))

router = APIRouter()


class RoomProcess:
    """One `tenfour web`, which ends with Hermes because its standard input does."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._reply: dict[str, object] = {}

    def find(self) -> dict[str, object]:
        """Start the room if needed, and return `{url}` or `{error: {message}}`."""
        with self._lock:
            if not self._process or self._process.poll() is not None:
                self._reply = self._start()
            return self._reply

    def _start(self) -> dict[str, object]:
        command = [*_client["command"](), "web", "--json", "--no-open", "--port", "0", "--embedded"]
        # The plugin marks Hermes's children as its agents' shells. This one is started by the user's click.
        variables = {
            name: value for name, value in _client["environment"]().items() if name != "TENFOUR_HOST"
        }
        try:
            self._process = subprocess.Popen(
                command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        except OSError:
            return {"error": {"message": _client["MISSING"]}}
        assert self._process.stdout
        line = self._process.stdout.readline()
        return (
            dict(json.loads(line))
            if line
            else {"error": {"message": "It did not start. Run `tenfour doctor`."}}
        )


router.add_api_route("/room", RoomProcess().find, methods=["POST"])
