"""The programs that write to the files they are given, and which files those are."""

import os
from collections.abc import Callable, Iterable
from functools import partial

from tenfour.guards.effects import FileWrite
from tenfour.guards.parsers.bash_words import UNKNOWN, locate
from tenfour.guards.parsers.options import OptionGrammar, ParsedArguments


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
