"""Declares every setting in `SETTINGS`, and loads its value.

A variable wins over the project's file, that over the home's file, and that over the default. Each `parse_`
function takes a value as a file or a variable gives it.
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tenfour.config import durations, host_facts, names
from tenfour.config import home as homes
from tenfour.errors import Invalid
from tenfour.structs import Struct
from tenfour.system import filesystem

FILE = "config.toml"
PROJECT_FILE = f".tenfour/{FILE}"
FILE_BYTES = 1 << 20
REFERENCE = re.compile(rf"\$\{{({names.VARIABLE})\}}")
PUBLIC_SERVERS = "public"
"""It stands for the relays that iroh's makers run, or for the nodes that lead to the public DHT."""
_RELAY = r"(https?)://([a-z0-9.-]+|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?/?"

MOST_WORKERS = 256
PROVIDER_KEYS = {"api", "base_url", "model", "api_key", "timeout", "fallback"}
MCP_SERVER_KEYS = {"command", "args", "env", "url", "headers"}
WORKER_KEYS = {"host", "command", "acp", "args"}
_PROVIDERS = {
    "openai": {"api_key": "${OPENAI_API_KEY}"},
    "anthropic": {"api": "anthropic", "api_key": "${ANTHROPIC_API_KEY}"},
    "local": {"base_url": "http://127.0.0.1:11434/v1"},
}


def parse_count(value: Any) -> int:
    if not str(value).strip().isdecimal() or not 1 <= float(str(value)) <= 1e9:
        raise Invalid(f"{value!r:.40} is not a whole number from 1 to a billion.")
    return int(value)


def parse_max_workers(value: Any) -> int:
    if not str(value).strip().isdecimal() or not 1 <= float(str(value)) <= MOST_WORKERS:
        raise Invalid(f"{value!r:.40} is not a number of workers. Give one from 1 to {MOST_WORKERS}.")
    return int(value)


def parse_log_level(value: Any) -> str:
    if (level := str(value).strip().lower()) not in ("error", "warning", "info", "debug"):
        raise Invalid(f"{value!r:.40} is not a level. Choose from error, warning, info and debug.")
    return level


def parse_duration(value: Any) -> float:
    return durations.seconds(str(value))


def parse_words(value: Any) -> list[str]:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    if not isinstance(value, list) or not all(isinstance(word, str) for word in value):
        raise Invalid('Write a list of strings, such as ["one", "two"].')
    return value


def parse_copy(value: Any) -> list[str]:
    found = [word.strip() for word in parse_words(value) if word.strip()]
    if any(".." in each.split("/") or each.startswith("~") or "\0" in each for each in found):
        raise Invalid("Give each path from the top of the repository, with no `..` or `~`.")
    return found


def parse_machine_keys(value: Any) -> list[str]:
    found = [word.strip().lower() for word in parse_words(value)]
    if not all(map(names.MACHINE_KEY.fullmatch, found)):
        raise Invalid(
            "Write each machine's whole key: the 64 digits that `tenfour pairing list` shows there."
        )
    return found


def parse_urls(value: Any) -> list[str]:
    """Split a list of URLs at spaces only, since commas separate the servers of one cluster."""
    return value.split() if isinstance(value, str) else parse_words(value)


def parse_timeout(value: Any) -> float:
    if (seconds := parse_duration(value)) < 1:
        raise Invalid("Give a second or more.")
    return seconds


def _relay(typed: str) -> str:
    """Return a relay's URL in one spelling, since machines derive the key that they meet under from it."""
    found = re.fullmatch(_RELAY, typed.strip().lower())
    if not found or int(found[3] or 0) > 65_535:
        raise Invalid(f"{typed!r:.80} is not a relay's address. Write one such as https://relay.example.com.")
    usual = {"http": 80, "https": 443}[found[1]]
    port = int(found[3] or usual)
    suffix = "" if port == usual else f":{port}"
    return f"{found[1]}://{found[2]}{suffix}/"


def _dht_node(typed: str) -> str:
    found = re.fullmatch(r"[a-z0-9.-]+:([0-9]{1,5})", typed.strip().lower())
    if not found or not 0 < int(found[1]) <= 65_535:
        raise Invalid(f"{typed!r:.80} is not a node's address. Write one such as dht.example.com:6881.")
    return found[0]


def _servers(value: Any, parse_one: Callable[[str], str]) -> list[str]:
    if isinstance(value, str) and value.lstrip().startswith("["):  # A variable, written as the file would be.
        value = value.strip()[1:].removesuffix("]").replace('"', "")
    words = parse_words(value)
    return [PUBLIC_SERVERS if word.lower() == PUBLIC_SERVERS else parse_one(word) for word in words]


def parse_relays(value: Any) -> list[str]:
    return _servers(value, _relay)


def parse_dht_nodes(value: Any) -> list[str]:
    return _servers(value, _dht_node)


def parse_boolean(value: Any) -> bool:
    if (word := str(value).strip().lower()) not in ("true", "false", "1", "0"):
        raise Invalid(f"{value!r:.40} is neither true nor false.")
    return word in ("true", "1")


def parse_text(value: Any) -> str:
    if not isinstance(value, str):
        raise Invalid("Write it as text, in quotes.")
    return value.strip()


def parse_agent(value: Any) -> str:
    return (name := parse_text(value)) and names.validate(name, "@")


def parse_secret(value: Any) -> str:
    if (given := parse_text(value)) and not REFERENCE.fullmatch(given):
        raise Invalid('Do not write a secret here. Write "${NAME}", and run `tenfour secrets set NAME`.')
    return given


def _tables(value: Any, what: str, example: str) -> dict[str, dict[str, Any]]:
    try:
        tables = json.loads(value) if isinstance(value, str) else value
        return {name.lower(): {k.lower(): v for k, v in table.items()} for name, table in tables.items()}
    except (ValueError, AttributeError):
        raise Invalid(f"Give each {what} a table of its own, such as [{example}].") from None


def _check_keys(name: str, table: dict[str, Any], known: set[str]) -> None:
    if stray := table.keys() - known:
        raise Invalid(f"In {name}, {names.unknown('key', min(stray), sorted(known))}")


def parse_providers(value: Any) -> dict[str, dict[str, Any]]:
    given = _tables(value, "provider", "llm.providers.local")
    found: dict[str, dict[str, Any]] = dict(_PROVIDERS)
    parsers: dict[str, Callable[[Any], Any]] = dict.fromkeys(PROVIDER_KEYS, parse_text)
    parsers |= {"api_key": parse_secret, "timeout": parse_timeout}
    for name, table in given.items():
        _check_keys(name, table, PROVIDER_KEYS)
        if table.get("api", "openai") not in ("openai", "anthropic"):
            raise Invalid(f"{name} has an unknown api. Choose from openai and anthropic.")
        parsed = {key: parsers[key](each) for key, each in table.items()}
        if fallback := parsed.get("fallback"):
            parsed["fallback"] = fallback.lower()
            if parsed["fallback"] not in (known := [*_PROVIDERS, *given]):
                raise Invalid(f"For the fallback of {name}, {names.unknown('provider', fallback, known)}")
        found[name] = found.get(name, {}) | parsed
    return found


def _texts_by_name(value: Any, what: str) -> dict[str, str]:
    if not isinstance(value, dict) or not all(isinstance(each, str) for each in value.values()):
        raise Invalid(f'Give {what} as a table of texts, such as {{NAME = "value"}}.')
    return value


def _mcp_server(name: str, table: dict[str, Any]) -> dict[str, Any]:
    _check_keys(name, table, MCP_SERVER_KEYS)
    if "url" in table and table.keys() <= {"url", "headers"}:
        headers = _texts_by_name(table.get("headers", {}), f"the headers of {name}")
        if any(key.lower() == "authorization" and not REFERENCE.search(headers[key]) for key in headers):
            raise Invalid(
                'Do not write a token here. Write "Bearer ${NAME}", and run `tenfour secrets set NAME`.'
            )
        return {"url": parse_text(table["url"]), "headers": headers}
    if not (table.get("command") and table.keys() <= {"command", "args", "env"}):
        raise Invalid(f"Give {name} either a command, with any args and env, or a url, with any headers.")
    command, arguments = table["command"], table.get("args", [])
    if isinstance(command, str) and ("args" in table or " " not in command):  # As hosts' settings have it.
        command = [command]
    if not (isinstance(command, list) and isinstance(arguments, list)):
        raise Invalid(f'Give the command of {name} as a list, such as ["uvx", "mcp-server-time"].')
    variables = _texts_by_name(table.get("env", {}), f"the env of {name}")
    return {"command": parse_words(command + arguments), "env": variables}


def parse_mcp_servers(value: Any) -> dict[str, dict[str, Any]]:
    given = _tables(value, "server", "mcp.servers.NAME")
    return {name: _mcp_server(name, table) for name, table in given.items()}


def _check_acp(name: str, table: dict[str, Any]) -> None:
    if table.keys() & {"host", "command"}:
        raise Invalid(f"{name} has acp, which is its command. Leave out its host and command.")
    if not (isinstance(table["acp"], list) and table["acp"]):
        raise Invalid(f'Give the acp of {name} as a list with a program in it, such as ["goose", "acp"].')


def parse_workers(value: Any) -> dict[str, dict[str, Any]]:
    found = _tables(value, "worker", "crew.workers.NAME")
    for name, table in found.items():
        if names.validate(name, "") != name or table.keys() - WORKER_KEYS:
            raise Invalid(f"{name} has an unknown key. A worker takes host, command, acp and args.")
        if "acp" in table:
            _check_acp(name, table)
        if not all(isinstance(table.get(key, []), list) for key in ("command", "args")):
            raise Invalid(f'Give the command and args of {name} as lists, such as ["--model", "small"].')
        table.update({key: parse_words(table[key]) for key in table.keys() - {"host"}})
        if "host" in table:
            table["host"] = parse_text(table["host"]).lower()
        has_program = "host" not in table and table.keys() & {"command", "acp"}
        if table.get("host", name) not in host_facts.names() and not has_program:
            raise Invalid(f"Give {name} a command, or a host from {', '.join(host_facts.names())}.")
        if table.get("command") == []:
            raise Invalid(f"The command of {name} is empty. Name a program.")
    return found


class Setting(Struct):
    default: Any
    parse: Callable[[Any], Any]
    help: str
    in_project: bool = False
    """A project's file may set it. That file arrives with any clone, so it is trusted with little."""
    expands_on_use: bool = False
    """Each ${VAR} in it is filled in only when the setting is used, and may come from the keyring."""


SETTINGS = {
    "wake.limit": Setting(
        15, parse_count, "Times that one agent may wake another within the window.", in_project=True
    ),
    "wake.window": Setting("30m", parse_duration, "How far back those wakes are counted.", in_project=True),
    "wake.settle": Setting(
        "0.5s", parse_duration, "Quiet to wait for, so that a burst is one turn.", in_project=True
    ),
    "work.stuck_after": Setting("15m", parse_duration, "Silence after which an agent with work is stuck."),
    "retention.days": Setting(30, parse_count, "How long finished mail, runs and the feed are kept."),
    "retention.megabytes": Setting(
        512,
        parse_count,
        "Past this size, the oldest finished mail goes sooner. Its space is reused, not given back.",
    ),
    "retention.attachment_megabytes": Setting(
        2048,
        parse_count,
        "The room for attachments. Those of the oldest finished mail make way for new ones.",
    ),
    "home.agent": Setting("", parse_agent, "The agent, such as a chat, that passes notices on to you."),
    "notify.desktop": Setting(
        True,
        parse_boolean,
        "Whether your desktop is notified when you are needed, with the start of the question.",
    ),
    "pairing.allowlist": Setting(
        [], parse_machine_keys, "Keys of machines that need no code to join your channels."
    ),
    "project.setup": Setting(
        "", parse_text, "A script to run in each new worktree, once it is trusted.", in_project=True
    ),
    "project.check": Setting(
        "", parse_text, "A script that must pass before work is merged, once it is trusted.", in_project=True
    ),
    "project.copy": Setting(
        [],
        parse_copy,
        "Ignored files to copy into each worktree, as in .gitignore. `.worktreeinclude` is read too.",
        in_project=True,
    ),
    "crew.workers": Setting(
        {},
        parse_workers,
        "What a goal can launch: a table for each, with a `host`, a `command` or an `acp` command, "
        "and any `args`, which win over Tenfour's own.",
    ),
    "crew.check_env": Setting(
        [], parse_words, "Variables that checks get, besides basic ones such as PATH. * is a wildcard."
    ),
    "crew.check_timeout": Setting(
        "30m", parse_duration, "The longest that one check may take.", in_project=True
    ),
    "crew.hung_after": Setting(
        "30m", parse_duration, "Silence, outside any tool call, after which a worker or a resident is ended."
    ),
    "crew.depth": Setting(2, parse_count, "How deep workers may launch workers. With 1, they may not."),
    "crew.tool_launches": Setting(30, parse_count, "Launches an hour, in all the runs that tools start."),
    "network.relays": Setting(
        [PUBLIC_SERVERS], parse_relays, "Where linked machines meet. Empty means none."
    ),
    "network.dht": Setting(
        [PUBLIC_SERVERS],
        parse_dht_nodes,
        "With the `dht` extra, the nodes to start from. Empty means no DHT. If pip installed the extra, "
        "the DHT stays off until you set this.",
    ),
    "network.lan": Setting(True, parse_boolean, "Whether linked machines also look for each other by mDNS."),
    "run.max_workers": Setting(
        4, parse_max_workers, "Steps that run at once, in a flow that does not say.", in_project=True
    ),
    "serve.bind": Setting("", parse_text, "The HOST:PORT of `tenfour serve`. Empty means 127.0.0.1:8104."),
    "mcp.servers": Setting(
        {},
        parse_mcp_servers,
        "The servers for `mcp.call`: a table for each, with a `command` and any `env`, "
        'or a Streamable HTTP `url` and any `headers`, such as {Authorization = "Bearer ${TOKEN}"}.',
        expands_on_use=True,
    ),
    "llm.default_provider": Setting(
        "", parse_text, "The provider of a step that names none. Empty means the only one with a model."
    ),
    "llm.providers": Setting(
        {},
        parse_providers,
        "Model servers: a table for each, with any of `api` (openai or anthropic), `base_url`, `model`, "
        '`api_key` (as "${NAME}"), `timeout` (of silence, 5m by default) and `fallback` (another provider).',
        expands_on_use=True,
    ),
    "github.url": Setting(
        "https://api.github.com", parse_text, "The address of GitHub's API.", expands_on_use=True
    ),
    "github.token": Setting(
        "${GITHUB_TOKEN}", parse_secret, "Sent to GitHub, if it is set.", expands_on_use=True
    ),
    "search.url": Setting("", parse_text, "The SearXNG server for `web.search`.", expands_on_use=True),
    "remote.workers": Setting(
        [], parse_urls, "URLs of servers and brokers that may do steps.", expands_on_use=True
    ),
    "remote.token": Setting(
        "${TENFOUR_TOKEN}", parse_secret, "Shown to them, and to any server.", expands_on_use=True
    ),
    "remote.patience": Setting("15s", parse_timeout, "Silence after which a worker counts as dead."),
    "nats.credentials": Setting("", parse_text, "A .creds file, with which to log in to NATS."),
    "nats.ca": Setting(
        "", parse_text, "A PEM file of the authorities to trust for NATS. It makes TLS a must."
    ),
    "nats.cert": Setting("", parse_text, "A PEM file with the certificate to show to NATS."),
    "nats.key": Setting("", parse_text, "A PEM file with that certificate's private key."),
    "trace.endpoint": Setting(
        "", parse_text, "Where to send traces of runs, by OTLP over HTTP.", expands_on_use=True
    ),
    "log_level": Setting("warning", parse_log_level, "Detail in the log: error, warning, info or debug."),
}


class SettingValue(Struct):
    key: str
    value: Any
    source: str


class _Choices(Mapping[str, SettingValue]):
    """Every setting's value. A default is parsed when it is first used, since a command needs few."""

    def __init__(self, given: dict[str, SettingValue]) -> None:
        self._known = given

    def __getitem__(self, key: str) -> SettingValue:
        if key not in self._known:
            self._known[key] = SettingValue(key, SETTINGS[key].parse(SETTINGS[key].default), "default")
        return self._known[key]

    def __iter__(self) -> Iterator[str]:
        return iter(SETTINGS)

    def __len__(self) -> int:
        return len(SETTINGS)


class Settings:
    """The value of each setting, with where it came from. Without a home, these are the defaults."""

    def __init__(
        self, home: Path | None = None, folder: Path | None = None, variables: Mapping[str, str] = os.environ
    ) -> None:
        self._home = home
        given = {}
        for key, value, source in _layers(home, folder, variables):
            try:
                given[key] = SettingValue(key, SETTINGS[key].parse(value), source)
            except Invalid as error:
                raise Invalid(f"{source}: {key}: {error}") from None
        self.choices: Mapping[str, SettingValue] = _Choices(given)

    def __getitem__(self, key: str) -> Any:
        return self.choices[key].value

    def reloaded(self) -> "Settings":
        """Read the home's settings again. A process may run for months, and must not prune by old ones."""
        return Settings(self._home)

    @property
    def retention(self) -> float:
        """How long finished work is kept, in seconds."""
        return float(self["retention.days"] * 86_400)

    @property
    def attachment_quota(self) -> int:
        """The room for attachments, in bytes."""
        return int(self["retention.attachment_megabytes"]) << 20


def variable(key: str) -> str:
    return "TENFOUR_" + key.upper().replace(".", "_")


def required_variables(home: Path) -> list[str]:
    """Return the variables without which the home's settings cannot be loaded."""
    values = [value for key, value in read_file(home / FILE).items() if not SETTINGS[key].expands_on_use]
    return REFERENCE.findall(str([value for value in values if not isinstance(value, dict)]))


def _layers(
    home: Path | None, folder: Path | None, variables: Mapping[str, str]
) -> Iterator[tuple[str, Any, str]]:
    """Yield (key, value, source) for each place that sets a key. Later ones override earlier ones."""
    if home is None:
        return
    for key, value in read_file(home / FILE).items():
        yield (
            key,
            value if SETTINGS[key].expands_on_use else _expand_variables(value, home / FILE, variables),
            str(home / FILE),
        )
    if project := project_file(home, folder or home):
        for key, value in read_file(project).items():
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
        return REFERENCE.sub(lambda found: variables[found[1]], value)
    except KeyError as error:
        raise Invalid(
            f"{file} uses the variable {error}, which is not set. Set it, or write a value."
        ) from None


def project_file(home: Path, folder: Path) -> Path | None:
    """Return the settings file of the project that the folder is in, if it has one."""
    for parent in (folder, *folder.parents):
        file = parent / PROJECT_FILE
        if os.path.isfile(file):
            is_home = os.path.realpath(file.parent) in map(
                os.path.realpath, (home, homes.locate(homes.DEFAULT))
            )
            return None if is_home else file
    return None


def _nearest_setting(key: str) -> str:
    """Return the setting most like an unknown one, which is often the right name in the wrong table."""
    from difflib import SequenceMatcher

    def likeness(known: str) -> float:
        whole = SequenceMatcher(None, key[:80], known).ratio()
        parts = known.split(".")
        if parts[-1] in key.split("."):
            return whole + 0.3
        return whole + 0.25 if key.startswith(parts[0]) else whole

    return max(SETTINGS, key=likeness)


def read_file(file: Path) -> dict[str, Any]:
    """Return what one file sets, by key, as it is written there."""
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
                raise Invalid(
                    f"{file}: {key!r:.80} is not a setting. Did you mean {_nearest_setting(key)}? "
                    "Without this line, `tenfour config` lists them all."
                )
            if key in found:
                raise Invalid(f"{file}: {key} is set twice, in different letter case. Remove one.")
            found[key] = value
    return found
