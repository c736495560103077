"""Hermes Agent, through the plugin in this folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from tenfour.core import names
from tenfour.errors import Invalid, NotFound
from tenfour.guards.shapes import Shape
from tenfour.hosts.host import Host, Scope
from tenfour.hosts.setup.pieces import NAME, Folder, Listed, Piece


def _root() -> Path:
    home = Path(os.environ.get("HERMES_HOME") or "~/.hermes").expanduser()
    return home.parent.parent if home.parent.name == "profiles" else home


def _profiles() -> dict[str, Path]:
    return {"default": _root()} | {path.name: path for path in sorted(_root().glob("profiles/*/"))}


def home_of(profile: str | None) -> Path:
    """Of the named profile, or of the one that `hermes` would use."""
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


def _pieces(scope: Scope) -> Iterator[Piece]:
    if scope.project:
        raise Invalid(
            "Hermes has profiles, and no settings for one project. Use `tenfour setup hermes --profile`."
        )
    home = home_of(scope.profile)
    yield Folder(home / "plugins" / NAME, Path(__file__).with_name("plugin"))
    yield Listed(home / "config.yaml", ["plugins", "disabled"], wanted=False)
    yield Listed(home / "config.yaml", ["plugins", "enabled"])
    # One panel serves every profile. Once it is there, it is kept up to date and removed with the default's.
    panel = _root() / "desktop-plugins" / NAME
    if scope.desktop or (home == _root() and panel.exists()):
        yield Folder(panel, Path(__file__).with_name("desktop"))


HOST = Host(
    "hermes",
    shapes={
        "write_file": Shape(path="path"),
        "patch": Shape(path="path", patch="patch"),
        "terminal": Shape(command="command", folder="workdir", detached="background"),
        "execute_code": Shape(runs_programs=True),
    },
    folder=_root,
    pieces=_pieces,
    profiles=_profiles,
    advice=["Start `hermes`, and type /peers."],
)
