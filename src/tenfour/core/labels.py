"""How a flow is asked for: by its name, or as name@1.0.0, in any letter case."""

import re


def is_label(wanted: str) -> bool:
    return bool(re.fullmatch(r"[\w-]+(@\d+\.\d+\.\d+)?", wanted, re.ASCII))


def fits(wanted: str, name: str, version: str) -> bool:
    return wanted.lower() in (name.lower(), f"{name.lower()}@{version}")


def rank(version: str) -> list[tuple[int, str]]:
    """Of those that fit, the highest is meant."""
    return [(len(part), part) for part in version.split(".")]
