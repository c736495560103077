"""`tenfour setup`: one host's trouble does not keep the others from being set up."""

from pathlib import Path

from tenfour.errors import Invalid, NotFound, TenfourError
from tenfour.git import checkout
from tenfour.hosts import registry
from tenfour.hosts.host_spec import Host, SetupScope
from tenfour.hosts.setup import file_changes, git_hook
from tenfour.hosts.setup.command_lines import SetupOutcome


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
    if desktop and name != "hermes":
        raise Invalid("Only Hermes has a Desktop panel. Run `tenfour setup hermes --desktop`.")
    if name == "git":
        return [_carry_out("git", git_hook.changes(folder, remove=remove), [], dry_run)]
    if profile and name != "hermes":
        raise Invalid("Only Hermes has profiles. Run `tenfour setup hermes --profile NAME`.")
    found = [host for host in map(registry.load, [name] if name else registry.NAMES) if host.is_installed]
    if not found:
        any_host = f"{', '.join(registry.NAMES[:-1])} or {registry.NAMES[-1]}"
        raise NotFound(
            f"Found no {name or any_host} here. Install {'it' if name else 'one'} and run it once; "
            "or give any MCP client the command `tenfour mcp`."
        )
    scope = SetupScope(Path(checkout.root(str(folder))) if project else None, profile, desktop)
    if scope.project == Path.home():
        raise Invalid("Your home folder is no project. Change to one, or leave out --project.")
    # Hermes has no settings for one project, which is a fault only if it was asked for.
    return [
        _set_up(host, scope, remove, dry_run)
        for host in found
        if name or not (project and host.name == "hermes")
    ]


def _set_up(host: Host, scope: SetupScope, remove: bool, dry_run: bool) -> SetupOutcome:
    advice = [
        *host.advice,
        *["These files hold this machine's paths: do not commit them."] * bool(scope.project),
    ]
    try:
        changes = file_changes.plan(host.pieces(scope), remove=remove)
        return _carry_out(host.name, changes, [] if remove else advice, dry_run)
    except (TenfourError, OSError) as error:
        return SetupOutcome(host.name, [], [], str(error))


def _carry_out(
    name: str, changes: list[file_changes.FileChange], advice: list[str], dry_run: bool
) -> SetupOutcome:
    made: list[str] = []
    for change in changes:
        try:
            if not dry_run:
                change.make()
        except TenfourError as error:
            return SetupOutcome(name, made, [], str(error))
        except OSError as error:
            failure = f"Could not {change.description} ({error.strerror})."
            return SetupOutcome(name, made, [], f"{failure} Make that writable and run this again.")
        made.append(change.description)
    return SetupOutcome(name, made, advice if made else [])
