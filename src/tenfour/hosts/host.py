"""What a host's module states about it. The rules are elsewhere."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module

from tenfour.errors import Invalid
from tenfour.guards.shapes import Shape

NAMES = ("hermes",)


@dataclass(frozen=True)
class Host:
    name: str
    shapes: Mapping[str, Shape]
    """Its tools that change files or run commands."""
    naming: str = "/peer-name changes that, and /peers shows the others."


def load(name: str) -> Host:
    if name not in NAMES:
        raise Invalid(f"There is no host {name!r:.40}. Choose from {', '.join(NAMES)}.")
    host: Host = import_module(f"tenfour.hosts.{name}").HOST
    return host
