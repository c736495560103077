"""The description that each host's folder gives of its host.

`tenfour mcp` and the hook server load their host's description, and run for as long as the host does. So a
description imports what only setup and `doctor` need inside the functions that they call.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tenfour.guards.reads import ReadSpec
from tenfour.guards.tool_specs import ToolSpec

if TYPE_CHECKING:
    from tenfour.hosts.setup.install_items import InstallItem

RENAME_BY_TOOL = "Tell it to take another name if you like. `tenfour who` shows the others."


class SetupScope(NamedTuple):
    """Where to set a host up: for the user, for one project, or for one of the host's profiles."""

    project: Path | None = None
    profile: str | None = None
    desktop: bool = False
    """Whether to add the panel to its desktop app too."""


class Host(NamedTuple):
    """What the shared code needs to set up, check and guard one host."""

    name: str
    """Its name, which is also its command."""
    guarded_tools: Mapping[str, ToolSpec]
    """Its tools that change files or run commands."""
    read_tools: Mapping[str, ReadSpec] = {}
    """Its tools that show a file to the model."""
    question_tools: Sequence[str] = ()
    """Its tools that put a question to the user, and return the answer."""
    settings_folder: Callable[[], Path] = Path
    """Returns the folder in which it keeps the user's settings."""
    install_items: Callable[[SetupScope], Iterable["InstallItem"]] = lambda _: ()
    """Returns what `tenfour setup` must put in its settings."""
    advice: Sequence[str] = ()
    """What the user must do after setup. Tenfour approves nothing for them."""
    problems: Callable[[Path], Iterable[str]] = lambda _: ()
    """Returns whatever else keeps it from working in a project, each with its remedy, for `doctor`."""
    profiles: Callable[[], Iterable[str | None]] = lambda: [None]
    """Returns the names of its profiles, or just None if it has no such thing."""
    check_profile: Callable[[str], object] = lambda _: None
    """Raises if it has no profile of that name."""
    has_project_settings: bool = True
    has_desktop_panel: bool = False
    has_hook_commands: bool = False
    """Whether it runs the relay and `tenfour mcp`. Otherwise its plugin runs `tenfour serve --stdio`."""
    is_parent: Callable[[int], bool] = lambda _: True
    """Says whether the process id that ran our hook or server is this host, or only reads its settings."""
    starts_others_servers: bool = False
    """Whether it may start the MCP server that setup wrote for another host, in place of its own."""
    rename_hint: str = "/peer-name changes that, and /peers shows the others."
    """What the user is told after a new session's name."""

    @property
    def watched_tools(self) -> dict[str, ToolSpec | ReadSpec]:
        """Its tools whose start and end Tenfour must hear of."""
        return {**self.guarded_tools, **self.read_tools}

    @property
    def is_installed(self) -> bool:
        import shutil

        return self.settings_folder().is_dir() or bool(shutil.which(self.name))
