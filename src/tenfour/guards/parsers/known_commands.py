"""The programs that the guard knows, and what each does to files.

`PROGRAMS` lists those that write to the files they are given, such as `cp` and `sed -i`. `git_effects` covers
the git commands that write files, or that destroy, stash or commit uncommitted work. Both tell options from
operands by the conventions of getopt.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

from tenfour.guards.effects import ChangeKind, Effect, FileWrite, GitEffect
from tenfour.guards.parsers.bash_words import UNKNOWN, locate


@dataclass
class ParsedArguments:
    options: list[tuple[str, str]] = field(default_factory=list)
    operands: list[str] = field(default_factory=list)
    separator: int | None = None  # how many operands came before `--`

    def has(self, names: str) -> bool:
        return bool(self.values(names))

    def values(self, names: str) -> list[str]:
        """Return the value at each use of any of these options. A flag's value is empty."""
        wanted = names.split()
        return [value for name, value in self.options if name in wanted]


@dataclass(frozen=True)
class OptionGrammar:
    """One program's options, listed with spaces between. Any that is not listed is taken for a flag."""

    valued: str = ""  # take a value, attached or in the next word
    attached: str = ""  # take a value only if it is attached, as in `-i.bak`
    options_first: bool = False  # the first operand ends the options, as it does for `sudo`

    def parse(self, words: Sequence[str]) -> ParsedArguments:
        found = ParsedArguments()
        rest = iter(words)
        for word in rest:
            if word == "--":
                found.separator = len(found.operands)
                break
            if word.startswith("--"):
                name, equals, value = word.partition("=")
                needs_value = not equals and name in self.valued.split()
                found.options.append((name, next(rest, "") if needs_value else value))
            elif word.startswith("-") and word != "-":
                found.options += self._cluster(word, rest)
            else:
                found.operands.append(word)
                if self.options_first:
                    break
        found.operands += rest
        return found

    def _cluster(self, word: str, rest: Iterator[str]) -> Iterator[tuple[str, str]]:
        valued, attached = self.valued.split(), self.attached.split()
        for end, letter in enumerate(word[1:], start=2):
            name = f"-{letter}"
            if name in valued or name in attached:
                yield name, word[end:] or (next(rest, "") if name in valued else "")
                return
            yield name, ""


def writes(folder: str, words: Iterable[str], *, tree: bool = False) -> list[FileWrite]:
    """Return a write for each word that is known and names no device."""
    paths = (locate(folder, word) for word in words)
    return [FileWrite(path, tree) for path in paths if path != UNKNOWN and not _is_device(path)]


def remove(arguments: ParsedArguments, folder: str) -> list[FileWrite]:
    recursive = arguments.has("-r -R --recursive")
    return [
        write
        for word in arguments.operands
        for write in writes(folder, [word], tree=recursive and not _is_leaf(folder, word))
    ]


def move(arguments: ParsedArguments, folder: str) -> list[FileWrite]:
    return [
        write
        for source, target in _transfers(arguments, folder)
        for write in writes(folder, [source, target], tree=_is_folder(folder, source))
    ]


def _copy(arguments: ParsedArguments, folder: str) -> list[FileWrite]:
    recursive = arguments.has("-r -R -a --recursive --archive")
    return [
        write
        for source, target in _transfers(arguments, folder)
        for write in writes(folder, [target], tree=recursive and _is_folder(folder, source))
    ]


def _link(arguments: ParsedArguments, folder: str) -> list[FileWrite]:
    if len(arguments.operands) == 1 and not arguments.has("-t --target-directory"):
        return writes(folder, [_name(arguments.operands[0])])
    if arguments.has("-n --no-dereference") and _is_leaf(folder, "".join(arguments.operands[-1:])):
        return writes(folder, arguments.operands[-1:])
    return _copy(arguments, folder)


def _install(arguments: ParsedArguments, folder: str) -> list[FileWrite]:
    return _operands(arguments, folder) if arguments.has("-d --directory") else _copy(arguments, folder)


def _operands(arguments: ParsedArguments, folder: str) -> list[FileWrite]:
    return writes(folder, arguments.operands)


def _dd(arguments: ParsedArguments, folder: str) -> list[FileWrite]:
    return writes(folder, [word.removeprefix("of=") for word in arguments.operands if word.startswith("of=")])


def _edit_in_place(script_options: str, arguments: ParsedArguments, folder: str) -> list[FileWrite]:
    if not arguments.has("-i --in-place"):
        return []
    operands = [word for word in arguments.operands if word]  # BSD sed is called as `sed -i ''`
    return writes(folder, operands if arguments.has(script_options) else operands[1:])


def _transfers(arguments: ParsedArguments, folder: str) -> list[tuple[str, str]]:
    """Return each source of a `cp`, `mv`, `ln` or `install`, with where it ends up."""
    operands = arguments.operands + arguments.values("-t --target-directory")[-1:]
    if len(operands) < 2:
        return []
    *sources, target = operands
    into_folder = (
        arguments.has("-t --target-directory")
        or len(sources) > 1
        or target.endswith("/")
        or os.path.isdir(locate(folder, target))
    )
    if arguments.has("-T --no-target-directory") or not into_folder:
        return [(source, target) for source in sources]
    return [(source, os.path.join(target, _name(source))) for source in sources]


def _name(word: str) -> str:
    return os.path.basename(word.rstrip("/"))


def _is_device(path: str) -> bool:
    return path.startswith("/dev/") and not path.startswith("/dev/shm/")


def _is_leaf(folder: str, word: str) -> bool:
    """Return whether a path is known to have nothing beneath it. One that does not exist yet may have."""
    path = locate(folder, word)
    return os.path.isfile(path) or (os.path.islink(path) and not word.endswith("/"))


def _is_folder(folder: str, word: str) -> bool:
    return word.endswith("/") or (os.path.isdir(locate(folder, word)) and not _is_leaf(folder, word))


_TRANSFER = "-t --target-directory -S --suffix"
_SED_SCRIPT = "-e --expression -f --file"

PROGRAMS: dict[str, tuple[OptionGrammar, Callable[[ParsedArguments, str], list[FileWrite]]]] = {
    "cp": (OptionGrammar(_TRANSFER), _copy),
    "dd": (OptionGrammar(), _dd),
    "install": (OptionGrammar(f"{_TRANSFER} -m --mode -o --owner -g --group"), _install),
    "ln": (OptionGrammar(_TRANSFER), _link),
    "mv": (OptionGrammar(_TRANSFER), move),
    "perl": (
        OptionGrammar("-e -E -I", attached="-i -M -m -F -C -d -D -x", options_first=True),
        partial(_edit_in_place, "-e -E"),
    ),
    "rm": (OptionGrammar(), remove),
    "rmdir": (OptionGrammar(), _operands),
    "sed": (
        OptionGrammar(f"{_SED_SCRIPT} -l --line-length", attached="-i"),
        partial(_edit_in_place, _SED_SCRIPT),
    ),
    "tee": (OptionGrammar(), _operands),
    "touch": (OptionGrammar("-d --date -r --reference -t"), _operands),
    "truncate": (OptionGrammar("-s --size -r --reference"), _operands),
    "unlink": (OptionGrammar(), _operands),
}

_GIT_OPTIONS = OptionGrammar("-C -c --git-dir --work-tree --namespace --config-env", options_first=True)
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


def git_effects(words: Sequence[str], folder: str) -> Sequence[Effect]:
    """Return what `git` would do with these arguments."""
    outer = _GIT_OPTIONS.parse(words)
    name, *rest = outer.operands or [""]
    if name not in _GIT_SUBCOMMANDS:
        return []
    grammar, read = _GIT_SUBCOMMANDS[name]
    arguments = grammar.parse(rest)
    if arguments.has("-h --help --dry-run") or (name in _DRY_RUN_WITH_N and arguments.has("-n")):
        return []
    return read(arguments, reduce(locate, filter(None, outer.values("-C --work-tree")), folder))


def _git_effect(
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


def _git_add(arguments: ParsedArguments, folder: str) -> list[GitEffect]:
    if not arguments.operands and not arguments.has("-A --all -u --update"):
        return []
    return _git_effect(
        "add", folder, "tracked" if arguments.has("-u --update") else "all", arguments.operands
    )


def _git_checkout(arguments: ParsedArguments, folder: str) -> list[GitEffect]:
    operands, revisions = arguments.operands, arguments.separator
    if revisions is None:
        # Git asks whether the first operand is a revision. Whether it is a path is the nearest cheap test.
        is_path = bool(operands) and not arguments.has("-b -B --orphan") and _is_pathspec(folder, operands[0])
        revisions = 0 if is_path else 1
    revision = _revision(operands[:revisions])
    if operands[revisions:] or arguments.has("-f --force"):
        return _git_effect("checkout", folder, "tracked", operands[revisions:], revision=revision)
    if not _leaves_head(operands):
        return []
    return _git_effect(
        "checkout", folder, "all", instead=_NEW_WORKTREE, revision=revision, only_switches=True
    )


def _git_clean(arguments: ParsedArguments, folder: str) -> list[GitEffect]:
    return _git_effect(
        "clean", folder, "untracked", arguments.operands or ["."], takes_ignored=arguments.has("-x -X")
    )


def _git_commit(arguments: ParsedArguments, folder: str) -> list[GitEffect]:
    if arguments.has("-a --all"):
        return _git_effect("commit", folder, "tracked")
    named = _git_effect("commit", folder, "tracked", arguments.operands) if arguments.operands else []
    takes_index = arguments.has("-i --include") or not (arguments.operands or arguments.has("-o --only"))
    return named + (_git_effect("commit", folder, "staged") if takes_index else [])


def _git_reset(arguments: ParsedArguments, folder: str) -> list[GitEffect]:
    destroys = arguments.has("--hard --merge --keep")
    return _git_effect("reset", folder, "tracked", revision=_revision(arguments.operands)) if destroys else []


def _git_restore(arguments: ParsedArguments, folder: str) -> list[GitEffect]:
    index_only = arguments.has("-S --staged") and not arguments.has("-W --worktree")
    return (
        _git_effect(
            "restore",
            folder,
            "tracked",
            arguments.operands,
            revision=_revision(arguments.values("-s --source")),
        )
        if arguments.operands and not index_only
        else []
    )


def _git_rm(arguments: ParsedArguments, folder: str) -> Sequence[Effect]:
    return [] if arguments.has("--cached") else remove(arguments, folder)


def _git_stash(arguments: ParsedArguments, folder: str) -> list[GitEffect]:
    operands = arguments.operands
    action, *pathspecs = operands if operands and arguments.separator != 0 else ["push", *operands]
    if action not in ("push", "save"):
        return []
    takes: ChangeKind = "all" if arguments.has("-u --include-untracked -a --all") else "tracked"
    if arguments.has("-S --staged"):
        takes = "staged"
    return _git_effect(
        "stash", folder, takes, pathspecs if action == "push" else (), takes_ignored=arguments.has("-a --all")
    )


def _git_switch(arguments: ParsedArguments, folder: str) -> list[GitEffect]:
    forced = arguments.has("-f --force --discard-changes --orphan")
    if not (forced or _leaves_head(arguments.operands)):
        return []
    return _git_effect(
        "switch", folder, "all", revision=_revision(arguments.operands), only_switches=not forced
    )


def _git_worktree(arguments: ParsedArguments, folder: str) -> list[GitEffect]:
    match arguments.operands:
        case ["remove", worktree]:
            beside = locate(folder, f"../{worktree}")  # git also takes the last part of its path
            place = (
                beside
                if not os.path.exists(locate(folder, worktree)) and os.path.isdir(beside)
                else locate(folder, worktree)
            )
            return _git_effect("worktree remove", place, "all") if place != UNKNOWN else []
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
_GIT_SUBCOMMANDS: dict[str, tuple[OptionGrammar, Callable[[ParsedArguments, str], Sequence[Effect]]]] = {
    "add": (OptionGrammar("--chmod"), _git_add),
    "checkout": (OptionGrammar("-b -B --orphan --conflict"), _git_checkout),
    "clean": (OptionGrammar("-e --exclude"), _git_clean),
    "commit": (_COMMIT, _git_commit),
    "mv": (OptionGrammar(), move),
    "reset": (OptionGrammar(), _git_reset),
    "restore": (OptionGrammar("-s --source --conflict"), _git_restore),
    "rm": (OptionGrammar(), _git_rm),
    "stash": (OptionGrammar("-m --message"), _git_stash),
    "switch": (OptionGrammar("-c --create -C --force-create --orphan --conflict"), _git_switch),
    "worktree": (OptionGrammar(), _git_worktree),
}
