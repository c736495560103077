"""The agents of `tenfour demo --web`. Each is a process that follows a script in place of a model."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tenfour.api.connection import Connection
from tenfour.errors import TenfourError
from tenfour.hosts import registry
from tenfour.hosts.session_manager import SessionManager, SlotReport

PERSON = "operator"
SECOND_CHECKOUT = "shop-form"
THINKING_SECONDS = 2


class ScriptedAgent:
    def __init__(self, name: str, role: str, status: str, *, working: bool = False) -> None:
        manager = SessionManager(
            replace(registry.load("hermes"), name="script"), name, lambda _: None, lambda *_: None
        )
        manager.report("window", SlotReport(name, os.getcwd(), working=working, wanted=name))
        self._session = manager["window"]
        self.me = Connection(self._session.caller)
        self.me.me(role=role, status=status)
        self.me.join("team")

    def write(self, path: str, text: str) -> None:
        self._use("write_file", {"path": path}, lambda: Path(path).write_text(text))

    def _use(self, tool: str, arguments: dict[str, str], effect: Callable[[], object]) -> None:
        self._session.before_tool("call", tool, arguments, os.getcwd())
        effect()
        self._session.after_tool("call")

    def serve(self, answer: str | None) -> None:
        """Gives one answer to every request. With none, it takes them on and goes silent."""
        print("ready", flush=True)
        while True:
            for message in self.me.read(timeout=THINKING_SECONDS):
                with suppress(TenfourError):  # Another agent took it first, or the person took it back.
                    if message.kind == "request":
                        self.me.answer(message.id, "Starting on it.", state="in_progress")
                        if answer:
                            time.sleep(THINKING_SECONDS)
                            self.me.answer(message.id, answer)
                    elif answer and message.kind == "message" and message.sender == PERSON:
                        place = message.to if message.to.startswith("#") else message.sender
                        self.me.send(place, "Ten-four.", reply_to=message.id)
            if answer:
                self._use("terminal", {"command": "true"}, lambda: None)  # A sign of life.


def backend() -> None:
    actor = ScriptedAgent("backend", "API and database", "Moving orders to tenant_id", working=True)
    actor.me.reserve("db/", reason="moving to tenant_id")
    actor.write("db/schema.sql", "CREATE TABLE orders (tenant_id);\n")
    actor.write("src/api.py", "KEY = 'tenant_id'\n")
    actor.me.send("team", "tenant_id replaces account_id from today. I hold db/ until the migration is in.")
    actor.serve("Orders are now keyed by tenant.")


def tester() -> None:
    ScriptedAgent("tester", "Runs the test suite", "Watching main").serve("The suite passes.")


def writer() -> None:
    actor = ScriptedAgent("writer", "Keeps the manual", "Rewriting the API guide", working=True)
    actor.me.reserve("docs/", reason="rewriting the API guide")
    actor.serve(None)


def deployer() -> None:
    actor = ScriptedAgent("deployer", "Ships to staging", "Takes orders only once you release them")
    actor.me.leave("team")
    actor.me.me(policy="hold")
    actor.serve("It is on staging.")


def frontend() -> None:
    os.chdir(f"../{SECOND_CHECKOUT}")
    actor = ScriptedAgent("frontend", "The web shop", "New checkout form")
    actor.write("src/checkout.js", "// The form, in one step.\n")
    actor.write("src/api.py", "KEY = 'customer_id'\n")
    [news] = actor.me.read("#team")
    actor.me.send("team", "Noted. The checkout form will send tenant_id.", reply_to=news.id)
    actor.me.ask("writer", "Please document the new checkout fields.", wait=False)
    actor.me.send("deployer", "The checkout form is ready. Please put checkout-form on staging.")
    actor.serve("Done, on checkout-form.")


PARTS = {part.__name__: part for part in (backend, tester, writer, deployer, frontend)}

if __name__ == "__main__":
    PARTS[sys.argv[1]]()
