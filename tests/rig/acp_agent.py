"""An ACP agent that does what no real one can be made to: it follows a script, and misbehaves on request.

It is run with a folder. Launch number N runs the Python in N.py there, once it has been prompted.
"""

import json
import sys
from pathlib import Path

ALL_OPTIONS = ("allow_always", "allow_once", "reject_once")


def send(**message):
    print(json.dumps({"jsonrpc": "2.0"} | message), flush=True)


def update(kind, **fields):
    send(method="session/update", params={"sessionId": "s1", "update": {"sessionUpdate": kind} | fields})


def say(text):
    update("agent_message_chunk", content={"type": "text", "text": text})


def ask(options=ALL_OPTIONS, **call):
    """Ask for permission, and return the kind of the option that was chosen."""
    choices = [{"optionId": kind, "name": kind, "kind": kind} for kind in options]
    params = {"sessionId": "s1", "toolCall": {"toolCallId": json.dumps(call)} | call, "options": choices}
    send(id="ask", method="session/request_permission", params=params)
    return json.loads(sys.stdin.readline())["result"]["outcome"].get("optionId", "cancelled")


def hang():
    sys.stdin.read()


def main(folder):
    for line in sys.stdin:
        request = json.loads(line)
        result = {"protocolVersion": 1, "sessionId": "s1", "stopReason": "end_turn"}
        if request["method"] == "session/prompt":
            number = len(list(folder.glob("*.prompt")))
            (folder / f"{number}.prompt").write_text(request["params"]["prompt"][0]["text"])
            exec((folder / f"{number}.py").read_text(), globals() | {"request": request, "result": result})
        send(id=request["id"], result=result)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
