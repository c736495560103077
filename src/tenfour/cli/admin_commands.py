"""The commands that set up and maintain a machine: hosts, settings, backups, secrets and residents."""

import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tenfour.api.declare import operation
from tenfour.cli.terminal import Commands, Terminal, hidden_text, print_note
from tenfour.config import home, host_facts, names
from tenfour.config.settings import Settings
from tenfour.errors import Invalid, TenfourError
from tenfour.git import checkout
from tenfour.render import text
from tenfour.structs import as_json
from tenfour.system.filesystem import current_folder

if TYPE_CHECKING:
    SetupTarget = str
else:
    SetupTarget = Literal[*host_facts.names(), "git"]


def _format_setting(value: object) -> str:
    """Write a value as TOML would, but a table as its keys alone. `--json` has tables whole."""
    if isinstance(value, dict):
        return ", ".join(value)
    return json.dumps(value, ensure_ascii=False).removesuffix(".0")


class AdminCommands(Commands):
    @operation("local")
    def setup(
        self,
        host: SetupTarget | None = None,
        *,
        project: bool = False,
        profile: str | None = None,
        desktop: bool = False,
        dry_run: bool = False,
        remove: bool = False,
    ) -> None:
        """Connect the agent hosts on this machine.

        host: Only this one; or git, for a pre-commit guard in this checkout.
        project: For this project only.
        profile: A Hermes profile. The default is the one that `hermes` would use.
        desktop: Also put the control room in Hermes Desktop.
        dry_run: Show what would change, and change nothing.
        remove: Undo it.

        Your own hooks, comments, layout and symbolic links are kept. `--remove` restores each file byte for
        byte or, if you have edited it since, takes out only Tenfour's part. A host with a file that cannot be
        parsed is left alone. If Tenfour is uninstalled first, the hooks do nothing, and the host reports that
        its server or extension did not start.

        For git, a shell hook gets one more line, and any other hook is run after the guard. A hook that is a
        link, or that may depend on its file name, is left alone: have it run `tenfour check --staged`, which
        exits with 3 to refuse.
        """
        from tenfour.hosts import installer

        outcomes = installer.run(
            host,
            current_folder(),
            project=project,
            profile=profile,
            desktop=desktop,
            remove=remove,
            dry_run=dry_run,
        )
        lines = ["Nothing was changed. Without --dry-run, this is what would be done."] if dry_run else []
        for outcome in outcomes:
            lines += [f"{outcome.host}: {change}" for change in outcome.changes]
            if not outcome.changes and not outcome.error:
                lines.append(f"{outcome.host}: nothing to change")
            lines += [f"  {advice}" for advice in outcome.advice]
        errors = [f"{outcome.host}: {outcome.error}" for outcome in outcomes if outcome.error]
        if not errors or (lines and not self._terminal.wants_json):
            self._terminal.print({"hosts": as_json(outcomes)}, text.sanitize("\n".join(lines)))
        if errors:
            raise Invalid("\n".join(errors), hosts=as_json(outcomes))

    @operation("local")
    def doctor(self) -> None:
        """Check the home, the store, the settings and each host, and name each remedy.

        It also lists the five latest kinds of error that were logged in the last 24 hours. They do not change
        its exit status.

        The log is `tenfour.log` in the home. Servers, hooks, workers and background work write to it, and any
        other command does so only if it crashes. At the level `error` it has crashes and failed background
        work. `warning` adds trouble with the store, a link or a launch. `info` adds starts, wakes,
        connections and refused calls. `debug` adds each call, tool, hook and change of a step. Put
        `log_level` above any table in `config.toml`, and restart your agents and the background process.

        The log holds names, ids and error codes, and no message text, step data or secret. So it gives an
        exception's type and place, but not its full text. To read the background process's errors in full,
        run `tenfour background --stay`.
        """
        from tenfour.hosts import doctor

        checks = doctor.examine(home.locate(), current_folder())
        failures = sum(not check.ok for check in checks)
        if not (failures and self._terminal.wants_json):
            self._terminal.print(
                {"checks": as_json(checks)}, "\n".join(text.sanitize(str(check)) for check in checks)
            )
        if failures:
            raise TenfourError(
                f"{failures} of {len(checks)} checks failed. Each says what to do.", checks=as_json(checks)
            )

    @operation("local")
    def config(self, action: Literal["show", "validate"] = "show") -> None:
        """Show each setting and where it comes from, or check the settings.

        action: The default is show.
        """
        choices = list(Settings(home.locate(), current_folder()).choices.values())
        if action == "validate":
            self._terminal.print({"valid": True}, "The settings are valid.")
        else:
            rows = [(choice.key, _format_setting(choice.value), choice.source) for choice in choices]
            self._terminal.print(choices, text.table([("SETTING", "VALUE", "FROM"), *rows]))

    @operation("local")
    def backup(self, folder: str) -> None:
        """Copy the store, the settings and your flows into a new folder. Agents can go on working.

        folder: It will hold this machine's keys. To restore, put it in the place of the home.

        It holds mail, attachments, runs, schedules, tokens, keys, `config.toml`, flows, crews' plans and kept
        files, and the copies that `recover` needs. It leaves out worktrees, saved environments, the log and
        the keyring's secrets. The copy is checked, and appears whole or not at all.

        After a restore, every token is suspended and every chat is off. No machine, flow file or project is
        allowed or trusted. The link of each channel that this machine created is paused, so that you can
        revoke machines again. An open channel task gets no new owner until you reassign it, and an unfinished
        run's `once` steps need `--rerun` or `--skip`. A notice gives the commands, and `doctor` lists what
        still waits.

        Sessions' reservations are gone, unread mail comes marked as a repeat, and schedules go on from their
        next time. Restored background work runs with only basic variables. A linked machine gets back what
        its peers still keep.

        A home that was copied by other means, or moved to another disk, counts as restored too. But a copy
        that lands in the same file or inode cannot be told from the original, so use this command.
        """
        from tenfour.core import backups

        backups.require_store(home.locate())
        self._terminal.caller.require_user("`tenfour backup`")
        store, target = self._terminal.caller.hub.store, current_folder() / os.path.expanduser(folder)
        backups.write(store.path, target)
        words = (
            f"Backed up to {target}. Keep it private: it holds your mail and this machine's keys.\n"
            f"To restore: end your agents, run `tenfour stop`, move {store.home} away, and copy this there."
        )
        self._terminal.print({"folder": str(target)}, text.sanitize(words))

    @operation("local")
    def background(self, *, stay: bool = False) -> None:
        """Be the background process, here in the foreground. Otherwise it starts by itself when needed.

        stay: Take over from one that runs, and go on even with nothing to do.

        After a crash or a reboot, any command starts it again. After a crash, so does anything that waits,
        such as an open session, within five seconds. `tenfour stop` or Ctrl-C keeps it stopped until there is
        new work: a detached run, `schedule add`, `schedule run`, mail for a resident or, with a linked
        channel, the next `send`, `read` or `join`.

        Each job has the variables and the Python of the command that created it. For a run, that is the last
        command that ran it, or the agent's host for `peer_flow`. To change them, resume, retry or fork the
        run in a terminal, or add the schedule or resident again. They are kept encrypted in the home's
        `environments/` for as long as the job is, and are in no record, export or backup. The process itself
        keeps only basic variables, those for a proxy, and the settings of the whole home.
        """
        from tenfour.daemon import background_process

        if not background_process.serve(home.locate(), stay=stay):
            print_note("The background process runs already.")

    @operation("local")
    def service(self, manager: Literal["systemd", "launchd"] | None = None, *, remove: bool = False) -> None:
        """Write a user unit that keeps the background process running past reboots. User only.

        manager: The default is launchd on macOS, and systemd elsewhere.
        remove: Remove it.

        The unit starts the process at login and after a crash, but not after `tenfour stop`. On Linux,
        `loginctl enable-linger` keeps it running while you are logged out. If the installation moves, run
        this and `setup` again, since both write its path.
        """
        from tenfour.daemon import system_unit

        self._terminal.caller.require_user("`tenfour service`")
        unit = system_unit.unit(
            manager or ("launchd" if sys.platform == "darwin" else "systemd"), home.locate()
        )
        if remove:
            system_unit.remove(unit)
            then, words = unit.stop, f"Removed {unit.file}. If it is running:"
        else:
            system_unit.write(unit)
            then, words = unit.start, f"Wrote {unit.file}. To start it, now and at each login:"
        self._terminal.print({"file": str(unit.file), "then": then}, text.sanitize(f"{words}\n  {then}"))


class SecretCommands(Commands):
    @operation("local")
    def secrets_set(self, name: str) -> None:
        """Keep a secret in the system keyring. It is asked for, or read from standard input.

        name: Such as OPENAI_API_KEY.

        Flows can use it, and so can the settings for models, MCP, GitHub, search and traces. A secret that a
        flow names needs 4 characters.

        Runs also mask each variable whose name ends in `_KEY`, `APIKEY`, `KEY_BASE`, `TOKEN`, `SECRET`,
        `PASSWORD`, `PASSWD`, `PASSPHRASE`, `_PASS`, `_PWD` or `_PAT`, in any letter case, except for keys
        such as `PUBLIC_KEY` and `CACHE_KEY`. A step fails if masked data would go to or from a remote step,
        or come from a resident.
        """
        from tenfour.config import secrets

        secrets.stored_names()  # This fails with no keyring, before the user types anything.
        secrets.store(name, hidden_text("Value"))
        self._terminal.print({"name": name}, f"Stored {name}.")

    @operation("local")
    def secrets_list(self) -> None:
        """List the names of the secrets in the system keyring."""
        from tenfour.config import secrets

        stored = secrets.stored_names()
        self._terminal.print(
            [{"name": name} for name in stored], "\n".join(stored) or "No secrets are stored."
        )

    @operation("local")
    def secrets_delete(self, name: str) -> None:
        """Remove a secret from the system keyring.

        name: Its name.
        """
        from tenfour.config import secrets

        secrets.delete(name)
        self._terminal.print({"name": name}, f"Deleted {name}.")


class ResidentCommands(Commands):
    @operation("local")
    def agent_add(
        self,
        name: str,
        *,
        host: str | None = None,
        role: str | None = None,
        can: list[str] | None = None,
        folder: str = ".",
        worktree: bool = False,
        profile: str | None = None,
    ) -> None:
        """Add a resident agent. Mail wakes it, and it replies. Idle, it costs nothing. User only.

        name: Its name. Adding one again changes it.
        host: The host or worker to launch. The default is the first installed.
        role: What it is for, which it is told.
        can: A capability. Repeat it for several.
        folder: Where it works. The default is the current folder.
        worktree: Have it work in a prepared worktree of that repository, on a branch of its own.
        profile: A Hermes profile, which has its own SOUL.md and memory.

        It takes one turn at a time, and keeps its conversation unless its host, folder or profile changes. If
        a launch fails, a request fails with the reason, and a message stays queued. To have it take a
        channel's tasks, run `tenfour --as NAME join CHANNEL`.

        For `--profile`, first run `hermes profile create PROFILE --clone` and `tenfour setup hermes --profile
        PROFILE`.
        """
        from tenfour.daemon import resident_setup

        added = resident_setup.add(
            self._terminal.caller,
            name,
            host=host,
            role=role,
            capabilities=can,
            folder=folder,
            worktree=worktree,
            profile=profile,
        )
        self._terminal.print(
            added, f"{added['name']} is ready. Try: tenfour ask {added['name']} 'Who are you?'"
        )

    @operation("local")
    def agent_list(self) -> None:
        """List the resident agents."""
        from tenfour.daemon import resident_setup

        found = resident_setup.listed(self._terminal.caller)
        keys = ("name", "state", "host", "profile", "folder", "role", "capabilities", "trouble")
        rows = [
            [", ".join(v) if isinstance(v := each[key], list) else v or "" for key in keys] for each in found
        ]
        none = "No residents. Add one with `tenfour agent add`."
        self._terminal.print(found, text.table([[key.upper() for key in keys], *rows]) if found else none)

    @operation("local")
    def agent_remove(self, name: str) -> None:
        """Forget an offline agent, or take a resident off duty. Its mail is kept. User only.

        name: Its name.
        """
        from tenfour.daemon import resident_setup

        is_forgotten = resident_setup.remove(self._terminal.caller, name := names.validate(name, "@"))
        rest = "" if is_forgotten else " It is listed until it has no turn, unread mail or open request."
        self._terminal.print({"name": name}, f"{name} is removed.{rest}")


def warn_unless_set_up(terminal: Terminal, name: str) -> None:
    """Tell whoever spawns a host if it would never get its mail."""
    from tenfour.hosts import doctor, registry
    from tenfour.workers import launching

    caller = terminal.caller
    host = launching.choose(caller.hub.settings, name).host
    if host and not doctor.is_set_up(registry.load(host), Path(checkout.root(caller.folder))):
        print_note(
            f"{host} is not set up, so it gets no mail until you run `tenfour setup {host}` and restart it."
        )
