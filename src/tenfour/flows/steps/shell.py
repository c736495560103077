"""The `shell` step."""

from typing import Any

from tenfour.errors import Invalid, TenfourError
from tenfour.flows import processes
from tenfour.flows.context import Context
from tenfour.flows.registry import step
from tenfour.flows.values import as_text


@step("shell")
def shell(
    context: Context,
    run: list[Any] | str,
    env: dict[str, Any] | None = None,
    stdin: Any = "",
    cwd: str = ".",
    check: bool = True,
) -> processes.Outcome:
    """Run a list of arguments, or a script for `sh -e`. With `check`, any status but 0 fails the step."""
    if not run:
        raise Invalid("`run` is empty. Give it a command.")
    command = processes.command(run)
    variables = {name: as_text(value) for name, value in (env or {}).items()}
    done = processes.run(command, context, stdin=as_text(stdin), env=variables, cwd=cwd)
    if check and done["code"]:
        context.details.update(done)
        said = context.secrets.hidden(done["stderr"] or done["stdout"]).strip()[-500:]
        raise TenfourError(f"{command[0]} exited with status {done['code']}{': ' if said else '.'}{said}")
    return done
