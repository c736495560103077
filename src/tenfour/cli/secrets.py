"""Commands for secrets. A value is never an argument, which `ps` and the shell's history would show."""

import sys

from tenfour.api.declare import operation
from tenfour.cli.shell import Shell, piped_text


class SecretCommands:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell

    @operation("local")
    def secrets_set(self, name: str) -> None:
        """Keep a secret in the system keyring. It is asked for, or read from standard input.

        name: Such as OPENAI_API_KEY.
        """
        from getpass import getpass

        from tenfour.flows import secrets

        secrets.stored()  # Before the person is asked to type anything.
        try:
            value = getpass("Value: ") if sys.stdin and sys.stdin.isatty() else piped_text()
        except EOFError:
            value = ""
        secrets.store(name, value.strip())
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
