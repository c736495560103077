"""Expands a word as the shell would: quotes, `~`, variables, braces and globs.

A word is first rewritten as a pattern in which all that was quoted is escaped. The later steps then need
know nothing of quotes.
"""

import glob
import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from tenfour.core.files import patterns
from tenfour.core.files.patterns import MAX_LENGTH, unescape
from tenfour.errors import Invalid
from tenfour.git import checkout
from tenfour.system.filesystem import forward_slashes

MAX_STEPS = 100_000

# Stands in for what only running the command would tell. No real word can hold it, and the word keeps its
# place, so that `cp a "$X"` is not taken for a write to `a`.
UNKNOWN = "\0"

_TILDE = re.compile(r"(\w+=)?~([^/]*)")
_EXPANSION = (
    r"\$\((?P<folder>pwd|git rev-parse --show-toplevel)\)|"
    r"\$(?P<variable>[A-Za-z_]\w*|[\d@*#?$!-]|\{\w+\})|(?P<opaque>\$[({\[]|`)|(?P<quote>\")|(?P<joint>\\\n)"
)
_IN_QUOTES = re.compile(_EXPANSION + r'|\\(?P<escaped>[$`"\\])|(?P<quoted>[^$`"\\]+|.)', re.DOTALL)
_OUTSIDE_QUOTES = re.compile(
    _EXPANSION + r"|\\(?P<escaped>.)|'(?P<quoted>[^']*)'|\$'(?P<ansi>(?:\\.|[^\\'])*+)'"
    r"|(?P<unknown>\{[\w-]++\.\.[\w.-]++\}|[()])|(?P<bare>[\w/.-]+|.)",
    re.DOTALL,
)
_ACTIVE = re.compile(r"[\\*?\[\]{,} \t\n]")
_ACTIVE_IN_VARIABLES = re.compile(r"[\\{,}]")  # an unquoted value is still split and globbed
_FIELD = re.compile(r"(?:\\.?|[^\\ \t\n])++", re.DOTALL)
_MULTIPLE = re.compile(r"(?:\\.|[^\\*?\[{])*+[*?\[{]", re.DOTALL)
_WILDCARD = re.compile(r"(?:\\.|[^\\*?\[])*+[*?\[]", re.DOTALL)


class StepBudget:
    """Bounds the work on one command. Parsing, loops, globs and variables multiply, so they share it."""

    def __init__(self) -> None:
        self.steps_left = MAX_STEPS

    def spend(self, steps: int) -> None:
        self.steps_left -= steps
        if self.steps_left < 0:
            raise Invalid(f"The command takes over {MAX_STEPS:,} steps to check. Split it into smaller ones.")


class ShellState:
    """What one shell process knows."""

    def __init__(
        self, folder: str, variables: dict[str, str], budget: StepBudget, *, expands: bool = True
    ) -> None:
        self.folder = folder
        self.variables = variables
        self.budget = budget
        self.pushed: tuple[str, ...] = ()  # the folders that `popd` returns to
        self.expands = expands  # if not, globs, braces and the variables of loops count as unknown

    def fork(self) -> "ShellState":
        self.budget.spend((len(self.variables) + len(self.pushed)) // 100)
        forked = ShellState(self.folder, dict(self.variables), self.budget, expands=self.expands)
        forked.pushed = self.pushed
        return forked

    def value(self, name: str) -> str:
        value = self.folder if name == "PWD" else self.variables.get(name, UNKNOWN)
        self.budget.spend(len(value) // 20)
        return value


def locate(folder: str, word: str) -> str:
    """Return the absolute path that a word names, or UNKNOWN."""
    path = forward_slashes(os.path.join(folder, forward_slashes(word)))
    if not word or UNKNOWN in path or len(path) > MAX_LENGTH:
        return UNKNOWN
    normalized = forward_slashes(os.path.normpath(path))
    # After a symlink, `..` does not undo the segment before it.
    return path if "/.." in path and os.path.realpath(path) != os.path.realpath(normalized) else normalized


def expand(word: str, scope: ShellState) -> list[str]:
    """Return the arguments that a word becomes."""
    pattern = _pattern(word, scope)
    if not scope.expands and _MULTIPLE.match(pattern):
        return [UNKNOWN]
    fields = [field for choice in patterns.expand_braces(pattern) for field in _FIELD.findall(choice)]
    scope.budget.spend(sum(_cost(len(scope.folder) + len(field)) for field in fields))
    if not fields and word.endswith(("'", '"')):
        return [""]
    return [match for field in fields for match in _glob(field, scope) or [unescape(field)]]


def _cost(length: int) -> int:
    """Return the steps needed to resolve a path of this length. One that is too long is not resolved."""
    return 1 + (length // 100) ** 2 if length <= MAX_LENGTH else 1


def expand_value(word: str, scope: ShellState) -> str:
    """Expand the right side of an assignment, which is neither split nor globbed."""
    return unescape(_pattern(word, scope))


def _pattern(word: str, scope: ShellState) -> str:
    scope.budget.spend(len(word) // 100)
    if not (tilde := _TILDE.match(word)):
        return "".join(_pieces(word, scope))
    home = UNKNOWN if tilde[2] else scope.value("HOME")
    return (tilde[1] or "") + _quote(home) + "".join(_pieces(word[tilde.end() :], scope))


def _pieces(word: str, scope: ShellState) -> Iterator[str]:
    position, in_quotes = 0, False
    while token := (_IN_QUOTES if in_quotes else _OUTSIDE_QUOTES).match(word, position):
        position, text = token.end(), token[token.lastgroup or 0]
        match token.lastgroup:
            case "quote":
                in_quotes = not in_quotes
            case "bare":
                yield text
            case "quoted" | "escaped":
                yield _quote(text)
            case "ansi":
                yield UNKNOWN if "\\" in text else _quote(text)
            case "variable":
                yield _quote(scope.value(text.strip("{}")), _ACTIVE if in_quotes else _ACTIVE_IN_VARIABLES)
            case "folder":
                folder = scope.value("PWD")
                value = folder if text == "pwd" or folder == UNKNOWN else checkout.root(folder)
                yield _quote(value, _ACTIVE if in_quotes else _ACTIVE_IN_VARIABLES)
            case "opaque" | "unknown":
                yield UNKNOWN
                return


def _quote(text: str, active: re.Pattern[str] = _ACTIVE) -> str:
    return active.sub(r"\\\g<0>", text)


def _glob(pattern: str, scope: ShellState) -> list[str]:
    """Return the paths that match. The standard library's `glob` cannot be stopped in a long search."""
    if UNKNOWN in pattern or len(pattern) > MAX_LENGTH or not _WILDCARD.match(pattern):
        return []
    found = [""]
    for depth, segment in enumerate(pattern.split("/")):
        parents = [f"{path}/" for path in found] if depth else found
        found = [parent + name for parent in parents for name in _names(parent, segment, scope)]
    return sorted(
        path for path in found if os.path.lexists(os.path.join(scope.folder, forward_slashes(path)))
    )


def _names(parent: str, segment: str, scope: ShellState) -> list[str]:
    scope.budget.spend(1)
    if not _WILDCARD.match(segment):
        return [unescape(segment)]
    try:
        names = os.listdir(os.path.join(scope.folder, forward_slashes(parent)))
    except (OSError, ValueError):
        return []
    scope.budget.spend(len(names))
    pattern = re.sub(r"\\(.)", lambda escaped: glob.escape(escaped[1]), segment.replace("[^", "[!"))
    return [name for name in names if fnmatchcase(name, pattern) and (name[0] != "." or pattern[0] == ".")]
