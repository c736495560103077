"""What a host's module states about it. The rules are elsewhere."""

import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tenfour.core import names
from tenfour.errors import Invalid
from tenfour.guards.shapes import Shape
from tenfour.hosts.setup.pieces import Piece

if TYPE_CHECKING:
    import psutil

    from tenfour.hosts.hooked import Hooked

NAMES = names.HOSTS
BY_TOOL = "Tell it to take another name if you like. `tenfour who` shows the others."


class Scope(NamedTuple):
    """Where to set a host up: for the user, for one project, or for one of the host's profiles."""

    project: Path | None = None
    profile: str | None = None
    desktop: bool = False
    """Also in its desktop app."""


@dataclass(frozen=True)
class Host:
    name: str
    """Also its command."""
    shapes: Mapping[str, Shape]
    """Its tools that change files or run commands."""
    folder: Callable[[], Path] = Path
    """Where it keeps the user's settings."""
    pieces: Callable[[Scope], Iterable[Piece]] = lambda _: ()
    advice: Sequence[str] = ()
    """What the person must do after set-up. Tenfour approves nothing for them."""
    faults: Callable[[Path], Iterable[str]] = lambda _: ()
    """What else keeps its wiring from working in a folder, with the remedy."""
    profiles: Callable[[], Iterable[str | None]] = lambda: [None]
    hooked: Callable[[], type["Hooked"]] | None = None
    """For a host whose hooks are commands: what answers them."""
    is_parent: Callable[["psutil.Process"], bool] = lambda _: True
    """Whether the process that ran our hook or server is this host, and not one that reads its settings."""
    naming: str = "/peer-name changes that, and /peers shows the others."

    @property
    def is_installed(self) -> bool:
        return self.folder().is_dir() or bool(shutil.which(self.name))


def load(name: str) -> Host:
    if name not in NAMES:
        raise Invalid(f"There is no host {name!r:.40}. Choose from {', '.join(NAMES)}.")
    host: Host = import_module(f"tenfour.hosts.{name}").HOST
    return host
