"""Commands for secrets. A value need never be an argument, which `ps` and the shell's history would show."""

import os

from tenfour.api.declare import operation
from tenfour.cli.terminal import Terminal, piped_text
from tenfour.config import names
from tenfour.errors import Invalid
from tenfour.links import linking
from tenfour.system import standard_streams


def _typed(what: str) -> str:
    from getpass import getpass

    try:
        return (getpass(f"{what}: ") if standard_streams.has_keyboard() else piped_text()).strip()
    except EOFError:
        return ""


def with_secret(shell: Terminal, channel: str, secret: str | None) -> dict[str, str | None]:
    """A channel's arguments, with what comes from standard input or the environment."""
    if channel == "-" and not (channel := _typed("Ticket")):
        raise Invalid("Standard input is empty. Give the ticket there, or in place of the -.")
    if secret == "-":
        secret = _typed("Secret")
    elif secret is None and ":" not in channel and not names.is_ticket(channel):
        secret = linking.default_secret(shell.caller, channel, os.environ.get("TENFOUR_SECRET"))
    return {"channel": channel, "secret": secret}


class SecretCommands:
    def __init__(self, shell: Terminal) -> None:
        self._terminal = shell

    @operation("local")
    def secrets_set(self, name: str) -> None:
        """Keep a secret in the system keyring. It is asked for, or read from standard input.

        name: Such as OPENAI_API_KEY.
        """
        from tenfour.flows import secrets

        secrets.stored_names()  # Before the person is asked to type anything.
        secrets.store(name, _typed("Value"))
        self._terminal.print({"name": name}, f"Stored {name}.")

    @operation("local")
    def secrets_list(self) -> None:
        """List the names of the secrets in the system keyring."""
        from tenfour.flows import secrets

        names = secrets.stored_names()
        self._terminal.print([{"name": name} for name in names], "\n".join(names) or "No secrets are stored.")

    @operation("local")
    def secrets_delete(self, name: str) -> None:
        """Remove a secret from the system keyring.

        name: Its name.
        """
        from tenfour.flows import secrets

        secrets.delete(name)
        self._terminal.print({"name": name}, f"Deleted {name}.")
