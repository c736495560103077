"""Connects Hermes Agent, through the plugin in this folder.

`plugin/` is copied into a Hermes profile, and runs inside Hermes. `desktop/` is the panel for Hermes Desktop,
and `startup/` is loaded only into a Hermes that runs as a worker.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from tenfour.config import home as homes
from tenfour.config import names
from tenfour.errors import Invalid, NotFound
from tenfour.guards.reads import ReadSpec
from tenfour.guards.tool_specs import ToolSpec
from tenfour.hosts import missing_parts
from tenfour.hosts.host_spec import Host, SetupScope
from tenfour.hosts.setup.install_items import NAME, InstallItem, ListEntry, PluginFolder


def _default_home() -> Path:
    suffix = os.environ.get("HERMES_DATA_DIR_SUFFIX", "")
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA", "").strip() or "~/AppData/Local", f"hermes{suffix}")
    return Path(f"~/.hermes{suffix}")


def _root() -> Path:
    home = Path(os.environ.get("HERMES_HOME", "").strip() or _default_home()).expanduser()
    return home.parent.parent if home.parent.name == "profiles" else home


def _profiles() -> dict[str, Path]:
    return {"default": _root()} | {path.name: path for path in sorted(_root().glob("profiles/*/"))}


def home_of(profile: str | None) -> Path:
    """Return the home of the named profile, or of the one that `hermes` would use."""
    if profile is None:
        given, sticky = Path(os.environ.get("HERMES_HOME", "")), _root() / "active_profile"
        if given.parent.name == "profiles":
            profile = given.name
        elif sticky.is_file():
            profile = sticky.read_text(encoding="utf-8-sig", errors="replace")
    profile = (profile or "").strip().lower() or "default"
    if profile not in _profiles():
        hint = names.suggestion(profile, _profiles()) or " See `hermes profile list`."
        raise NotFound(f"Hermes has no profile {profile!r:.40}.{hint}")
    return _profiles()[profile]


def _install_items(scope: SetupScope) -> Iterator[InstallItem]:
    if scope.project:
        raise Invalid(
            "Hermes has profiles, and no settings for one project. Use `tenfour setup hermes --profile`."
        )
    home = home_of(scope.profile)
    yield PluginFolder(home / "plugins" / NAME, Path(__file__).with_name("plugin"))
    yield ListEntry(home / "config.yaml", ["plugins", "disabled"], wanted=False)
    yield ListEntry(home / "config.yaml", ["plugins", "enabled"])
    # One panel serves every profile. Once it is there, it is kept up to date and removed with the default's.
    panel = _root() / "desktop-plugins" / NAME
    if scope.desktop or (home == _root() and panel.exists()):
        yield PluginFolder(panel, Path(__file__).with_name("desktop"))


def _problems(project: Path) -> Iterator[str]:
    """Say what the plugin could not find when it last ran, and what is lost without it."""
    missing = missing_parts.read(homes.locate(), "hermes")
    if not missing:
        return
    from tenfour.hosts.hermes.plugin import parts  # Hermes's start does not wait for this import.

    lines = [f"{part.name} was not found, so {part.loss}." for part in parts.ALL if part.name in missing]
    if parts.OFFERED in missing:
        lines.append(
            "The peer_* tools are hidden behind tool_search, so the model needs extra calls to reach them. "
            "To show them, set tools.tool_search.enabled to off in Hermes's config.yaml."
        )
    remedy = (
        "If Hermes's config.yaml has `plugins.isolation: host`, remove it. Otherwise upgrade Tenfour and "
        "run `tenfour setup hermes`. Then restart Hermes."
    )
    yield "\n        ".join(["the plugin does less in this Hermes.", *lines, remedy])


HOST = Host(
    "hermes",
    guarded_tools={
        "write_file": ToolSpec(path="path", content="content"),
        "patch": ToolSpec(path="path", patch="patch"),
        "terminal": ToolSpec(command="command", folder="workdir", detached="background"),
        # It types into a background process, which may be a shell. Later versions use the second name.
        "process": ToolSpec(command="data", always_detached=True),
        "process_manage": ToolSpec(command="data", always_detached=True),
        "execute_code": ToolSpec(runs_programs=True),
    },
    read_tools={"read_file": ReadSpec(path="path", default_limit=500)},
    question_tools=["clarify"],
    settings_folder=_root,
    install_items=_install_items,
    problems=_problems,
    profiles=_profiles,
    check_profile=home_of,
    has_project_settings=False,
    has_desktop_panel=True,
    advice=["Start `hermes`, and type /peers."],
)
