"""Runs the project's check on the result of a landing, so that the branch has no say in what judges it.

The commands come from the target, and so does a script that the check starts.
"""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from tenfour.config import names, settings
from tenfour.config.secrets import Secrets
from tenfour.core.caller import Caller
from tenfour.core.hub import Hub
from tenfour.core.projects import trust
from tenfour.core.projects.trust import ProjectSettings
from tenfour.crews import checks, preparation, prompts
from tenfour.crews.branches.worktrees import WorktreeFolder
from tenfour.errors import Invalid, Refused, TenfourError
from tenfour.flows.steps.step_context import CommandContext
from tenfour.git import checkout, fast_forward, git_cli
from tenfour.teams.landing_targets import LandingTarget

_INTERPRETER = re.compile(r"(?:ba|z|da)?sh|python[\d.]*|node|ruby|perl|source|\.")
_STARTS_A_COMMAND = re.compile(r"[;&|(\n]+|\w+=.*|exec|env|time")


class CheckFailed(TenfourError):
    """The project's check did not pass on the result of a landing."""

    code = "check_failed"


@dataclass(kw_only=True)
class CallerContext(CommandContext):
    """Runs a project's commands for a caller, outside any run."""

    caller: Caller
    unique_marker: str

    @property
    def hub(self) -> Hub:
        return self.caller.hub

    @property
    def marker(self) -> str:
        return self.unique_marker


@contextmanager
def commands_for(caller: Caller) -> Iterator[CallerContext]:
    """Yield a context whose commands end with the block, or when the caller interrupts."""
    context = CallerContext(
        secrets=Secrets(caller.hub.settings),
        folder=Path(caller.folder),
        caller=caller,
        unique_marker=f"command:{names.new_id()}",
    )
    caller.interrupt.on_interrupt = context.stop
    try:
        if caller.interrupt.is_set:
            context.stop()
        yield context
    except KeyboardInterrupt:
        context.stop()
        raise


def prepare(
    context: CommandContext, folder: str, project: ProjectSettings, *, root: str, caller_root: str
) -> None:
    """Make a worktree ready as a crew's is, with copies from the checkout at `root`."""
    others = {caller_root, *fast_forward.checkouts(root)}
    preparation.prepare_from(
        context,
        folder,
        root=root,
        patterns=project.copy,
        commands=[project.setup] if project.setup else [],
        siblings=[each for each in others if os.path.realpath(each) != os.path.realpath(folder)],
    )


def judge(caller: Caller, target: LandingTarget, clones: WorktreeFolder, *, tip: str, commit: str) -> bool:
    """Raise unless the commit passes the target's check. Return False if the project has no check."""
    project = _settings_of(caller, target, tip)
    if not project.check:
        return False
    caller.callbacks.tell(f"Running the project's check on the result: {project.check}")
    scripts = _changed_scripts(project.check, target.root, tip, commit)
    with commands_for(caller) as context:
        for restored in [[], scripts] if scripts else [[]]:
            with clones.scratch(names.new_id(), commit) as folder:
                if restored:
                    git_cli.run(folder, "--literal-pathspecs", "checkout", tip, "--", *restored)
                prepare(
                    context,
                    folder,
                    project,
                    root=target.folders()[0],
                    caller_root=checkout.root(caller.folder),
                )
                result = checks.execute(context, project.check, folder=folder)
            if not result.has_passed:
                when = f" on this branch merged with {target.name}"
                if restored:
                    when += f", with {' and '.join(restored)} as {target.name} has it"
                raise CheckFailed(
                    prompts.failed_check(result, "The project's check", when), output=result.output
                )
    _require_check_kept(target, tip, commit)
    return True


def _settings_of(caller: Caller, target: LandingTarget, tip: str) -> ProjectSettings:
    """Return the first of the project's settings that has a check. The lander's own come last.

    No variable overrides them, since the lander chooses its own variables.
    """
    overrides = {settings.variable(f"project.{name}") for name in ProjectSettings._fields}
    variables = {name: value for name, value in os.environ.items() if name not in overrides}
    store, folders = caller.hub.store, target.folders()
    is_checked_out = fast_forward.checkouts(target.root).get(folders[0]) == target.name
    with _committed_settings(target.root, tip) as committed:
        places = [*map(Path, folders), Path(caller.folder)]
        places.insert(1 if is_checked_out else 0, committed)
        place = next(filter(_has_check, places), places[-1])
        owners = [Path(each) for each in folders] if place == committed else None
        return trust.project_settings(store, place, copied_from=owners, variables=variables)


@contextmanager
def _committed_settings(root: str, commit: str) -> Iterator[Path]:
    """Yield a temporary folder that holds a commit's project settings, which may be empty."""
    with TemporaryDirectory(prefix="tenfour-settings-") as folder:
        file = Path(folder, settings.PROJECT_FILE)
        file.parent.mkdir()
        wanted = f"{commit}:{settings.PROJECT_FILE}\n".encode()
        header, _, content = git_cli.run(
            root, "cat-file", "--batch", "--follow-symlinks", stdin=wanted
        ).partition(b"\n")
        file.write_bytes(content[:-1] if header.split()[1] == b"blob" else b"")
        yield Path(folder)


def _has_check(folder: Path) -> bool:
    return bool(
        settings.parse_text(settings.read_file(folder / settings.PROJECT_FILE).get("project.check", ""))
    )


def _require_check_kept(target: LandingTarget, tip: str, commit: str) -> None:
    """Refuse a commit after which no landing would be checked. A changed check has to be trusted again."""
    with (
        _committed_settings(target.root, tip) as before,
        _committed_settings(target.root, commit) as after,
        suppress(Invalid),
    ):
        if _has_check(after) or not _has_check(before):
            return
    raise Refused(
        f"With this branch, {settings.PROJECT_FILE} has no check, or cannot be read. Put the check back, or "
        "ask the user to merge the branch."
    )


def _changed_scripts(command: str, root: str, tip: str, commit: str) -> list[str]:
    """List the files that the command starts as programs, and that the commit has changed or removed."""
    lexer = shlex.shlex(command.replace("\n", "\n;"), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    started, is_program = set(), True
    with suppress(ValueError):  # The shell reports an open quote.
        for word in lexer:
            if is_program and word.startswith("-"):
                continue
            if is_program:
                started.add(os.path.normpath(word).replace(os.sep, "/"))
            runs_next = is_program and _INTERPRETER.fullmatch(os.path.basename(word))
            is_program = bool(runs_next or _STARTS_A_COMMAND.fullmatch(word))
    options = ("-z", "--name-only", "--no-renames", "--diff-filter=DMT")
    return [
        name for name in git_cli.run_for_list(root, "diff", *options, tip, commit, "--") if name in started
    ]
