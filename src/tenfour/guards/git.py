"""The git commands that write files, or that destroy or absorb uncommitted work."""

import os
import re
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from tenfour.guards import commands
from tenfour.guards.effects import Effect, Sweep, Work
from tenfour.guards.options import Arguments, Grammar
from tenfour.guards.words import UNKNOWN, locate

_GLOBAL = Grammar("-C -c --git-dir --work-tree --namespace --config-env", options_first=True)
_EXCLUSION = re.compile(r":([!^]|\([\w,]*exclude)")

_NEW_WORKTREE = "git worktree add FOLDER BRANCH"
_RESTORE = "git restore -- YOUR_FILES"
_INSTEAD = {
    "add": "git add -- YOUR_FILES",
    "checkout": _RESTORE,
    "clean": "git clean -f -- YOUR_FILES",
    "commit": "git commit -m MESSAGE -- YOUR_FILES",
    "reset": "git restore --staged --worktree -- YOUR_FILES",
    "restore": _RESTORE,
    "stash": "git stash push -- YOUR_FILES",
    "switch": _NEW_WORKTREE,
    "worktree remove": "git worktree list",
}


def effects(words: Sequence[str], folder: str) -> Sequence[Effect]:
    """What `git` would do with these arguments."""
    outer = _GLOBAL.parse(words)
    name, *rest = outer.operands or [""]
    if name not in _SUBCOMMANDS:
        return []
    grammar, read = _SUBCOMMANDS[name]
    arguments = grammar.parse(rest)
    if arguments.has("-h --help --dry-run") or (name in _DRY_RUN_WITH_N and arguments.has("-n")):
        return []
    return read(arguments, reduce(locate, filter(None, outer.values("-C --work-tree")), folder))


def _sweep(
    name: str, folder: str, takes: Work, pathspecs: Sequence[str] = (), instead: str = "", **more: Any
) -> list[Sweep]:
    included = [spec for spec in pathspecs if not _EXCLUSION.match(spec)]
    paths = tuple(locate(folder, spec) for spec in included)
    if UNKNOWN in paths or any(spec.startswith(":") for spec in included):  # these may reach anywhere
        paths = ()
    return [Sweep(folder, f"git {name}", paths, instead or _INSTEAD[name], takes, **more)]


def _revision(words: Sequence[str]) -> str:
    word = words[0] if words else ""
    return "@{-1}" if word == "-" else "" if UNKNOWN in word else word


def _add(arguments: Arguments, folder: str) -> list[Sweep]:
    if not arguments.operands and not arguments.has("-A --all -u --update"):
        return []
    return _sweep("add", folder, "tracked" if arguments.has("-u --update") else "all", arguments.operands)


def _checkout(arguments: Arguments, folder: str) -> list[Sweep]:
    operands, revisions = arguments.operands, arguments.separator
    if revisions is None:
        # Git asks whether the first operand is a revision. Whether it is a path is the nearest cheap test.
        is_path = bool(operands) and not arguments.has("-b -B --orphan") and _is_pathspec(folder, operands[0])
        revisions = 0 if is_path else 1
    revision = _revision(operands[:revisions])
    if operands[revisions:] or arguments.has("-f --force"):
        return _sweep("checkout", folder, "tracked", operands[revisions:], revision=revision)
    if not _leaves_head(operands):
        return []
    return _sweep("checkout", folder, "all", instead=_NEW_WORKTREE, revision=revision, only_switches=True)


def _clean(arguments: Arguments, folder: str) -> list[Sweep]:
    return _sweep(
        "clean", folder, "untracked", arguments.operands or ["."], takes_ignored=arguments.has("-x -X")
    )


def _commit(arguments: Arguments, folder: str) -> list[Sweep]:
    if arguments.has("-a --all"):
        return _sweep("commit", folder, "tracked")
    named = _sweep("commit", folder, "tracked", arguments.operands) if arguments.operands else []
    takes_index = arguments.has("-i --include") or not (arguments.operands or arguments.has("-o --only"))
    return named + (_sweep("commit", folder, "staged") if takes_index else [])


def _reset(arguments: Arguments, folder: str) -> list[Sweep]:
    destroys = arguments.has("--hard --merge --keep")
    return _sweep("reset", folder, "tracked", revision=_revision(arguments.operands)) if destroys else []


def _restore(arguments: Arguments, folder: str) -> list[Sweep]:
    index_only = arguments.has("-S --staged") and not arguments.has("-W --worktree")
    return (
        _sweep(
            "restore",
            folder,
            "tracked",
            arguments.operands,
            revision=_revision(arguments.values("-s --source")),
        )
        if arguments.operands and not index_only
        else []
    )


def _rm(arguments: Arguments, folder: str) -> Sequence[Effect]:
    return [] if arguments.has("--cached") else commands.remove(arguments, folder)


def _stash(arguments: Arguments, folder: str) -> list[Sweep]:
    operands = arguments.operands
    action, *pathspecs = operands if operands and arguments.separator != 0 else ["push", *operands]
    if action not in ("push", "save"):
        return []
    takes: Work = "all" if arguments.has("-u --include-untracked -a --all") else "tracked"
    if arguments.has("-S --staged"):
        takes = "staged"
    return _sweep(
        "stash", folder, takes, pathspecs if action == "push" else (), takes_ignored=arguments.has("-a --all")
    )


def _switch(arguments: Arguments, folder: str) -> list[Sweep]:
    forced = arguments.has("-f --force --discard-changes --orphan")
    if not (forced or _leaves_head(arguments.operands)):
        return []
    return _sweep("switch", folder, "all", revision=_revision(arguments.operands), only_switches=not forced)


def _worktree(arguments: Arguments, folder: str) -> list[Sweep]:
    match arguments.operands:
        case ["remove", worktree]:
            beside = locate(folder, f"../{worktree}")  # git also takes the last part of its path
            place = (
                beside
                if not os.path.exists(locate(folder, worktree)) and os.path.isdir(beside)
                else locate(folder, worktree)
            )
            return _sweep("worktree remove", place, "all") if place != UNKNOWN else []
    return []


def _leaves_head(revisions: list[str]) -> bool:
    return bool(revisions) and revisions[0] not in ("HEAD", "@")


def _is_pathspec(folder: str, word: str) -> bool:
    """No branch's name holds a wildcard or starts with a colon. An unknown word is given the doubt."""
    return bool(re.search(rf"^:|[*?\[{UNKNOWN}]", word)) or os.path.lexists(locate(folder, word))


_DRY_RUN_WITH_N = {"add", "clean", "mv", "rm"}
_COMMIT = Grammar(
    "-m --message -F --file -C --reuse-message -c --reedit-message -t --template"
    " --author --date --cleanup --fixup --squash --trailer",
    attached="-S -u",
)
_SUBCOMMANDS: dict[str, tuple[Grammar, Callable[[Arguments, str], Sequence[Effect]]]] = {
    "add": (Grammar("--chmod"), _add),
    "checkout": (Grammar("-b -B --orphan --conflict"), _checkout),
    "clean": (Grammar("-e --exclude"), _clean),
    "commit": (_COMMIT, _commit),
    "mv": (Grammar(), commands.move),
    "reset": (Grammar(), _reset),
    "restore": (Grammar("-s --source --conflict"), _restore),
    "rm": (Grammar(), _rm),
    "stash": (Grammar("-m --message"), _stash),
    "switch": (Grammar("-c --create -C --force-create --orphan --conflict"), _switch),
    "worktree": (Grammar(), _worktree),
}
