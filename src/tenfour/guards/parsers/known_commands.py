"""The programs that the guard knows, and what each does to files.

`PROGRAMS` lists those that write to the files they are given, such as `cp` and `sed -i`. Options are told
from operands by the conventions of getopt.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from tenfour.guards.effects import FileWrite
from tenfour.guards.parsers.bash_words import UNKNOWN, locate
from tenfour.structs import Struct


class ParsedArguments:
    def __init__(self) -> None:
        self.options: list[tuple[str, str]] = []
        self.operands: list[str] = []
        self.separator: int | None = None  # how many operands came before `--`

    def has(self, names: str) -> bool:
        return bool(self.values(names))

    def values(self, names: str) -> list[str]:
        """Return the value at each use of any of these options. A flag's value is empty."""
        wanted = names.split()
        return [value for name, value in self.options if name in wanted]


class OptionGrammar(Struct):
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


def writes(
    folder: str, words: Iterable[str], *, tree: bool = False, partial: bool = False
) -> list[FileWrite]:
    """Return a write for each word that is known and names no device."""
    paths = (locate(folder, word) for word in words)
    return [FileWrite(path, tree, partial) for path in paths if path != UNKNOWN and not _is_device(path)]


def remove(arguments: ParsedArguments, folder: str) -> list[FileWrite]:
    recursive = arguments.has("-r -R --recursive")
    return [
        write._replace(removes=True)
        for word in arguments.operands
        for write in writes(folder, [word], tree=recursive and not _is_leaf(folder, word))
    ]


def move(arguments: ParsedArguments, folder: str) -> list[FileWrite]:
    found = []
    for source, target in _transfers(arguments, folder):
        if not (_keeps_existing(arguments) and os.path.lexists(locate(folder, target))):
            tree = _is_folder(folder, source)
            found += writes(folder, [source], tree=tree, partial=True) + writes(folder, [target], tree=tree)
    return [write._replace(relinks=True) for write in found]


def _copy(arguments: ParsedArguments, folder: str) -> Iterator[FileWrite]:
    recursive, keeps_existing = arguments.has("-r -R -a --recursive --archive"), _keeps_existing(arguments)
    pending = _transfers(arguments, folder)[::-1]
    while pending:
        source, target = pending.pop()
        tree = recursive and _is_folder(folder, source)
        if tree and os.path.isdir(locate(folder, target)):
            # The folders are merged, so the rest of the target is left alone.
            with suppress(OSError, ValueError):
                names = sorted(os.listdir(locate(folder, source)), reverse=True)
                pending += [(os.path.join(source, name), os.path.join(target, name)) for name in names]
        elif not (keeps_existing and os.path.lexists(locate(folder, target))):
            yield from writes(folder, [target], tree=tree)


def _keeps_existing(arguments: ParsedArguments) -> bool:
    return arguments.has("-n --no-clobber") or "none" in arguments.values("--update")


def _link(arguments: ParsedArguments, folder: str) -> Iterable[FileWrite]:
    if len(arguments.operands) == 1 and not arguments.has("-t --target-directory"):
        links = [_name(arguments.operands[0])]
    elif arguments.has("-n --no-dereference") and _is_leaf(folder, "".join(arguments.operands[-1:])):
        links = arguments.operands[-1:]
    else:
        links = [target for _, target in _transfers(arguments, folder)]
    return [write._replace(relinks=True) for write in writes(folder, links)]


def _install(arguments: ParsedArguments, folder: str) -> Iterable[FileWrite]:
    return _touch(arguments, folder) if arguments.has("-d --directory") else _copy(arguments, folder)


def _operands(arguments: ParsedArguments, folder: str) -> list[FileWrite]:
    return writes(folder, arguments.operands)


def _tee(arguments: ParsedArguments, folder: str) -> list[FileWrite]:
    return writes(folder, arguments.operands, partial=arguments.has("-a --append"))


def _touch(arguments: ParsedArguments, folder: str) -> list[FileWrite]:
    """Return the files that it creates. One that exists keeps its content."""
    return [
        each for each in writes(folder, arguments.operands, partial=True) if not os.path.exists(each.path)
    ]


def _dd(arguments: ParsedArguments, folder: str) -> list[FileWrite]:
    return writes(folder, [word.removeprefix("of=") for word in arguments.operands if word.startswith("of=")])


def _edit_in_place(script_options: str, arguments: ParsedArguments, folder: str) -> list[FileWrite]:
    if not arguments.has("-i --in-place"):
        return []
    operands = [word for word in arguments.operands if word]  # BSD sed is called as `sed -i ''`
    return writes(folder, operands if arguments.has(script_options) else operands[1:], partial=True)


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

PROGRAMS: dict[str, tuple[OptionGrammar, Callable[[ParsedArguments, str], Iterable[FileWrite]]]] = {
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
    "tee": (OptionGrammar(), _tee),
    "touch": (OptionGrammar("-d --date -r --reference -t"), _touch),
    "truncate": (OptionGrammar("-s --size -r --reference"), _operands),
    "unlink": (OptionGrammar(), remove),
}
