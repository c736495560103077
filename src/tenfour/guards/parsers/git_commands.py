"""The git commands that the guard knows, and whose work each could reach.

They are those that write files, that destroy, stash or commit uncommitted work, and that drop a commit, a
stash or a worktree. A command whose folder or paths are known only at run time gives no effect.
"""

import os
import re
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from tenfour.git import checkout
from tenfour.guards.effects import ALL_STASHES, ChangeKind, Effect, GitEffect
from tenfour.guards.parsers.bash_words import UNKNOWN, locate
from tenfour.guards.parsers.known_commands import OptionGrammar, ParsedArguments, move, remove

_GIT_OPTIONS = OptionGrammar("-C -c --git-dir --work-tree --namespace --config-env", options_first=True)
_PATHSPEC = re.compile(r"(?::\((?P<long>[^)]*)\)|:(?P<short>[/!^]*):?)?(?P<path>.*)", re.DOTALL)
_SHORT_MAGIC = {"/": "top", "!": "exclude", "^": "exclude"}

_NEW_WORKTREE = "git worktree add FOLDER BRANCH"
_RESTORE = "git restore -- YOUR_FILES"
_INSTEAD = {
    "add": "git add -- YOUR_FILES",
    "checkout": _RESTORE,
    "clean": "git clean -f -- YOUR_FILES",
    "commit": "git commit -m MESSAGE -- YOUR_FILES",
    "push": "git push --no-verify",
    "reset": "git restore --staged --worktree -- YOUR_FILES",
    "restore": _RESTORE,
    "stash": "git stash push -- YOUR_FILES",
    "switch": _NEW_WORKTREE,
    "worktree move": "git worktree list",
    "worktree remove": "git worktree list",
}


def git_effects(words: Sequence[str], folder: str) -> Sequence[Effect]:
    """Return what `git` would do with these arguments."""
    outer = _GIT_OPTIONS.parse(words)
    name, *rest = outer.operands or [""]
    folder = reduce(locate, filter(None, outer.values("-C --work-tree")), folder)
    if name not in _SUBCOMMANDS or folder == UNKNOWN:
        return []
    grammar, read = _SUBCOMMANDS[name]
    arguments = grammar.parse(rest)
    if arguments.has("-h --help --dry-run") or (name in _DRY_RUN_WITH_N and arguments.has("-n")):
        return []
    return [] if arguments.has("--pathspec-from-file") else read(arguments, folder)


def pre_commit_effects(words: Sequence[str], folder: str) -> list[GitEffect]:
    """Return what `pre-commit` would do. Without a list of files, it stashes what is unstaged."""
    arguments = OptionGrammar().parse(words)
    runs = not words or words[0] == "run"
    if not runs or arguments.has("-a --all-files --files -h --help") or folder == UNKNOWN:
        return []
    instead = "pre-commit run --files YOUR_FILES"
    return [GitEffect(folder, command="pre-commit run", paths=(), instead=instead, takes="tracked")]


def _effect(
    name: str, folder: str, takes: ChangeKind, pathspecs: Sequence[str] = (), instead: str = "", **more: Any
) -> list[GitEffect]:
    parsed = [_pathspec(folder, spec) for spec in pathspecs]
    included = [path for path, is_excluded in parsed if not is_excluded]
    excluded = tuple(path for path, is_excluded in parsed if is_excluded)
    known = tuple(path for path in included if path != UNKNOWN)
    if UNKNOWN in excluded or (included and not known):
        takes, excluded = "nothing", ()
    instead = instead or _INSTEAD[name]
    return [
        GitEffect(
            folder,
            command=f"git {name}",
            paths=known,
            excluded=excluded,
            instead=instead,
            takes=takes,
            **more,
        )
    ]


def _pathspec(folder: str, word: str) -> tuple[str, bool]:
    """Return the absolute path that a pathspec names, and whether it is an exclusion."""
    match = _PATHSPEC.fullmatch(word)
    assert match
    magic = {_SHORT_MAGIC[sign] for sign in match["short"] or ""}
    magic.update(filter(None, (match["long"] or "").split(",")))
    if magic - {"top", "exclude", "literal"}:
        return UNKNOWN, "exclude" in magic
    return locate(
        checkout.root(folder) if "top" in magic else folder, match["path"] or "."
    ), "exclude" in magic


def _revision(words: Sequence[str]) -> str:
    word = words[0] if words else ""
    if word == "-":
        return "@{-1}"
    return "" if UNKNOWN in word else word


def _add(arguments: ParsedArguments, folder: str) -> list[GitEffect]:
    if arguments.has("-N --intent-to-add") or not (
        arguments.operands or arguments.has("-A --all -u --update")
    ):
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
    takes: ChangeKind = "all" if _leaves_head(operands) else "nothing"
    return _effect("checkout", folder, takes, instead=_NEW_WORKTREE, revision=revision, only_switches=True)


def _clean(arguments: ParsedArguments, folder: str) -> list[GitEffect]:
    kept = [pattern.strip("/") for pattern in arguments.values("-e --exclude") if not arguments.has("-X")]
    exclusions = [f":!{spec}" for each in kept for spec in (each, f"*/{each}", f"*/{each}/*")]
    forced_twice = len(arguments.values("-f --force")) > 1
    return _effect(
        "clean",
        folder,
        "ignored" if arguments.has("-X") else "untracked",
        (arguments.operands or ["."]) + exclusions,
        takes_ignored=arguments.has("-x -X"),
        removes_checkouts=forced_twice and bool(arguments.has("-d") or arguments.operands),
    )


def _commit(arguments: ParsedArguments, folder: str) -> list[GitEffect]:
    effect = partial(
        _effect,
        "commit",
        folder,
        moves_to="HEAD^@" if arguments.has("--amend") else "",  # which means its parents, if it has any
        hooks=() if arguments.has("-n --no-verify") else ("pre-commit", "commit-msg"),
    )
    if arguments.has("-a --all"):
        return effect("tracked")
    if not arguments.operands:
        return effect("nothing" if arguments.has("-o --only") else "staged")
    return effect("tracked", arguments.operands) + (effect("staged") if arguments.has("-i --include") else [])


def _integrate(name: str, arguments: ParsedArguments, folder: str) -> list[GitEffect]:
    """Read a command that brings in commits. Which files those change is left to be observed."""
    if arguments.has("--abort --skip"):
        # A rebase resets every file. The others keep what is not staged.
        takes: ChangeKind = "tracked" if name == "rebase" else "staged"
        moves_to = "--branches" if name == "rebase" and arguments.has("--abort") else ""
        option = "--abort" if arguments.has("--abort") else "--skip"
        instead = f"git {name} --continue"
        return _effect(f"{name} {option}", folder, takes, instead=instead, aborts=True, moves_to=moves_to)
    if arguments.has("--autostash"):
        return _effect(f"{name} --autostash", folder, "tracked", instead="git fetch && git merge BRANCH")
    return []


def _push(arguments: ParsedArguments, folder: str) -> list[GitEffect]:
    return [] if arguments.has("--no-verify") else _effect("push", folder, "nothing", hooks=("pre-push",))


def _reset(arguments: ParsedArguments, folder: str) -> list[GitEffect]:
    operands = arguments.operands
    names_revision = len(operands) == 1 and arguments.separator != 0 and not _is_pathspec(folder, operands[0])
    moves_to = _revision(operands) if names_revision and _leaves_head(operands) else ""
    if arguments.has("--hard --merge --keep"):
        return _effect("reset", folder, "tracked", revision=_revision(operands), moves_to=moves_to)
    return _effect("reset", folder, "nothing", moves_to=moves_to) if moves_to else []


def _restore(arguments: ParsedArguments, folder: str) -> list[GitEffect]:
    index_only = arguments.has("-S --staged") and not arguments.has("-W --worktree")
    if index_only or not arguments.operands:
        return []
    revision = _revision(arguments.values("-s --source"))
    return _effect("restore", folder, "tracked", arguments.operands, revision=revision)


def _rm(arguments: ParsedArguments, folder: str) -> Sequence[Effect]:
    return [] if arguments.has("--cached") else remove(arguments, folder)


def _stash(arguments: ParsedArguments, folder: str) -> list[GitEffect]:
    operands = arguments.operands
    action, *rest = operands if operands and arguments.separator != 0 else ["push", *operands]
    if action in ("pop", "drop", "clear", "branch"):
        named = rest[1:] if action == "branch" else rest
        stash = ALL_STASHES if action == "clear" else _revision(named or ["0"])
        return _effect(
            f"stash {action}",
            folder,
            "nothing",
            instead=f"git stash {'drop' if action == 'clear' else action} YOUR_STASH",
            drops_stash=f"stash@{{{stash}}}" if stash.isdigit() else stash,
        )
    if action not in ("push", "save"):
        return []
    takes: ChangeKind = "all" if arguments.has("-u --include-untracked -a --all") else "tracked"
    if arguments.has("-S --staged"):
        takes = "staged"
    pathspecs = rest if action == "push" else ()
    return _effect("stash", folder, takes, pathspecs, takes_ignored=arguments.has("-a --all"))


def _switch(arguments: ParsedArguments, folder: str) -> list[GitEffect]:
    forced = arguments.has("-f --force --discard-changes --orphan")
    takes: ChangeKind = "all" if forced or _leaves_head(arguments.operands) else "nothing"
    return _effect("switch", folder, takes, revision=_revision(arguments.operands), only_switches=not forced)


def _worktree(arguments: ParsedArguments, folder: str) -> list[GitEffect]:
    match arguments.operands:
        case ["remove", worktree] if UNKNOWN in worktree:
            # It may be any of them. Naming each one has it observed.
            listed = checkout.worktrees(checkout.root(folder))
            return [effect for each in listed for effect in _effect("worktree remove", each, "nothing")]
        case ["remove" | "move" as action, worktree, *_]:
            place = locate(folder, worktree)
            if not os.path.exists(place):  # git also takes the end of a worktree's path
                listed = checkout.worktrees(checkout.root(folder))
                place = next((each for each in listed if each.endswith(f"/{worktree}")), place)
            if place != UNKNOWN:
                return _effect(f"worktree {action}", place, "all", removes_checkouts=True)
    return []


def _leaves_head(revisions: list[str]) -> bool:
    return bool(revisions) and revisions[0] not in ("HEAD", "@")


def _is_pathspec(folder: str, word: str) -> bool:
    """Return whether a word is a path. A branch's name has no wildcard and no leading colon."""
    return bool(re.search(rf"^:|[*?\[{UNKNOWN}]", word)) or os.path.lexists(locate(folder, word))


_DRY_RUN_WITH_N = {"add", "clean", "mv", "push", "rm"}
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
    "mv": (OptionGrammar(), move),
    "push": (OptionGrammar("-o --push-option"), _push),
    "reset": (OptionGrammar(), _reset),
    "restore": (OptionGrammar("-s --source --conflict"), _restore),
    "rm": (OptionGrammar(), _rm),
    "stash": (OptionGrammar("-m --message"), _stash),
    "switch": (OptionGrammar("-c --create -C --force-create --orphan --conflict"), _switch),
    "worktree": (OptionGrammar(), _worktree),
    **{
        name: (OptionGrammar(attached="-s -X -S"), partial(_integrate, name))
        for name in ("am", "cherry-pick", "merge", "pull", "rebase", "revert")
    },
}
