from collections.abc import Iterator

from tenfour.demo.sandbox import FLOW, Sandbox


def play() -> Iterator[str]:
    with Sandbox() as stage:
        yield "# Two agents start, each in its own process. They follow a script in place of a model."
        backend = stage.start("backend", "API and database", "The migration is complete.", "db/")
        stage.start("tester", "runs the test suite", "The suite passes.", "tests/")
        yield from stage.run("frontend", "who")

        yield "# A question wakes its reader, and the answer comes straight back."
        yield from stage.run(
            "frontend", "ask", "backend", "tenant_id replaced account_id. Is the migration complete?"
        )

        yield "# A task for a channel goes to exactly one agent: the first to accept."
        yield from stage.run("frontend", "ask", "team", "Who can check the migration?")

        yield "# backend has reserved db/. frontend's model tries to edit a file there, and is told:"
        yield from stage.edit("frontend", "./db/../db/schema.sql")

        yield "# backend dies by kill -9. Its reservation goes with it at once, and its mail waits."
        backend.kill()
        backend.wait()
        yield from stage.run("frontend", "reserve", "db/schema.sql", "--reason", "add an index")
        yield from stage.run("frontend", "send", "backend", "The login form now sends tenant_id.")
        yield from stage.run("backend", "read", "@frontend")

        yield "# A slip of the finger creates nothing."
        yield from stage.run("frontend", "send", "bakend", "Thanks!", status=2)

        yield "# A flow fails at its second step. The whole run is on record."
        (stage.folder / "share.yaml").write_text(FLOW)
        yield from stage.run("frontend", "run", "share.yaml", status=1)

        yield "# A fork mends the input and reruns that step. The slow one before it is reused."
        [failed] = stage.runs()
        yield from stage.run(
            "frontend", "replay", "fork", failed, "--at-step", "divide", "--patch", '{"people": 4}'
        )
    yield "# That home is gone again. To connect your own agents: tenfour setup"
