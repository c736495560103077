"""The git commands that write files, or that destroy or absorb uncommitted work."""

import os
import re
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from tenfour.guards.effects import ChangeKind, Effect, GitEffect
from tenfour.guards.parsers import file_commands
from tenfour.guards.parsers.bash_words import UNKNOWN, locate
from tenfour.guards.parsers.options import OptionGrammar, ParsedArguments

_GLOBAL = OptionGrammar("-C -c --git-dir --work-tree --namespace --config-env", options_first=True)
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
    """Return what `git` would do with these arguments."""
    outer = _GLOBAL.parse(words)
    name, *rest = outer.operands or [""]
    if name not in _SUBCOMMANDS:
        return []
    grammar, read = _SUBCOMMANDS[name]
    arguments = grammar.parse(rest)
    if arguments.has("-h --help --dry-run") or (name in _DRY_RUN_WITH_N and arguments.has("-n")):
        return []
    return read(arguments, reduce(locate, filter(None, outer.values("-C --work-tree")), folder))


def _effect(
    name: str, folder: str, takes: ChangeKind, pathspecs: Sequence[str] = (), instead: str = "", **more: Any
) -> list[GitEffect]:
    included = [spec for spec in pathspecs if not _EXCLUSION.match(spec)]
    paths = tuple(locate(folder, spec) for spec in included)
    if UNKNOWN in paths or any(spec.startswith(":") for spec in included):  # these may reach anywhere
        paths = ()
    instead = instead or _INSTEAD[name]
    return [GitEffect(folder, command=f"git {name}", paths=paths, instead=instead, takes=takes, **more)]


def _revision(words: Sequence[str]) -> str:
    word = words[0] if words else ""
    if word == "-":
        return "@{-1}"
    return "" if UNKNOWN in word else word


def _add(arguments: ParsedArguments, folder: str) -> list[GitEffect]:
    if not arguments.operands and not arguments.has("-A --all -u --update"):
        return []
    return _effect("add", folder, "tracked" if arguments.has("-u --update") else "all", arguments.operands)


def _checkout(arguments: ParsedArguments, folder: str) -> list[GitEffect]:
    operands, revisions = arguments.operands, arguments.separator
    if revisions is None:
        # Git asks whether the first operand is a revision. Whether it is a path is the nearest cheap test.
        is_path = bool(operands) and not arguments.has("-b -B --orphan") and _is_pathspec(folder, operands[0])
        revisions = 0 if is_path else 1
    revision = _revision(operands[:revisions])
    if operands[revisions:] or arguments.has("-f --force"):
        return _effect("checkout", folder, "tracked", operands[revisions:], revision=revision)
    if not _leaves_head(operands):
        return []
    return _effect("checkout", folder, "all", instead=_NEW_WORKTREE, revision=revision, only_switches=True)


def _clean(arguments: ParsedArguments, folder: str) -> list[GitEffect]:
    return _effect(
        "clean", folder, "untracked", arguments.operands or ["."], takes_ignored=arguments.has("-x -X")
    )


def _commit(arguments: ParsedArguments, folder: str) -> list[GitEffect]:
    if arguments.has("-a --all"):
        return _effect("commit", folder, "tracked")
    named = _effect("commit", folder, "tracked", arguments.operands) if arguments.operands else []
    takes_index = arguments.has("-i --include") or not (arguments.operands or arguments.has("-o --only"))
    return named + (_effect("commit", folder, "staged") if takes_index else [])


def _reset(arguments: ParsedArguments, folder: str) -> list[GitEffect]:
    destroys = arguments.has("--hard --merge --keep")
    return _effect("reset", folder, "tracked", revision=_revision(arguments.operands)) if destroys else []


def _restore(arguments: ParsedArguments, folder: str) -> list[GitEffect]:
    index_only = arguments.has("-S --staged") and not arguments.has("-W --worktree")
    return (
        _effect(
            "restore",
            folder,
            "tracked",
            arguments.operands,
            revision=_revision(arguments.values("-s --source")),
        )
        if arguments.operands and not index_only
        else []
    )


def _rm(arguments: ParsedArguments, folder: str) -> Sequence[Effect]:
    return [] if arguments.has("--cached") else file_commands.remove(arguments, folder)


def _stash(arguments: ParsedArguments, folder: str) -> list[GitEffect]:
    operands = arguments.operands
    action, *pathspecs = operands if operands and arguments.separator != 0 else ["push", *operands]
    if action not in ("push", "save"):
        return []
    takes: ChangeKind = "all" if arguments.has("-u --include-untracked -a --all") else "tracked"
    if arguments.has("-S --staged"):
        takes = "staged"
    return _effect(
        "stash", folder, takes, pathspecs if action == "push" else (), takes_ignored=arguments.has("-a --all")
    )


def _switch(arguments: ParsedArguments, folder: str) -> list[GitEffect]:
    forced = arguments.has("-f --force --discard-changes --orphan")
    if not (forced or _leaves_head(arguments.operands)):
        return []
    return _effect("switch", folder, "all", revision=_revision(arguments.operands), only_switches=not forced)


def _worktree(arguments: ParsedArguments, folder: str) -> list[GitEffect]:
    match arguments.operands:
        case ["remove", worktree]:
            beside = locate(folder, f"../{worktree}")  # git also takes the last part of its path
            place = (
                beside
                if not os.path.exists(locate(folder, worktree)) and os.path.isdir(beside)
                else locate(folder, worktree)
            )
            return _effect("worktree remove", place, "all") if place != UNKNOWN else []
    return []


def _leaves_head(revisions: list[str]) -> bool:
    return bool(revisions) and revisions[0] not in ("HEAD", "@")


def _is_pathspec(folder: str, word: str) -> bool:
    """Guess whether a word is a path. A branch's name has no wildcard and no leading colon."""
    return bool(re.search(rf"^:|[*?\[{UNKNOWN}]", word)) or os.path.lexists(locate(folder, word))


_DRY_RUN_WITH_N = {"add", "clean", "mv", "rm"}
_COMMIT = OptionGrammar(
    "-m --message -F --file -C --reuse-message -c --reedit-message -t --template"
    " --author --date --cleanup --fixup --squash --trailer",
    attached="-S -u",
)
_SUBCOMMANDS: dict[str, tuple[OptionGrammar, Callable[[ParsedArguments, str], Sequence[Effect]]]] = {
    "add": (OptionGrammar("--chmod"), _add),
    "checkout": (OptionGrammar("-b -B --orphan --conflict"), _checkout),
    "clean": (OptionGrammar("-e --exclude"), _clean),
    "commit": (_COMMIT, _commit),
    "mv": (OptionGrammar(), file_commands.move),
    "reset": (OptionGrammar(), _reset),
    "restore": (OptionGrammar("-s --source --conflict"), _restore),
    "rm": (OptionGrammar(), _rm),
    "stash": (OptionGrammar("-m --message"), _stash),
    "switch": (OptionGrammar("-c --create -C --force-create --orphan --conflict"), _switch),
    "worktree": (OptionGrammar(), _worktree),
}
