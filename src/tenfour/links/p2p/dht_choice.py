"""Decides whether this machine uses the DHT.

The public DHT shows its address to strangers, so the user must have asked for it: in the settings, or by
installing the `dht` extra. That `libtorrent` can be imported says nothing, since other programs need it too.
"""

import json
import re
import sys
import tomllib
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from tenfour.config.settings import Settings

DhtChoice = Literal["off", "not_asked_for", "not_installed", "on"]


def of(settings: Settings) -> DhtChoice:
    if not settings["network.dht"]:
        return "off"
    is_wanted = settings.choices["network.dht"].source != "default" or "dht" in _installed_extras()
    if find_spec("libtorrent"):
        return "on" if is_wanted else "not_asked_for"
    return "not_installed" if is_wanted else "off"


def _installed_extras() -> list[str]:
    """Return the extras that pipx or `uv tool` was asked to install. pip keeps no record of them."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        package = json.loads(Path(sys.prefix, "pipx_metadata.json").read_bytes())["main_package"]
        if package["package"] == "tenfour" and (found := re.search(r"\[(.*)]", package["package_or_url"])):
            return [extra.strip().lower() for extra in found[1].split(",")]
    with suppress(OSError, ValueError, LookupError, TypeError):
        receipt = tomllib.loads(Path(sys.prefix, "uv-receipt.toml").read_text("utf-8"))
        own = (each for each in receipt["tool"]["requirements"] if each["name"] == "tenfour")
        return [extra for each in own for extra in each["extras"]]
    return []
