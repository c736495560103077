"""Finds what a bash command would do to files, without running it.

This is best effort: it guards against accidents, and is no sandbox. A word that only running the command
would reveal is skipped, and so is whatever a script, an interpreter, `find` or `xargs` goes on to do.
Every branch is taken to run, and every `cd` to succeed. Broken syntax yields what could be found.
"""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import dropwhile, takewhile

from tree_sitter import Node

from tenfour.errors import Invalid
from tenfour.guards.effects import Effect, GitEffect
from tenfour.guards.parsers import bash_syntax, file_commands, git_commands, patches
from tenfour.guards.parsers.bash_words import UNKNOWN, ShellState, StepBudget, expand, expand_value, locate
from tenfour.guards.parsers.options import OptionGrammar
from tenfour.system.filesystem import forward_slashes

MAX_LENGTH = 128 * 1024  # about the most that Linux passes to `bash -c`
MAX_DEPTH = 64

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
_DECLARATIONS = {"declare", "export", "local", "readonly", "typeset"}


def effects(command: str, folder: str, home: str) -> list[Effect]:
    """Return the effects of running `command` in `folder`, in order and each once."""
    if len(command) > MAX_LENGTH:
        raise Invalid(f"A command may have at most {MAX_LENGTH:,} characters. Split it into smaller ones.")
    scope = ShellState(
        forward_slashes(os.path.abspath(folder)), {"HOME": forward_slashes(home)}, StepBudget()
    )
    start = scope.folder  # After `cd "$(git rev-parse --show-toplevel)"`, git is still in this checkout.
    found = _script(command, scope, depth=0)
    return list(
        dict.fromkeys(
            replace(e, folder=start) if isinstance(e, GitEffect) and e.folder == UNKNOWN else e for e in found
        )
    )


@dataclass(frozen=True)
class _Invocation:
    program: str
    arguments: list[str]
    stdin: str
    scope: ShellState
    depth: int


def _script(text: str, scope: ShellState, depth: int) -> Iterator[Effect]:
    scope.budget.spend(len(text) // 100)
    return _walk(bash_syntax.parse(text.replace(UNKNOWN, "$?"), scope.budget), scope, depth)


def _walk(nodes: list[Node], outer: ShellState, depth: int) -> Iterator[Effect]:
    outer.budget.spend(len(nodes) // 4)
    for statement in bash_syntax.statements(nodes):
        outer.budget.spend(1)
        scope = outer.fork() if statement.forked else outer
        for word in statement.outputs:
            yield from file_commands.writes(scope.folder, expand(word, scope))
        for _ in _rounds(statement, scope):
            yield from _walk(statement.parts, scope, _deeper(depth))
        yield from _command(statement, scope, depth)


def _deeper(depth: int) -> int:
    if depth >= MAX_DEPTH:
        raise Invalid(f"A command may nest at most {MAX_DEPTH} levels deep. Split it into simpler ones.")
    return depth + 1


def _rounds(statement: bash_syntax.Statement, scope: ShellState) -> Iterator[None]:
    """Yield once, or for a `for` loop once with its variable set to each value."""
    if not statement.loop:
        yield
        return
    name, words = statement.loop
    for value in [value for word in words for value in expand(word, scope)] or [UNKNOWN]:
        scope.variables[name] = value
        yield


def _command(statement: bash_syntax.Statement, scope: ShellState, depth: int) -> Iterator[Effect]:
    assignments = list(takewhile(_ASSIGNMENT.match, statement.words))
    words = statement.words[len(assignments) :]
    if not words or words[0] in _DECLARATIONS:
        _assign(statement.words, scope)
        return
    program, *arguments = expand(words[0], scope) or [""]
    program = os.path.basename(program)
    if program not in _HANDLERS:  # so the globs of a reader, such as `ls`, cost nothing
        return
    arguments += [argument for word in words[1:] for argument in expand(word, scope)]
    stdin = statement.heredoc or expand_value(statement.herestring, scope)
    if program in _SHELLS:
        scope = scope.fork()
        _assign(assignments, scope)
    yield from _run(_Invocation(program, arguments, stdin, scope, depth))


def _assign(words: list[str], scope: ShellState) -> None:
    for assignment in filter(None, map(_ASSIGNMENT.match, words)):
        name, appends, value = assignment.groups()
        scope.variables[name] = (scope.value(name) if appends else "") + expand_value(value, scope)


def _run(call: _Invocation) -> Iterator[Effect]:
    if handler := _HANDLERS.get(call.program):
        yield from handler(call) or ()


def _program(call: _Invocation) -> Iterator[Effect]:
    grammar, read = file_commands.PROGRAMS[call.program]
    yield from read(grammar.parse(call.arguments), call.scope.folder)


def _git(call: _Invocation) -> Iterator[Effect]:
    yield from git_commands.effects(call.arguments, call.scope.folder)


def _apply_patch(call: _Invocation) -> Iterator[Effect]:
    yield from file_commands.writes(call.scope.folder, patches.paths("\n".join(call.arguments) or call.stdin))


def _shell(call: _Invocation) -> Iterator[Effect]:
    arguments = OptionGrammar("-o -O --rcfile --init-file", options_first=True).parse(call.arguments)
    if arguments.has("-n"):  # only checks the syntax
        return
    if arguments.has("-c"):
        yield from _script("".join(arguments.operands[:1]), call.scope.fork(), call.depth + 1)
    elif not arguments.operands:
        yield from _script(call.stdin, call.scope.fork(), call.depth + 1)


def _eval(call: _Invocation) -> Iterator[Effect]:
    return _script(" ".join(call.arguments), call.scope, call.depth + 1)


def _cd(call: _Invocation) -> None:
    scope = call.scope
    target, *_ = OptionGrammar().parse(call.arguments).operands or [scope.value("HOME")]
    if call.program == "pushd":
        scope.pushed += (scope.folder,)
    path = os.path.join(scope.folder, scope.value("OLDPWD") if target == "-" else forward_slashes(target))
    scope.variables["OLDPWD"] = scope.folder
    # Unlike other programs, `cd` takes `..` to undo the segment before it, even a symlink.
    scope.folder = UNKNOWN if UNKNOWN in path else locate("/", os.path.normpath(path))


def _popd(call: _Invocation) -> None:
    scope = call.scope
    scope.folder, scope.pushed = scope.pushed[-1] if scope.pushed else UNKNOWN, scope.pushed[:-1]


def _forget(call: _Invocation) -> None:
    for name in call.arguments:
        call.scope.variables.pop(name, None)


@dataclass(frozen=True)
class _Wrapper:
    """A program that runs the rest of its arguments as a command."""

    valued: str = ""  # its options that take a value
    chdir: str = ""  # those that name a folder to run in
    inert: str = ""  # those with which it runs nothing
    own_operands: int = 0

    def __call__(self, call: _Invocation) -> Iterator[Effect]:
        arguments = OptionGrammar(f"{self.valued} {self.chdir}", options_first=True).parse(call.arguments)
        words = list(dropwhile(_ASSIGNMENT.match, arguments.operands[self.own_operands :]))
        if not words or arguments.has(self.inert):
            return
        scope = call.scope
        for folder in arguments.values(self.chdir):
            scope = replace(call.scope.fork(), folder=locate(call.scope.folder, folder))
        yield from _run(
            _Invocation(os.path.basename(words[0]), words[1:], call.stdin, scope, _deeper(call.depth))
        )


_SHELLS = ("bash", "dash", "ksh", "sh", "zsh")
_HANDLERS: dict[str, Callable[[_Invocation], Iterator[Effect] | None]] = {
    **dict.fromkeys(file_commands.PROGRAMS, _program),
    **dict.fromkeys(_SHELLS, _shell),
    "apply_patch": _apply_patch,
    "git": _git,
    "eval": _eval,
    "cd": _cd,
    "pushd": _cd,
    "popd": _popd,
    "read": _forget,
    "unset": _forget,
    "builtin": _Wrapper(),
    "command": _Wrapper(inert="-v -V"),
    "env": _Wrapper("-u --unset", chdir="-C --chdir"),
    "exec": _Wrapper("-a"),
    "nice": _Wrapper("-n --adjustment"),
    "nohup": _Wrapper(),
    "sudo": _Wrapper("-u --user -g --group -p --prompt -C -T -U", chdir="-D --chdir", inert="-l --list"),
    "time": _Wrapper("-f --format -o --output"),
    "timeout": _Wrapper("-k --kill-after -s --signal", own_operands=1),
}
