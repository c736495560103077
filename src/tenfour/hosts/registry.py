from importlib import import_module
from typing import TYPE_CHECKING

from tenfour.config import names
from tenfour.errors import Invalid
from tenfour.hosts.host_spec import Host

if TYPE_CHECKING:
    pass


NAMES = names.HOSTS


def load(name: str) -> Host:
    if name not in NAMES:
        raise Invalid(f"There is no host {name!r:.40}. Choose from {', '.join(NAMES)}.")
    host: Host = import_module(f"tenfour.hosts.{name}").HOST
    return host
