"""One parser for each kind of setting. Each takes a value as a file or a variable gives it."""

import json
import re
from typing import Any

from tenfour.config import durations, host_facts, names
from tenfour.errors import Invalid

REFERENCE = re.compile(rf"\$\{{({names.VARIABLE})\}}")
PUBLIC_RELAYS = "public"
"""In a list of relays, it stands for those that iroh's makers run."""
_RELAY = r"(https?)://([a-z0-9.-]+|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?/?"

PROVIDER_KEYS = {"api", "base_url", "model", "api_key"}
WORKER_KEYS = {"host", "command", "args"}
_PROVIDERS = {
    "openai": {"api_key": "${OPENAI_API_KEY}"},
    "anthropic": {"api": "anthropic", "api_key": "${ANTHROPIC_API_KEY}"},
    "local": {"base_url": "http://127.0.0.1:11434/v1"},
}


def count(value: Any) -> int:
    if not str(value).strip().isdecimal() or not 1 <= float(str(value)) <= 1e9:
        raise Invalid(f"{value!r:.40} is not a whole number from 1 to a billion.")
    return int(value)


def log_level(value: Any) -> str:
    if (level := str(value).strip().lower()) not in ("error", "warning", "info", "debug"):
        raise Invalid(f"{value!r:.40} is not a level. Choose from error, warning, info and debug.")
    return level


def duration(value: Any) -> float:
    return durations.seconds(str(value))


def words(value: Any) -> list[str]:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    if not isinstance(value, list) or not all(isinstance(word, str) for word in value):
        raise Invalid('Write a list of strings, such as ["one", "two"].')
    return value


def keys(value: Any) -> list[str]:
    found = [word.strip().lower() for word in words(value)]
    if not all(map(names.MACHINE_KEY.fullmatch, found)):
        raise Invalid(
            "Write each machine's whole key: the 64 digits that `tenfour pairing list` shows there."
        )
    return found


def urls(value: Any) -> list[str]:
    """Split a list of URLs at spaces only, since commas separate the servers of one cluster."""
    return value.split() if isinstance(value, str) else words(value)


def timeout(value: Any) -> float:
    if (seconds := duration(value)) < 1:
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


def relay_list(value: Any) -> list[str]:
    if isinstance(value, str) and value.lstrip().startswith("["):  # A variable, written as the file would be.
        value = value.strip()[1:].removesuffix("]").replace('"', "")
    return [PUBLIC_RELAYS if word.lower() == PUBLIC_RELAYS else _relay(word) for word in words(value)]


def boolean(value: Any) -> bool:
    if (word := str(value).strip().lower()) not in ("true", "false", "1", "0"):
        raise Invalid(f"{value!r:.40} is neither true nor false.")
    return word in ("true", "1")


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise Invalid("Write it as text, in quotes.")
    return value.strip()


def agent(value: Any) -> str:
    return (name := text(value)) and names.validate(name, "@")


def secret(value: Any) -> str:
    if (given := text(value)) and not REFERENCE.fullmatch(given):
        raise Invalid('Do not write a secret here. Write "${NAME}", and run `tenfour secrets set NAME`.')
    return given


def _tables(value: Any, what: str, example: str) -> dict[str, dict[str, Any]]:
    try:
        tables = json.loads(value) if isinstance(value, str) else value
        return {name.lower(): {k.lower(): v for k, v in table.items()} for name, table in tables.items()}
    except (ValueError, AttributeError):
        raise Invalid(f"Give each {what} a table of its own, such as [{example}].") from None


def providers(value: Any) -> dict[str, dict[str, str]]:
    given = _tables(value, "provider", "llm.providers.local")
    found = dict(_PROVIDERS)
    for name, table in given.items():
        if table.keys() - PROVIDER_KEYS:
            raise Invalid(f"{name} has an unknown key. A provider takes api, base_url, model and api_key.")
        if table.get("api", "openai") not in ("openai", "anthropic"):
            raise Invalid(f"{name} has an unknown api. Choose from openai and anthropic.")
        parsed = {key: (secret if key == "api_key" else text)(each) for key, each in table.items()}
        found[name] = found.get(name, {}) | parsed
    return found


def workers(value: Any) -> dict[str, dict[str, Any]]:
    found = _tables(value, "worker", "crew.workers.NAME")
    for name, table in found.items():
        if names.validate(name, "") != name or table.keys() - WORKER_KEYS:
            raise Invalid(f"{name} has an unknown key. A worker takes host, command and args.")
        if not all(isinstance(table.get(key, []), list) for key in ("command", "args")):
            raise Invalid(f'Give the command and args of {name} as lists, such as ["--model", "small"].')
        table.update({key: words(table[key]) for key in table.keys() - {"host"}})
        if "host" in table:
            table["host"] = text(table["host"]).lower()
        if table.get("host", name) not in host_facts.names() and ("host" in table or "command" not in table):
            raise Invalid(f"Give {name} a command, or a host from {', '.join(host_facts.names())}.")
        if table.get("command") == []:
            raise Invalid(f"The command of {name} is empty. Name a program.")
    return found
