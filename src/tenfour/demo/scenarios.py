"""What the demo shows: a tour of the commands, or a small team at work in the control room."""

import json
import signal
import sys
from collections.abc import Callable, Iterator

from tenfour.demo import scripted_agents
from tenfour.demo.sandbox import Sandbox, first_line
from tenfour.system import programs

THINKING_SECONDS = 2
"""How long an agent in the control room works on a request, so that the work can be seen."""


def in_terminal() -> Iterator[str]:
    """Run commands beside two of the agents, and yield each line to show."""
    with Sandbox() as sandbox:
        yield "# Two agents start, each in its own process. They follow a script in place of a model."
        backend = sandbox.start_agent("backend")
        sandbox.start_agent("tester")
        yield from sandbox.run("frontend", "who")

        yield "# A question goes to its reader, and the answer comes straight back."
        yield from sandbox.run(
            "frontend", "ask", "backend", "tenant_id replaced account_id. Is the migration complete?"
        )

        yield "# A task for a channel goes to exactly one agent: the first to accept."
        yield from sandbox.run("frontend", "ask", "team", "Who can check the migration?")

        yield "# backend has reserved db/. frontend's model tries to edit a file there, and is told:"
        yield from sandbox.try_edit("frontend", "./db/../db/schema.sql")

        yield "# backend dies by kill -9. Its reservation goes with it at once, and its mail waits."
        backend.kill()
        backend.wait()
        yield from sandbox.run("frontend", "reserve", "db/schema.sql", "--reason", "add an index")
        yield from sandbox.run("frontend", "send", "backend", "The login form now sends tenant_id.")
        yield from sandbox.run("backend", "read", "@frontend")

        yield "# A mistyped name creates nothing."
        yield from sandbox.run("frontend", "send", "bakend", "Thanks!", status=2)

        yield "# A flow fails at its second step. The whole run is on record."
        yield from sandbox.run("frontend", "run", "share.yaml", status=1)

        yield "# A fork fixes the input and reruns that step. The slow one before it is reused."
        failed = sandbox.latest_run()
        yield from sandbox.run(
            "frontend", "replay", "fork", failed, "--at-step", "divide", "--patch", '{"people": 4}'
        )
    yield "# That home is gone again. To connect your own agents: tenfour setup"


def in_control_room(show: Callable[[str], None]) -> None:
    """Run the whole team, with something of each kind for the user to decide.

    `show` is given the page's address. This returns only by Ctrl-C, or if the page's server ends.
    """
    for number in programs.STOP_SIGNALS:
        signal.signal(number, lambda *_: sys.exit())  # So that the sandbox is cleaned up then too.
    with Sandbox(TENFOUR_WORK_STUCK_AFTER="8s") as sandbox:
        sandbox.callback(sandbox.run, scripted_agents.USER, "stop")  # A fork starts the background process.
        sandbox.make_repository()
        server = sandbox.spawn("-m", "tenfour", "web", "--json", "--no-open", "--port", "0")
        show(json.loads(first_line(server, "page"))["url"])
        for name in scripted_agents.SCRIPTS:
            sandbox.start_agent(name, thinking_seconds=THINKING_SECONDS)
        sandbox.run("backend", "run", "share.yaml", status=1)
        sandbox.spawn("-c", "import tenfour; tenfour.connect().run('release.yaml', fail_on='never')")
        server.wait()
