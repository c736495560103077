"""Carries out `tenfour setup`. A failure with one host does not keep the others from being set up."""

from pathlib import Path

from tenfour.config import host_facts
from tenfour.errors import Invalid, NotFound, TenfourError
from tenfour.git import checkout
from tenfour.hosts import registry
from tenfour.hosts.host_spec import Host, SetupScope
from tenfour.hosts.setup import git_hook
from tenfour.hosts.setup.install_items import FileChange, plan_changes
from tenfour.structs import Struct


class SetupOutcome(Struct):
    """What `tenfour setup` did for one host."""

    host: str
    changes: list[str]
    """There is a line for each file."""
    advice: list[str]
    """These are steps that only the user can take."""
    error: str | None = None


def run(
    name: str | None,
    folder: Path,
    *,
    project: bool,
    profile: str | None,
    desktop: bool,
    remove: bool,
    dry_run: bool,
) -> list[SetupOutcome]:
    """Set up the named host, or git's hook, or every host that is installed. With `remove`, undo that."""
    if desktop:
        with_panel = [host.name for host in registry.load_all() if host.has_desktop_panel]
        _require_among(name, with_panel, "a Desktop panel", "--desktop")
    if name == "git":
        return [_carry_out("git", git_hook.changes(folder, remove=remove), advice=[], dry_run=dry_run)]
    if profile:
        with_profiles = [host.name for host in host_facts.with_profiles()]
        _require_among(name, with_profiles, "profiles", "--profile NAME")
    hosts = [registry.load(name)] if name else registry.load_all()
    found = [host for host in hosts if host.is_installed]
    if not found:
        *others, last = host_facts.names()
        any_host = f"{', '.join(others)} or {last}"
        raise NotFound(
            f"Found no {name or any_host} here. Install {'it' if name else 'one'} and run it once; "
            "or give any MCP client the command `tenfour mcp`."
        )
    scope = SetupScope(Path(checkout.root(str(folder))) if project else None, profile, desktop)
    if scope.project == Path.home():
        raise Invalid("Your home folder is no project. Change to one, or leave out --project.")
    if project and not name:  # Having no project settings is an error only in a host that was asked for.
        found = [host for host in found if host.has_project_settings]
    return [_set_up(host, scope, remove=remove, dry_run=dry_run) for host in found]


def _require_among(name: str | None, able: list[str], feature: str, flag: str) -> None:
    """Refuse a flag unless the host that was named is one of those with its feature."""
    if name not in able:
        titles = " or ".join(host_facts.of(each).title for each in able)
        raise Invalid(f"Only {titles} has {feature}. Run `tenfour setup {able[0]} {flag}`.")


def _set_up(host: Host, scope: SetupScope, *, remove: bool, dry_run: bool) -> SetupOutcome:
    advice = list(host.advice)
    if scope.project:
        advice.append("These files hold this machine's paths: do not commit them.")
    try:
        changes = plan_changes(host.install_items(scope), remove=remove)
        return _carry_out(host.name, changes, advice=[] if remove else advice, dry_run=dry_run)
    except (TenfourError, OSError) as error:
        return SetupOutcome(host.name, changes=[], advice=[], error=str(error))


def _carry_out(name: str, changes: list[FileChange], *, advice: list[str], dry_run: bool) -> SetupOutcome:
    made: list[str] = []
    for change in changes:
        try:
            if not dry_run:
                change.make()
        except TenfourError as error:
            return SetupOutcome(name, made, advice=[], error=str(error))
        except OSError as error:
            failure = f"Could not {change.description} ({error.strerror})."
            return SetupOutcome(
                name, made, advice=[], error=f"{failure} Make that writable and run this again."
            )
        made.append(change.description)
    return SetupOutcome(name, made, advice if made else [])
