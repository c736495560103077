"""Installs the plugin in a Hermes home, and takes it out again."""

import json
import os
import shutil
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from tenfour.core import names
from tenfour.errors import NotFound
from tenfour.hosts.documents import Document
from tenfour.hosts.files import COMMAND, Outcome, editing

NAME = "tenfour"
SOURCE = Path(__file__).with_name("plugin")
COMMAND_FILE = "command.json"


def _root() -> Path:
    home = Path(os.environ.get("HERMES_HOME") or "~/.hermes").expanduser()
    return home.parent.parent if home.parent.name == "profiles" else home


def profiles() -> dict[str, Path]:
    found = {"default": _root()} | {path.name: path for path in sorted(_root().glob("profiles/*"))}
    return {name: path for name, path in found.items() if path.is_dir()}


def locate(profile: str | None) -> Path:
    """The home of the named profile, or of the one that `hermes` would use."""
    if profile is None:
        given, sticky = Path(os.environ.get("HERMES_HOME", "")), _root() / "active_profile"
        if given.parent.name == "profiles":
            profile = given.name
        elif sticky.is_file():
            profile = sticky.read_text(encoding="utf-8-sig", errors="replace")
    profile = (profile or "").strip().lower() or "default"
    if profile in profiles():
        return profiles()[profile]
    if profile == "default":
        raise NotFound(f"Hermes has no home at {_root()}. Run `hermes` once first, or set HERMES_HOME.")
    hint = names.suggestion(profile, profiles()) or " See `hermes profile list`."
    raise NotFound(f"Hermes has no profile {profile!r:.40}.{hint}")


def _config(home: Path) -> AbstractContextManager[Document]:
    return editing(home / "config.yaml", partial(Document, is_json=False))


def _listed(config: Document, key: str) -> bool:
    return NAME in config.get(["plugins", key], list)


def _unlist(config: Document, key: str) -> None:
    while _listed(config, key):
        config.remove(["plugins", key, config.get(["plugins", key], list).index(NAME)])


def is_enabled(home: Path) -> bool:
    with _config(home) as config:
        return _listed(config, "enabled") and not _listed(config, "disabled")


def _files(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.glob("*") if path.is_file()}


def plugin_folder(home: Path) -> Path:
    return home / "plugins" / NAME


def is_current(home: Path) -> bool:
    return _files(SOURCE).items() <= _files(plugin_folder(home)).items()


def finds_command(home: Path) -> bool:
    recorded = _files(plugin_folder(home)).get(COMMAND_FILE)
    return recorded == json.dumps(COMMAND).encode() or (recorded is None and bool(shutil.which(NAME)))


def install(home: Path) -> Outcome:
    was_enabled, folder = is_enabled(home), plugin_folder(home)
    files = _files(SOURCE) | {COMMAND_FILE: json.dumps(COMMAND).encode()}
    with _config(home) as config:
        _unlist(config, "disabled")
        if not _listed(config, "enabled"):
            config.append(["plugins", "enabled"], NAME)
    if stale := _files(folder) != files:
        _delete(folder)
        folder.mkdir(parents=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
    changed = stale or not was_enabled
    news = "is installed and enabled" if changed else "was already installed"
    return Outcome(
        "hermes", str(home), changed, f"The plugin {news} in {home}. Start `hermes`, and type /peers."
    )


def remove(home: Path) -> Outcome:
    with _config(home) as config:
        was_listed = _listed(config, "enabled")
        _unlist(config, "enabled")
        _unlist(config, "disabled")
    changed = _delete(plugin_folder(home)) or was_listed
    news = "is removed from" if changed else "was not installed in"
    return Outcome("hermes", str(home), changed, f"The plugin {news} {home}. Your mail is kept.")


def _delete(folder: Path) -> bool:
    existed = os.path.lexists(folder)
    if folder.is_symlink():
        folder.unlink()
    elif existed:
        shutil.rmtree(folder)
    return existed
