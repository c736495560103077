"""The health checks of `tenfour doctor`. Each one that fails names its remedy.

A host is checked by comparing its settings with what setup would write, and by running the commands in them.
"""

import json
import shlex
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from tenfour.api import housekeeping
from tenfour.config import log_file, names
from tenfour.config.settings import Settings
from tenfour.core.home_wide import home_state
from tenfour.core.mail import outbox
from tenfour.errors import Invalid, TenfourError
from tenfour.flows.definition.catalog import Catalog
from tenfour.git import checkout
from tenfour.hosts import registry
from tenfour.hosts.hook_handler import PROBE
from tenfour.hosts.host_spec import Host, SetupScope
from tenfour.hosts.setup import git_hook
from tenfour.hosts.setup.command_lines import COMMAND, hook_command, hook_shell
from tenfour.hosts.setup.install_items import (
    COMMAND_FILE,
    NAME,
    InstallItem,
    PluginFolder,
    files_in,
    plan_changes,
)
from tenfour.remote import worker_pool
from tenfour.store.database import Store
from tenfour.structs import Struct
from tenfour.system import is_exposed, logs, privacy_command, programs

NOTIFICATION_SECONDS = 2.0
RECENT_HOURS = 24
SHOWN_ERRORS = 5
ANSWER_SECONDS = 60

_INITIALIZE = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "doctor", "version": "1"},
}


class HealthCheck(Struct):
    """The result of one check. A warning is a check that is ok."""

    name: str
    ok: bool
    detail: str
    warning: bool = False

    def __str__(self) -> str:
        return f"{'ok  ' if self.ok else 'FAIL'}  {self.name}: {self.detail}"


def examine(home: Path, folder: Path) -> list[HealthCheck]:
    """Run every check. An error in one becomes its result, and the others still run."""
    checks: list[HealthCheck] = []
    project = Path(checkout.root(str(folder)))
    found = [host for host in registry.load_all() if host.is_installed]
    parts = {"settings": _settings(home, folder), "store": _store(home), "flows": _flows(home, folder)}
    parts |= {host.name: _host(host, project) for host in found}
    if not found:
        parts["hosts"] = _no_host()
    parts |= {"command": _command(), "git": _git_hook(project), "log": _log(home)}
    for name, findings in parts.items():
        try:
            for check in findings:
                checks.append(check)
        except (TenfourError, OSError) as error:
            checks.append(HealthCheck(name, False, str(error)))
        except Exception as error:  # The other checks are needed all the more.
            log_file.start("command")
            checks.append(HealthCheck(name, False, str(logs.unexpected(f"The check of {name}", error))))
    return checks


def _settings(home: Path, folder: Path) -> Iterator[HealthCheck]:
    Settings(home, folder)
    yield HealthCheck("settings", True, "valid")


def _store(home: Path) -> Iterator[HealthCheck]:
    with closing(Store(home)) as store:
        exposed = [path for path in (home, store.path) if is_exposed(path)]
        remedy = f"other users have access. Run: {privacy_command(exposed)}"
        yield HealthCheck("home", not exposed, remedy if exposed else f"{home} is private")

        store.check_integrity()
        topic = names.new_id()
        with store.notifier.listening(topic) as listener:
            with store.write() as tx:
                home_state.touch(tx)
                tx.notify(topic)
            arrived = listener.wait(NOTIFICATION_SECONDS)
        yield HealthCheck("store", True, "whole and writable")
        yield HealthCheck(
            "notifications",
            arrived,
            "they arrive" if arrived else "none arrive, so mail is slow. Put TENFOUR_HOME on a local disk.",
        )
        yield from _links(store)
    yield from _restore(home)


def _restore(home: Path) -> Iterator[HealthCheck]:
    """Warn of what a restore has suspended, until the user has decided on it."""
    with closing(housekeeping.open_hub(home, home, urgent=True)) as hub, hub.read() as tx:
        steps = (
            hub.restore_notice.splitlines() if hub.restore_notice else housekeeping.pending_restore_steps(tx)
        )
    if steps:
        yield HealthCheck("restore", True, "warning: " + "\n        ".join(steps), warning=True)


def _flows(home: Path, folder: Path) -> Iterator[HealthCheck]:
    """Warn of problems in flow files. Remote workers are asked for a called flow that is not here."""
    told: list[str] = []
    settings = Settings()
    with suppress(Invalid):  # They have a check of their own.
        settings = Settings(home, folder)
    find_remote = partial(worker_pool.find_remote_flow, settings, told.append)
    found = list(Catalog(home, folder, None, find_remote).warnings())
    for warning in dict.fromkeys(told + found):
        yield HealthCheck("flows", True, f"warning: {warning.removeprefix('Warning: ')}", warning=True)


def _command() -> Iterator[HealthCheck]:
    """Warn if agents cannot run the command. Hooks and tools go by its full path, and work without it."""
    if not shutil.which(NAME):
        remedy = "Add its folder, usually ~/.local/bin, to your PATH."
        detail = f"warning: `tenfour` is not on PATH, so your agents cannot run it. {remedy}"
        yield HealthCheck("command", True, detail, warning=True)


def _git_hook(project: Path) -> Iterator[HealthCheck]:
    if shutil.which("git") and git_hook.is_set_up(project):
        ok, detail = git_hook.diagnosis(project)
        yield HealthCheck("git", ok, detail)


def _log(home: Path) -> Iterator[HealthCheck]:
    """Warn of recent errors. They fail no check, since their cause may have been fixed."""
    file, since = home / log_file.NAME, datetime.now(UTC) - timedelta(hours=RECENT_HOURS)
    recent = [error for error in logs.errors(file) if error.time >= since]
    counts = Counter((error.process, error.summary) for error in recent)
    latest = {(error.process, error.summary): error.time for error in recent}
    lines = [f"warning: errors in the last {RECENT_HOURS} hours. The details are in {file}"]
    for process, summary in sorted(latest, key=latest.__getitem__)[-SHOWN_ERRORS:]:
        count = counts[process, summary]
        repeats = f" ({count} times)" if count > 1 else ""
        lines.append(f"{latest[process, summary]:%F %T} {process}: {summary}{repeats}")
    if recent:
        yield HealthCheck("log", True, "\n        ".join(lines), warning=True)


def _links(store: Store) -> list[HealthCheck]:
    with store.read() as tx:
        if not outbox.has_links(tx):
            return []
        from tenfour.links import crypto, membership
        from tenfour.links.nats import broker_state
        from tenfour.links.p2p import peer_state

        checks = []
        for link in membership.active_links(tx):
            ok, reasons = (broker_state.diagnosis if link.broker else peer_state.diagnosis)(tx, link)
            warning = crypto.weak_secret_warning(link.name, link.secret)
            detail = "\n        ".join(filter(None, [*reasons, warning]))
            checks.append(HealthCheck(f"#{link.name}", ok, detail, warning=bool(warning)))
        return checks


def _no_host() -> Iterator[HealthCheck]:
    yield HealthCheck("hosts", True, "none found. After you install one, run: tenfour setup")


def _host(host: Host, project: Path) -> Iterator[HealthCheck]:
    scopes = list(_installed_scopes(host, project))
    for scope in scopes:
        problem = _first_problem(host, scope, project)
        where = "this project" if scope.project else scope.profile
        yield HealthCheck(
            f"{host.name} ({where})" if where else host.name, not problem, problem or "wired, and it answers"
        )
    if not scopes:
        yield HealthCheck(host.name, True, f"not set up. To connect it, run: tenfour setup {host.name}")


def is_set_up(host: Host, project: Path) -> bool:
    return next(_installed_scopes(host, project), None) is not None


def _installed_scopes(host: Host, project: Path) -> Iterator[SetupScope]:
    """Yield each profile or project in which the host has been set up."""
    scopes = [SetupScope(profile=profile) for profile in host.profiles()]
    if host.has_project_settings:
        scopes.append(SetupScope(project))
    for scope in scopes:
        if scope.project != Path.home() and plan_changes(host.install_items(scope), remove=True):
            yield scope


def _first_problem(host: Host, scope: SetupScope, project: Path) -> str | None:
    if plan_changes(filter(_must_match, host.install_items(scope)), remove=False):
        flags = ["--project"] if scope.project else ["--profile", scope.profile] if scope.profile else []
        remedy = shlex.join(["tenfour", "setup", host.name, *flags])
        return f"its setup is incomplete, or Tenfour has moved or changed since. Run: {remedy}"
    if host.has_hook_commands:
        reply = _first_reply([*hook_shell(host.name), hook_command(host.name)], {"hook_event_name": PROBE})
        if "home" not in reply:
            return f"its hook does not work. {reply.get('systemMessage', 'Install Tenfour again.')}"
        command = [*COMMAND, "mcp", "--host", host.name]
        call = {"method": "initialize", "params": _INITIALIZE}
    else:
        command = [*COMMAND, "serve", "--stdio"]
        call = {"method": "host.describe", "params": {"host": host.name}}
    if "result" not in _first_reply(command, {"jsonrpc": "2.0", "id": 1, **call}):
        return f"`{shlex.join(command)}` does not answer. Install Tenfour again."
    return next(iter(host.problems(project)), None)


def _must_match(item: InstallItem) -> bool:
    """Say whether the item must be exactly what setup would write.

    A plugin that the host installed itself may lack the command file, and finds `tenfour` on PATH.
    """
    if not isinstance(item, PluginFolder) or not shutil.which(NAME):
        return True
    return (
        files_in(item.path) | {COMMAND_FILE: item.files[COMMAND_FILE]} != item.files
        or (item.path / COMMAND_FILE).exists()
    )


def _first_reply(command: list[str], request: object) -> dict[str, object]:
    """Run the command with one JSON request, and return its first reply, or an empty one."""
    try:
        done = subprocess.run(
            programs.runnable(command),
            input=f"{json.dumps(request)}\n",
            capture_output=True,
            encoding="utf-8",
            timeout=ANSWER_SECONDS,
        )
        return dict(json.loads(done.stdout.partition("\n")[0]))
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return {}
