"""A hook that allows exactly the commands in TENFOUR_ALLOWED_COMMANDS, and leaves the rest to Claude Code.

It is for commands with a *, which in one of Claude Code's own rules would stand for any text.
"""

import json
import os
import sys


def main() -> None:
    given = json.load(sys.stdin.buffer)["tool_input"]
    if given.get("command", "").strip() in json.loads(os.environ["TENFOUR_ALLOWED_COMMANDS"]):
        print(
            json.dumps({"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow"}})
        )


if __name__ == "__main__":
    main()
