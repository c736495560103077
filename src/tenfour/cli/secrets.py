"""Commands for secrets. A value need never be an argument, which `ps` and the shell's history would show."""

import os

from tenfour.api import links
from tenfour.api.declare import operation
from tenfour.cli.shell import Shell, piped_text
from tenfour.core import names
from tenfour.errors import Invalid
from tenfour.system import streams


def _typed(what: str) -> str:
    from getpass import getpass

    try:
        return (getpass(f"{what}: ") if streams.has_keyboard() else piped_text()).strip()
    except EOFError:
        return ""


def with_secret(shell: Shell, channel: str, secret: str | None) -> dict[str, str | None]:
    """A channel's arguments, with what comes from standard input or the environment."""
    if channel == "-" and not (channel := _typed("Ticket")):
        raise Invalid("Standard input is empty. Give the ticket there, or in place of the -.")
    if secret == "-":
        secret = _typed("Secret")
    elif secret is None and ":" not in channel and not names.is_ticket(channel):
        secret = links.default_secret(shell.caller, channel, os.environ.get("TENFOUR_SECRET"))
    return {"channel": channel, "secret": secret}


class SecretCommands:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell

    @operation("local")
    def secrets_set(self, name: str) -> None:
        """Keep a secret in the system keyring. It is asked for, or read from standard input.

        name: Such as OPENAI_API_KEY.
        """
        from tenfour.flows import secrets

        secrets.stored()  # Before the person is asked to type anything.
        secrets.store(name, _typed("Value"))
        self._shell.print({"name": name}, f"Stored {name}.")

    @operation("local")
    def secrets_list(self) -> None:
        """List the names of the secrets in the system keyring."""
        from tenfour.flows import secrets

        names = secrets.stored()
        self._shell.print([{"name": name} for name in names], "\n".join(names) or "No secrets are stored.")

    @operation("local")
    def secrets_delete(self, name: str) -> None:
        """Remove a secret from the system keyring.

        name: Its name.
        """
        from tenfour.flows import secrets

        secrets.delete(name)
        self._shell.print({"name": name}, f"Deleted {name}.")
