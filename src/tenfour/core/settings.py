"""Settings: the environment, then the project's file, then the home's, then the defaults."""

import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tenfour.core import files, limits, machines, names
from tenfour.core.structs import Struct
from tenfour.errors import Invalid
from tenfour.store import home as homes

FILE = "config.toml"
FILE_BYTES = 1 << 20
REFERENCE = re.compile(rf"\$\{{({names.VARIABLE})\}}")
PUBLIC_RELAYS = "public"
"""In a list of relays, it stands for those that iroh's makers run."""
_RELAY = re.compile(r"(https?)://([a-z0-9.-]+|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?/?")

_PROVIDERS = {
    "openai": {"api_key": "${OPENAI_API_KEY}"},
    "anthropic": {"api": "anthropic", "api_key": "${ANTHROPIC_API_KEY}"},
    "local": {"base_url": "http://127.0.0.1:11434/v1"},
}


def _count(value: Any) -> int:
    if not str(value).strip().isdecimal() or not 1 <= float(str(value)) <= 1e9:
        raise Invalid(f"{value!r:.40} is not a whole number from 1 to a billion.")
    return int(value)


def _duration(value: Any) -> float:
    return limits.seconds(str(value))


def _words(value: Any) -> list[str]:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    if not isinstance(value, list) or not all(isinstance(word, str) for word in value):
        raise Invalid('Write a list of strings, such as ["one", "two"].')
    return value


def _keys(value: Any) -> list[str]:
    keys = [word.strip().lower() for word in _words(value)]
    if not all(map(machines.KEY.fullmatch, keys)):
        raise Invalid(
            "Write each machine's whole key: the 64 digits that `tenfour pairing list` shows there."
        )
    return keys


def _urls(value: Any) -> list[str]:
    """Commas part the servers of one cluster."""
    return value.split() if isinstance(value, str) else _words(value)


def _patience(value: Any) -> float:
    if (seconds := _duration(value)) < 1:
        raise Invalid("Give a second or more.")
    return seconds


def _relay(typed: str) -> str:
    """In one spelling, since machines derive the key that they meet under from it."""
    found = _RELAY.fullmatch(typed.strip().lower())
    if not found or int(found[3] or 0) >> 16:
        raise Invalid(f"{typed!r:.80} is not a relay's address. Write one such as https://relay.example.com.")
    usual = {"http": 80, "https": 443}[found[1]]
    port = int(found[3] or usual)
    return f"{found[1]}://{found[2]}{f':{port}' * (port != usual)}/"


def relay_list(value: Any) -> list[str]:
    if isinstance(value, str) and value.lstrip().startswith("["):  # A variable, written as the file would be.
        value = value.strip()[1:].removesuffix("]").replace('"', "")
    words = _words(value)
    return [PUBLIC_RELAYS if word.lower() == PUBLIC_RELAYS else _relay(word) for word in words]


def _switch(value: Any) -> bool:
    if (word := str(value).strip().lower()) not in ("true", "false", "1", "0"):
        raise Invalid(f"{value!r:.40} is neither true nor false.")
    return word in ("true", "1")


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise Invalid("Write it as text, in quotes.")
    return value.strip()


def _agent(value: Any) -> str:
    return (text := _text(value)) and names.checked(text, "@")


def _secret(value: Any) -> str:
    if (text := _text(value)) and not REFERENCE.fullmatch(text):
        raise Invalid('Do not write a secret here. Write "${NAME}", and run `tenfour secrets set NAME`.')
    return text


def _tables(value: Any, what: str, example: str) -> dict[str, dict[str, Any]]:
    try:
        tables = json.loads(value) if isinstance(value, str) else value
        return {name.lower(): {k.lower(): v for k, v in table.items()} for name, table in tables.items()}
    except (ValueError, AttributeError):
        raise Invalid(f"Give each {what} a table of its own, such as [{example}].") from None


def _providers(value: Any) -> dict[str, dict[str, str]]:
    given = _tables(value, "provider", "llm.providers.local")
    found = dict(_PROVIDERS)
    for name, table in given.items():
        if table.keys() - {"api", "base_url", "model", "api_key"}:
            raise Invalid(f"{name} has an unknown key. A provider takes api, base_url, model and api_key.")
        if table.get("api", "openai") not in ("openai", "anthropic"):
            raise Invalid(f"{name} has an unknown api. Choose from openai and anthropic.")
        parsed = {key: (_secret if key == "api_key" else _text)(each) for key, each in table.items()}
        found[name] = found.get(name, {}) | parsed
    return found


def _workers(value: Any) -> dict[str, dict[str, Any]]:
    found = _tables(value, "worker", "crew.workers.claude")
    for name, table in found.items():
        if names.checked(name, "") != name or table.keys() - {"host", "command", "args"}:
            raise Invalid(f"{name} has an unknown key. A worker takes host, command and args.")
        if not all(isinstance(table.get(key, []), list) for key in ("command", "args")):
            raise Invalid(f'Give the command and args of {name} as lists, such as ["--model", "small"].')
        table.update({key: _words(table[key]) for key in table.keys() - {"host"}})
        if "host" in table:
            table["host"] = _text(table["host"]).lower()
        if table.get("host", name) not in names.HOSTS and ("host" in table or "command" not in table):
            raise Invalid(f"Give {name} a command, or a host from {', '.join(names.HOSTS)}.")
        if table.get("command") == []:
            raise Invalid(f"The command of {name} is empty. Name a program.")
    return found


class Setting(NamedTuple):
    default: Any
    parse: Callable[[Any], Any]
    help: str
    in_project: bool = False  # A project's file arrives with any clone, so it is trusted with little.
    is_late: bool = False  # Each ${VAR} in it is filled in only when it is used, and may be in the keyring.


SETTINGS = {
    "wake.limit": Setting(15, _count, "Times that one agent may wake another within the window.", True),
    "wake.window": Setting("30m", _duration, "How far back those wakes are counted.", True),
    "wake.settle": Setting("0.5s", _duration, "Quiet to wait for, so that a burst is one turn.", True),
    "work.stuck_after": Setting("15m", _duration, "Silence after which an agent with work is stuck.", True),
    "retention.days": Setting(30, _count, "How long finished mail, runs and the feed are kept."),
    "retention.megabytes": Setting(512, _count, "Past this size, the oldest finished mail goes sooner."),
    "home.agent": Setting("", _agent, "The agent, such as a chat, that passes notices on to you."),
    "pairing.allowlist": Setting([], _keys, "Keys of machines that need no code to join your channels."),
    "crew.workers": Setting(
        {}, _workers, "What a goal can launch, and with what arguments: a table for each."
    ),
    "crew.check_env": Setting(
        [], _words, "Variables that checks get, besides the plainest. * is a wildcard."
    ),
    "crew.check_timeout": Setting("30m", _duration, "The longest that one check may take.", True),
    "crew.depth": Setting(2, _count, "How deep workers may launch workers. With 1, they may not."),
    "crew.tool_launches": Setting(30, _count, "Launches an hour, in all the runs that tools start."),
    "network.relays": Setting([PUBLIC_RELAYS], relay_list, "Where linked machines meet. Empty means none."),
    "network.lan": Setting(True, _switch, "Whether linked machines also look for each other by mDNS."),
    "llm.providers": Setting({}, _providers, "Model servers: a table for each.", is_late=True),
    "github.url": Setting("https://api.github.com", _text, "The address of GitHub's API.", is_late=True),
    "github.token": Setting("${GITHUB_TOKEN}", _secret, "Sent to GitHub, if it is set.", is_late=True),
    "search.url": Setting("", _text, "The SearXNG server for `web.search`.", is_late=True),
    "remote.workers": Setting([], _urls, "URLs of servers and brokers that may do steps.", is_late=True),
    "remote.token": Setting("${TENFOUR_TOKEN}", _secret, "Shown to them, and to any server.", is_late=True),
    "remote.patience": Setting("15s", _patience, "Silence after which a worker counts as dead."),
    "nats.credentials": Setting("", _text, "A .creds file, with which to log in to NATS."),
    "nats.ca": Setting("", _text, "A PEM file of the authorities to trust for NATS. It makes TLS a must."),
    "nats.cert": Setting("", _text, "A PEM file with the certificate to show to NATS."),
    "nats.key": Setting("", _text, "A PEM file with that certificate's private key."),
    "trace.endpoint": Setting("", _text, "Where to send traces of runs, by OTLP over HTTP.", is_late=True),
}


class Choice(Struct):
    key: str
    value: Any
    source: str


class Settings:
    def __init__(self, home: Path | None = None, folder: Path | None = None) -> None:
        self._home = home
        self.choices: dict[str, Choice] = {}
        for key, value, source in _layers(home, folder):
            try:
                self.choices[key] = Choice(key, SETTINGS[key].parse(value), source)
            except Invalid as error:
                raise Invalid(f"{source}: {key}: {error}") from None

    def __getitem__(self, key: str) -> Any:
        return self.choices[key].value

    def afresh(self) -> "Settings":
        """The home's as they are now. A process may run for months, and must not prune by old ones."""
        return Settings(self._home)

    @property
    def retention(self) -> float:
        """In seconds."""
        return float(self["retention.days"] * 86_400)


def variable(key: str) -> str:
    return "TENFOUR_" + key.upper().replace(".", "_")


def _layers(home: Path | None, folder: Path | None) -> Iterator[tuple[str, Any, str]]:
    """Weakest first."""
    for key, setting in SETTINGS.items():
        yield key, setting.default, "default"
    if home is None:
        return
    for key, value in _read(home / FILE).items():
        yield key, value if SETTINGS[key].is_late else _filled(value, home / FILE), str(home / FILE)
    if project := _project_file(home, folder or home):
        for key, value in _read(project).items():
            if not SETTINGS[key].in_project:
                raise Invalid(f"{project}: a project's file may not set {key}. Move it to {home / FILE}.")
            yield key, value, str(project)
    for key, setting in SETTINGS.items():
        value = os.environ.get(variable(key))
        if value or (value == "" and isinstance(setting.default, list)):  # An empty list is a choice.
            yield key, value, variable(key)


def _filled(value: Any, file: Path) -> Any:
    if isinstance(value, list):
        return [_filled(each, file) for each in value]
    try:
        return REFERENCE.sub(lambda found: os.environ[found[1]], value) if isinstance(value, str) else value
    except KeyError as error:
        raise Invalid(
            f"{file} uses the variable {error}, which is not set. Set it, or write a value."
        ) from None


def _project_file(home: Path, folder: Path) -> Path | None:
    for parent in (folder, *folder.parents):
        file = parent / ".tenfour" / FILE
        if os.path.isfile(file):
            is_home = file.parent.resolve() in (home.resolve(), homes.locate(homes.DEFAULT).resolve())
            return None if is_home else file
    return None


def _read(file: Path) -> dict[str, Any]:
    if not os.path.isfile(file):
        return {}
    import tomllib

    try:
        tables = tomllib.loads(files.text_of(file, FILE_BYTES))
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
