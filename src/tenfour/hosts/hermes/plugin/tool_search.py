"""Keeps the peer_* tools from being hidden behind Hermes's `tool_search`, or says how to reach them."""

import re
from collections.abc import Collection
from typing import Any

from . import parts

# It has no line break or double quote, because an envelope may be inside a JSON string.
ADVICE = (
    " If a peer_* tool is not in your tool list, do not call it directly: load it with tool_describe, and"
    " call it through tool_call. Failing that, use the `tenfour` command in your terminal."
)
_ENVELOPE = re.compile(r"<tenfour batch=\w+>")


def exempt(names: Collection[str]) -> None:
    """Add the tools to Hermes's list of core tools, since it hides a plugin's tools otherwise."""
    if isinstance(core := parts.CORE_TOOLS.load(), list):
        core.extend(name for name in names if name not in core)


def hides(names: Collection[str], other_tools: list[dict[str, Any]]) -> bool:
    """Say whether these tools, which a request lacks, are hidden. If not, the user left their toolset out."""
    catalogue, is_deferrable = repr(other_tools), parts.IS_DEFERRABLE.find()
    return any(name in catalogue or (is_deferrable and is_deferrable(name)) for name in names)


def with_advice(value: Any) -> Any:
    """Copy a request, or a part of one, with ADVICE at the start of the brief and of each batch of mail.

    Only the request shows which tools are offered, and by then those texts are in it.
    """
    if isinstance(value, str):
        return _ENVELOPE.sub(lambda tag: tag[0] + ADVICE, value)
    if isinstance(value, list):
        return [with_advice(item) for item in value]
    if isinstance(value, dict) and value.get("role") != "assistant":  # The model's own words may be signed.
        return {key: with_advice(item) for key, item in value.items()}
    return value
