"""The environment that every process started by a test runs in."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
IS_WINDOWS = sys.platform == "win32"
IS_WINE = IS_WINDOWS and "WINELOADER" in os.environ
TENFOUR = Path(sysconfig.get_path("scripts"), "tenfour" + ".exe" * IS_WINDOWS)
LOGIN = "owner"
HERMES_HOME = "hermes-home"  # A later Hermes refuses to use ~/.hermes in a process that pytest started.

if IS_WINDOWS:
    _SYSTEM = {name: os.environ[name] for name in ("SYSTEMROOT", "COMSPEC", "PATHEXT", "TEMP")}
    _SYSTEM |= {name: value for name, value in os.environ.items() if name.startswith("WINE")}  # Its own.
    _PROGRAMS = [
        os.path.dirname(shutil.which(name) or _SYSTEM["COMSPEC"])
        for name in ("git", "sh", "powershell", "cmd")
    ]
else:
    _SYSTEM, _PROGRAMS = {}, ["/usr/bin", "/bin"]
PATH = os.pathsep.join([str(TENFOUR.parent), *_PROGRAMS])


def sealed_environment(home, **extra):
    """A fresh HOME and nothing else of the caller's: Tenfour edits the settings of hosts that it finds.

    An extra variable that is None is left unset.
    """
    home.mkdir(parents=True, exist_ok=True)
    variables = {
        "HOME": str(home),
        **(_SYSTEM and {**_SYSTEM, "USERPROFILE": str(home)}),
        "PATH": PATH,
        "LANG": "C.UTF-8",
        "TZ": "UTC",
        "LOGNAME": LOGIN,
        "GIT_CONFIG_NOSYSTEM": "1",
        "TENFOUR_NETWORK_RELAYS": "[]",  # The default is the public ones.
        "TENFOUR_NETWORK_LAN": "false",
        "TENFOUR_NETWORK_DHT": "[]",
        "TENFOUR_NOTIFY_DESKTOP": "false",
        "HERMES_HOME": str(home / HERMES_HOME) if (home / HERMES_HOME).is_dir() else None,
        **extra,
    }
    return {name: value for name, value in variables.items() if value is not None}
