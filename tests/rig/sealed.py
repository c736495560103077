"""The environment that every process started by a test runs in."""

import os
import sys
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
TENFOUR = Path(sys.executable).with_name("tenfour")
PATH = os.pathsep.join([str(TENFOUR.parent), "/usr/bin", "/bin"])
LOGIN = "owner"


def sealed_environment(home, **extra):
    """A fresh HOME and nothing else of the caller's: Tenfour edits the settings of hosts that it finds.

    An extra variable that is None is left unset.
    """
    home.mkdir(parents=True, exist_ok=True)
    variables = {
        "HOME": str(home),
        "PATH": PATH,
        "LANG": "C.UTF-8",
        "TZ": "UTC",
        "LOGNAME": LOGIN,
        "GIT_CONFIG_NOSYSTEM": "1",
        "TENFOUR_NETWORK_RELAYS": "[]",  # The default is the public ones.
        "TENFOUR_NETWORK_LAN": "false",
        **extra,
    }
    return {name: value for name, value in variables.items() if value is not None}
