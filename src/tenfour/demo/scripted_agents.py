"""The demo's agents. Each is a process that follows a script in place of a model.

Run it as `-m MODULE serve NAME THINKING_SECONDS`, or as `-m MODULE edit NAME PATH`.
"""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from tenfour.api.connection import Connection
from tenfour.errors import TenfourError
from tenfour.guards.tool_specs import ToolSpec
from tenfour.hosts.host_spec import Host
from tenfour.hosts.sessions.host_sessions import SessionManager, SlotReport

USER = "operator"
SECOND_CHECKOUT = "shop-form"
ACTIVITY_SECONDS = 2
"""How often a healthy agent calls a tool, so that it is not shown as stuck."""
HOST = Host(
    "script", guarded_tools={"write_file": ToolSpec(path="path"), "terminal": ToolSpec(command="command")}
)


class ScriptedAgent:
    """An agent with a session and guarded tools, as a real host would give it."""

    def __init__(self, name: str, *, working: bool = False) -> None:
        self._manager = SessionManager(HOST, name, wake=lambda _: None, tell=lambda *_: None)
        self._manager.report("window", SlotReport(name, os.getcwd(), working=working, wanted=name))
        self._session = self._manager["window"]
        self.api = Connection(self._session.caller)
        self.answer: str | None = None
        """Its one answer to every request. With none, it accepts requests and goes silent."""

    def join_team(self, role: str, status: str) -> None:
        self.api.me(role=role, status=status)
        self.api.join("team")

    def write(self, path: str, text: str) -> str | None:
        """Write a file through the guard. If the guard refuses, return its reason instead."""
        if refusal := self._session.before_tool("call", "write_file", {"path": path}, os.getcwd()):
            return refusal
        Path(path).write_text(text)
        self._session.after_tool("call")
        return None

    def serve(self, thinking_seconds: float) -> None:
        """Handle mail until the process is killed."""
        print("ready", flush=True)
        while True:
            for message in self.api.read(timeout=ACTIVITY_SECONDS):
                with suppress(TenfourError):  # Another agent took it first, or the user took it back.
                    if message.kind == "request":
                        self.api.answer(message.id, "Starting on it.", state="in_progress")
                        if self.answer:
                            time.sleep(thinking_seconds)
                            self.api.answer(message.id, self.answer)
                    elif self.answer and message.kind == "message" and message.sender == USER:
                        to = message.to if message.to.startswith("#") else message.sender
                        self.api.send(to, "Ten-four.", reply_to=message.id)
            if self.answer:
                self._session.before_tool("call", "terminal", {"command": "true"}, os.getcwd())
                self._session.after_tool("call")

    def close(self) -> None:
        self._manager.close()


def backend() -> ScriptedAgent:
    agent = ScriptedAgent("backend", working=True)
    agent.join_team("API and database", "Moving orders to tenant_id")
    agent.api.reserve("db/", reason="moving to tenant_id")
    agent.write("db/schema.sql", "CREATE TABLE orders (tenant_id);\n")
    agent.write("src/api.py", "KEY = 'tenant_id'\n")
    agent.api.send("team", "tenant_id replaces account_id from today. I hold db/ until the migration is in.")
    agent.answer = "The migration is complete."
    return agent


def tester() -> ScriptedAgent:
    agent = ScriptedAgent("tester")
    agent.join_team("Runs the test suite", "Watching main")
    agent.answer = "The suite passes."
    return agent


def writer() -> ScriptedAgent:
    agent = ScriptedAgent("writer", working=True)
    agent.join_team("Keeps the manual", "Rewriting the API guide")
    agent.api.reserve("docs/", reason="rewriting the API guide")
    return agent


def deployer() -> ScriptedAgent:
    agent = ScriptedAgent("deployer")
    agent.api.me(role="Ships to staging", status="Takes orders only once you release them", policy="hold")
    agent.answer = "It is on staging."
    return agent


def frontend() -> ScriptedAgent:
    os.chdir(f"../{SECOND_CHECKOUT}")
    agent = ScriptedAgent("frontend")
    agent.join_team("The web shop", "New checkout form")
    agent.write("src/checkout.js", "// The form, in one step.\n")
    agent.write("src/api.py", "KEY = 'customer_id'\n")
    [post] = agent.api.read("#team")
    agent.api.send("team", "Noted. The checkout form will send tenant_id.", reply_to=post.id)
    agent.api.ask("writer", "Please document the new checkout fields.", wait=False)
    agent.api.send("deployer", "The checkout form is ready. Please put checkout-form on staging.")
    agent.answer = "Done, on checkout-form."
    return agent


SCRIPTS = {script.__name__: script for script in (backend, tester, writer, deployer, frontend)}
"""What each agent does as it starts, in the order in which they must start."""


def main(action: str, name: str, argument: str) -> None:
    if action == "serve":
        SCRIPTS[name]().serve(thinking_seconds=float(argument))
    else:
        agent = ScriptedAgent(name)
        print(agent.write(argument, "") or "It was written.")
        agent.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
