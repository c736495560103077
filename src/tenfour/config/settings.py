"""Declares every setting and loads its value.

A variable wins over the project's file, that over the home's file, and that over the default.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tenfour.config import home as homes
from tenfour.config import names
from tenfour.config import setting_parsers as parse
from tenfour.errors import Invalid
from tenfour.structs import Struct
from tenfour.system import filesystem

FILE = "config.toml"
FILE_BYTES = 1 << 20


class Setting(NamedTuple):
    default: Any
    parse: Callable[[Any], Any]
    help: str
    in_project: bool = False
    """A project's file may set it. That file arrives with any clone, so it is trusted with little."""
    expands_on_use: bool = False
    """Each ${VAR} in it is filled in only when the setting is used, and may come from the keyring."""


SETTINGS = {
    "wake.limit": Setting(
        15, parse.count, "Times that one agent may wake another within the window.", in_project=True
    ),
    "wake.window": Setting("30m", parse.duration, "How far back those wakes are counted.", in_project=True),
    "wake.settle": Setting(
        "0.5s", parse.duration, "Quiet to wait for, so that a burst is one turn.", in_project=True
    ),
    "work.stuck_after": Setting("15m", parse.duration, "Silence after which an agent with work is stuck."),
    "retention.days": Setting(30, parse.count, "How long finished mail, runs and the feed are kept."),
    "retention.megabytes": Setting(512, parse.count, "Past this size, the oldest finished mail goes sooner."),
    "home.agent": Setting("", parse.agent, "The agent, such as a chat, that passes notices on to you."),
    "pairing.allowlist": Setting([], parse.keys, "Keys of machines that need no code to join your channels."),
    "crew.workers": Setting(
        {}, parse.workers, "What a goal can launch, and with what arguments: a table for each."
    ),
    "crew.check_env": Setting(
        [], parse.words, "Variables that checks get, besides the plainest. * is a wildcard."
    ),
    "crew.check_timeout": Setting(
        "30m", parse.duration, "The longest that one check may take.", in_project=True
    ),
    "crew.depth": Setting(2, parse.count, "How deep workers may launch workers. With 1, they may not."),
    "crew.tool_launches": Setting(30, parse.count, "Launches an hour, in all the runs that tools start."),
    "network.relays": Setting(
        [parse.PUBLIC_RELAYS], parse.relay_list, "Where linked machines meet. Empty means none."
    ),
    "network.lan": Setting(True, parse.boolean, "Whether linked machines also look for each other by mDNS."),
    "llm.providers": Setting({}, parse.providers, "Model servers: a table for each.", expands_on_use=True),
    "github.url": Setting(
        "https://api.github.com", parse.text, "The address of GitHub's API.", expands_on_use=True
    ),
    "github.token": Setting(
        "${GITHUB_TOKEN}", parse.secret, "Sent to GitHub, if it is set.", expands_on_use=True
    ),
    "search.url": Setting("", parse.text, "The SearXNG server for `web.search`.", expands_on_use=True),
    "remote.workers": Setting(
        [], parse.urls, "URLs of servers and brokers that may do steps.", expands_on_use=True
    ),
    "remote.token": Setting(
        "${TENFOUR_TOKEN}", parse.secret, "Shown to them, and to any server.", expands_on_use=True
    ),
    "remote.patience": Setting("15s", parse.timeout, "Silence after which a worker counts as dead."),
    "nats.credentials": Setting("", parse.text, "A .creds file, with which to log in to NATS."),
    "nats.ca": Setting(
        "", parse.text, "A PEM file of the authorities to trust for NATS. It makes TLS a must."
    ),
    "nats.cert": Setting("", parse.text, "A PEM file with the certificate to show to NATS."),
    "nats.key": Setting("", parse.text, "A PEM file with that certificate's private key."),
    "trace.endpoint": Setting(
        "", parse.text, "Where to send traces of runs, by OTLP over HTTP.", expands_on_use=True
    ),
    "log_level": Setting("warning", parse.log_level, "Detail in the log: error, warning, info or debug."),
}


class SettingValue(Struct):
    key: str
    value: Any
    source: str


class Settings:
    """The value of each setting, with where it came from. Without a home, these are the defaults."""

    def __init__(
        self, home: Path | None = None, folder: Path | None = None, variables: Mapping[str, str] = os.environ
    ) -> None:
        self._home = home
        self.choices: dict[str, SettingValue] = {}
        for key, value, source in _layers(home, folder, variables):
            try:
                self.choices[key] = SettingValue(key, SETTINGS[key].parse(value), source)
            except Invalid as error:
                raise Invalid(f"{source}: {key}: {error}") from None

    def __getitem__(self, key: str) -> Any:
        return self.choices[key].value

    def reloaded(self) -> "Settings":
        """Read the home's settings again. A process may run for months, and must not prune by old ones."""
        return Settings(self._home)

    @property
    def retention(self) -> float:
        """How long finished work is kept, in seconds."""
        return float(self["retention.days"] * 86_400)


def variable(key: str) -> str:
    return "TENFOUR_" + key.upper().replace(".", "_")


def required_variables(home: Path) -> list[str]:
    """Return the variables without which the home's settings cannot be loaded."""
    values = [value for key, value in _read(home / FILE).items() if not SETTINGS[key].expands_on_use]
    return parse.REFERENCE.findall(str([value for value in values if not isinstance(value, dict)]))


def _layers(
    home: Path | None, folder: Path | None, variables: Mapping[str, str]
) -> Iterator[tuple[str, Any, str]]:
    """Yield (key, value, source) for each place that sets a key. Later ones override earlier ones."""
    for key, setting in SETTINGS.items():
        yield key, setting.default, "default"
    if home is None:
        return
    for key, value in _read(home / FILE).items():
        yield (
            key,
            value if SETTINGS[key].expands_on_use else _expand_variables(value, home / FILE, variables),
            str(home / FILE),
        )
    if project := _project_file(home, folder or home):
        for key, value in _read(project).items():
            if not SETTINGS[key].in_project:
                raise Invalid(f"{project}: a project's file may not set {key}. Move it to {home / FILE}.")
            yield key, value, str(project)
    for key, setting in SETTINGS.items():
        value = variables.get(variable(key))
        if value or (value == "" and isinstance(setting.default, list)):  # An empty list is a choice.
            yield key, value, variable(key)


def _expand_variables(value: Any, file: Path, variables: Mapping[str, str]) -> Any:
    if isinstance(value, list):
        return [_expand_variables(each, file, variables) for each in value]
    if not isinstance(value, str):
        return value
    try:
        return parse.REFERENCE.sub(lambda found: variables[found[1]], value)
    except KeyError as error:
        raise Invalid(
            f"{file} uses the variable {error}, which is not set. Set it, or write a value."
        ) from None


def _project_file(home: Path, folder: Path) -> Path | None:
    for parent in (folder, *folder.parents):
        file = parent / ".tenfour" / FILE
        if os.path.isfile(file):
            is_home = os.path.realpath(file.parent) in map(
                os.path.realpath, (home, homes.locate(homes.DEFAULT))
            )
            return None if is_home else file
    return None


def _read(file: Path) -> dict[str, Any]:
    if not os.path.isfile(file):
        filesystem.real_path(file)  # A loop of symlinks must not pass for a missing file.
        return {}
    import tomllib

    try:
        tables = tomllib.loads(filesystem.read_text(file, FILE_BYTES))
    except (ValueError, RecursionError) as error:
        raise Invalid(f"{file} cannot be read as TOML: {error}. Correct it, or remove it.") from None
    found: dict[str, Any] = {}
    for section, table in tables.items():
        for name, value in table.items() if isinstance(table, dict) else [("", table)]:
            key = f"{section}.{name}".rstrip(".").lower()
            if key not in SETTINGS:
                hint = names.suggestion(key, SETTINGS) or f" The settings are {', '.join(SETTINGS)}."
                raise Invalid(f"{file}: {key!r:.80} is not a setting.{hint}")
            if key in found:
                raise Invalid(f"{file}: {key} is set twice, in different letter case. Remove one.")
            found[key] = value
    return found
