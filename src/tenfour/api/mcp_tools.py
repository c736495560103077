"""The tools and their results as MCP describes them, for both of its transports.

Importing `tools` loads the store and every operation, which `tenfour mcp` leaves to the hook server. So the
schemas are read from `tool_schemas.json`, which `make docs` writes from the declarations.
"""

import json
import os
from typing import Any

INTRODUCTION = (
    "peer_list_agents shows the others, peer_send_message tells one something, peer_request asks when you "
    "need a reply, peer_reserve keeps them out of files, and peer_project has the task board and notes."
)
OPEN_ENDED = {"peer_flow"}  # A host should ask before it, as for any tool of unknown effect.
READ_ONLY = {"peer_list_agents"}  # Reading mail marks it delivered.


def listing() -> list[dict[str, Any]]:
    with open(os.path.join(os.path.dirname(__file__), "tool_schemas.json"), "rb") as file:
        return [_describe(tool) for tool in json.load(file)]


def _describe(tool: dict[str, Any]) -> dict[str, Any]:
    described = {
        "name": tool["name"],
        "description": tool["description"],
        "inputSchema": tool["parameters"],
        "_meta": {"anthropic/alwaysLoad": True},  # Otherwise Claude Code hides them behind a search.
    }
    # Those that are not open-ended reach only agents that the user has let in, and delete nothing that
    # anyone has read.
    if tool["name"] in READ_ONLY:
        described["annotations"] = {"readOnlyHint": True, "openWorldHint": False}
    elif tool["name"] not in OPEN_ENDED:
        described["annotations"] = {"destructiveHint": False, "openWorldHint": False}
    return described


def result(text: str, *, has_failed: bool) -> dict[str, Any]:
    # A file's name can hold a lone surrogate, which a strict reader or writer of JSON refuses.
    words = text.encode(errors="backslashreplace").decode()
    return {"content": [{"type": "text", "text": words}], "isError": has_failed}
