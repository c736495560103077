"""What a host's module states about it. The rules are elsewhere."""

import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tenfour.guards.tool_specs import ToolSpec
from tenfour.hosts.setup.install_items import InstallItem

if TYPE_CHECKING:
    import psutil

    from tenfour.hosts.hook_handler import HookHandler

RENAME_BY_TOOL = "Tell it to take another name if you like. `tenfour who` shows the others."


class SetupScope(NamedTuple):
    """Where to set a host up: for the user, for one project, or for one of the host's profiles."""

    project: Path | None = None
    profile: str | None = None
    desktop: bool = False
    """Also in its desktop app."""


@dataclass(frozen=True)
class Host:
    name: str
    """Also its command."""
    shapes: Mapping[str, ToolSpec]
    """Its tools that change files or run commands."""
    folder: Callable[[], Path] = Path
    """Where it keeps the user's settings."""
    pieces: Callable[[SetupScope], Iterable[InstallItem]] = lambda _: ()
    advice: Sequence[str] = ()
    """What the person must do after set-up. Tenfour approves nothing for them."""
    faults: Callable[[Path], Iterable[str]] = lambda _: ()
    """What else keeps its wiring from working in a folder, with the remedy."""
    profiles: Callable[[], Iterable[str | None]] = lambda: [None]
    hooked: Callable[[], type["HookHandler"]] | None = None
    """For a host whose hooks are commands: what answers them."""
    is_parent: Callable[["psutil.Process"], bool] = lambda _: True
    """Whether the process that ran our hook or server is this host, and not one that reads its settings."""
    naming: str = "/peer-name changes that, and /peers shows the others."

    @property
    def is_installed(self) -> bool:
        return self.folder().is_dir() or bool(shutil.which(self.name))
