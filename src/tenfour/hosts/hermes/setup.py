"""Installs the plugin in a Hermes home, and takes it out again."""

import io
import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.util import load_yaml_guess_indent

from tenfour.core import names
from tenfour.errors import Invalid, NotFound, TenfourError

NAME = "tenfour"
SOURCE = Path(__file__).with_name("plugin")
COMMAND_FILE = "command.json"
# -E and -P, so that neither Hermes's PYTHONPATH nor a file in the agent's folder is imported.
COMMAND = [sys.executable, "-E", "-P", "-m", "tenfour"]


@dataclass(frozen=True)
class Outcome:
    host: str
    home: str
    changed: bool
    summary: str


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


class Config:
    """Hermes's config.yaml, edited so that its comments, quotes and indentation stay."""

    def __init__(self, home: Path) -> None:
        self._path = (home / "config.yaml").resolve()  # Writing to the target keeps a symlink one.
        self._yaml = YAML()
        self._yaml.preserve_quotes, self._yaml.width = True, 1 << 20
        try:
            self._bytes = self._path.read_bytes() if self._path.exists() else b""
            text = self._bytes.decode("utf-8-sig").replace("\r\n", "\n")
            _, indent, offset = load_yaml_guess_indent(text)
            self._data: Any = self._yaml.load(text)
        except (ValueError, YAMLError, RecursionError) as error:
            raise self._unreadable(" ".join(str(error).split())) from None
        self._yaml.indent(mapping=2, sequence=indent or 2, offset=offset or 0)
        self._comments = text if self._data is None else ""
        self._data = {} if self._data is None else self._data
        plugins = (self._data.get("plugins") or {}) if isinstance(self._data, dict) else None
        if not isinstance(plugins, dict) or not all(
            isinstance(plugins.get(k) or [], list) for k in ("enabled", "disabled")
        ):
            raise self._unreadable("`plugins.enabled` should be a list")
        self._plugins: Any = plugins

    def _unreadable(self, cause: str) -> Invalid:
        return Invalid(
            f"{self._path} was left alone, since it cannot be read ({cause}). Correct it and try again."
        )

    def _lists(self, key: str) -> bool:
        return NAME in (self._plugins.get(key) or [])

    @property
    def enabled(self) -> bool:
        return self._lists("enabled") and not self._lists("disabled")

    def set_enabled(self, enabled: bool) -> bool:
        """Returns whether that changed anything."""
        wanted = {"enabled": enabled, "disabled": False}
        changes = [key for key, listed in wanted.items() if self._lists(key) != listed]
        for key in changes:
            listing = self._plugins[key] = self._plugins.get(key) or []
            listing.append(NAME) if wanted[key] else listing.remove(NAME)
            if not listing:
                del self._plugins[key]
        if changes:
            self._data["plugins"] = self._plugins
            if not self._plugins:
                del self._data["plugins"]
            self._save()
        return bool(changes)

    def _save(self) -> None:
        text = io.StringIO()
        text.write(self._comments and self._comments.rstrip("\n") + "\n")
        if self._data:
            self._yaml.dump(self._data, text)
        draft = self._path.with_name(f".{self._path.name}.{NAME}")
        draft.touch(0o600)  # It may hold keys.
        draft.write_text(
            text.getvalue(), encoding="utf-8", newline="\r\n" if b"\r\n" in self._bytes else "\n"
        )
        if self._path.exists():
            shutil.copymode(self._path, draft)
        draft.replace(self._path)


def _files(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.glob("*") if path.is_file()}


def plugin_folder(home: Path) -> Path:
    return home / "plugins" / NAME


def is_current(home: Path) -> bool:
    return _files(SOURCE).items() <= _files(plugin_folder(home)).items()


def finds_command(home: Path) -> bool:
    recorded = _files(plugin_folder(home)).get(COMMAND_FILE)
    return recorded == json.dumps(COMMAND).encode() or (recorded is None and bool(shutil.which(NAME)))


@contextmanager
def _explaining(home: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TenfourError(f"Cannot change {home}: {error}. Make it writable and try again.") from None


def install(home: Path) -> Outcome:
    with _explaining(home):
        config, folder = Config(home), plugin_folder(home)
        files = _files(SOURCE) | {COMMAND_FILE: json.dumps(COMMAND).encode()}
        if stale := _files(folder) != files:
            _delete(folder)
            folder.mkdir(parents=True)
            for name, content in files.items():
                (folder / name).write_bytes(content)
        changed = config.set_enabled(True) or stale
    news = "is installed and enabled" if changed else "was already installed"
    return Outcome(
        "hermes", str(home), changed, f"The plugin {news} in {home}. Start `hermes`, and type /peers."
    )


def remove(home: Path) -> Outcome:
    with _explaining(home):
        changed = Config(home).set_enabled(False) | _delete(plugin_folder(home))
    news = "is removed from" if changed else "was not installed in"
    return Outcome("hermes", str(home), changed, f"The plugin {news} {home}. Your mail is kept.")


def _delete(folder: Path) -> bool:
    existed = os.path.lexists(folder)
    if folder.is_symlink():
        folder.unlink()
    elif existed:
        shutil.rmtree(folder)
    return existed
