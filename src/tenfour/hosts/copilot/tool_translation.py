"""Restates a call of one of Copilot CLI's tools in the terms that the guards know."""

import json
from hashlib import sha256
from typing import Any


def arguments_of(given: object) -> dict[str, Any]:
    """Return a call's arguments, under the names that other hosts use. A patch comes as plain text."""
    if not isinstance(given, dict):
        return {"input": given}
    match given:
        case {"view_range": [int(first), int(last)]}:
            return given | {"offset": first, "limit": last - first + 1 if last > 0 else None}
        case {"mode": "async", "command": _}:
            return given | {"detach": True}
        case {"message": str(message), "requestedSchema": _}:
            return {"question": message}
    return given


def call_id(tool: str, given: object) -> str:
    """Return an id that is the same before and after a call, since the hooks are given none."""
    return sha256(json.dumps([tool, given], sort_keys=True).encode()).hexdigest()[:32]
