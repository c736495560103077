"""A hook that permits exactly the command in TENFOUR_PERMITTED_COMMAND, and leaves the rest to Copilot CLI.

Copilot's own rules cannot do that: they name a program, and permit it with any arguments.
"""

import json
import os
import sys


def main() -> None:
    request = json.load(sys.stdin.buffer)
    if request["toolName"] in ("bash", "powershell"):
        command = request["toolInput"].get("command", "")
        if command.strip() == os.environ["TENFOUR_PERMITTED_COMMAND"].strip():
            print(json.dumps({"behavior": "allow"}))


if __name__ == "__main__":
    main()
