"""Finds what a bash command would do to files, without running it.

The first half turns tree-sitter's parse into statements in the order that they run, and corrects the few
places where the grammar differs from bash. The second half, from `effects` on, walks those statements.

It reports only what the text makes plain, and leaves the rest to be observed when the command has run. So a
word that only running the command would reveal is skipped, and so is whatever a script, an interpreter,
`find` or `xargs` goes on to do. Every branch is taken to run, and every `cd` to succeed. Broken syntax yields
what could be found.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import dropwhile, takewhile

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from tenfour.config import limits
from tenfour.errors import Invalid
from tenfour.guards.effects import Effect, FileWrite, LimitReached
from tenfour.guards.parsers import git_commands, known_commands, patches, powershell
from tenfour.guards.parsers.bash_words import UNKNOWN, ShellState, StepBudget, expand, expand_value, locate
from tenfour.guards.parsers.known_commands import OptionGrammar
from tenfour.structs import Struct
from tenfour.system.filesystem import forward_slashes

MAX_LENGTH = 128 * 1024  # about the most that Linux passes to `bash -c`
MAX_DEPTH = 64
MAX_PIPES = 4096  # a broken pipeline costs the parser time and memory by the square of its length
_TOO_LONG = f"A command may have at most {MAX_LENGTH:,} characters. Split it into smaller ones."

_BASH = Language(tree_sitter_bash.language())
_CHUNK = 1024
_AS_LETTERS = bytes(range(128)) + b"x" * 128

_CHAINS = {"list", "pipeline", "redirected_statement", "negated_command"}
_REDIRECTS = {"file_redirect", "heredoc_redirect", "herestring_redirect"}
_COMMANDS = {"command", "declaration_command", "unset_command", "variable_assignments", "variable_assignment"}
_SUBSHELLS = {"subshell", "command_substitution", "process_substitution", "function_definition"}
_OUTPUTS = {">", ">>", ">|", "&>", "&>>", ">&"}


class Statement:
    """A simple command, or any other construct, whose `parts` hold further statements."""

    def __init__(self, forked: bool = False, parts: list[Node] | None = None) -> None:
        self.forked = forked  # it runs in a process of its own, so its `cd` ends with it
        self.words: list[str] = []  # of a simple command, as typed
        self.outputs: list[tuple[str, str]] = []  # each redirection's operator and word
        self.heredoc = ""
        self.herestring = ""  # a word
        self.loop: tuple[str, list[str]] | None = None  # the variable of a `for`, and its words
        self.parts = parts or []


def parse(script: str, budget: StepBudget) -> list[Node]:
    if script.count("|") > MAX_PIPES:
        raise Invalid(f"A command may hold at most {MAX_PIPES:,} `|` characters. Split it into smaller ones.")
    # The grammar would take a line that starts with a backslash for more of the line before.
    source = re.sub(r"\n\\(?=\S)", r"\n''\\", script).encode(errors="replace")
    # Its scanner reads out of bounds at some characters past ASCII, and crashes. To bash, all are letters.
    shown = bytearray(source.translate(_AS_LETTERS))
    budget.spend(_count_reads(bytes(shown), budget.steps_left))
    tree = Parser(_BASH).parse(shown)
    shown[:] = source  # The nodes take their text from here.
    return [tree.root_node]


def _count_reads(source: bytes, most_reads: int) -> int:
    """Return how many reads a parse takes. Some text is reread many times, so the input ends at a limit."""
    reads = 0

    def read(offset: int, _point: object) -> bytes:
        nonlocal reads
        reads += 1
        return source[offset : offset + _CHUNK] if reads <= most_reads else b""

    Parser(_BASH).parse(read)
    return reads


def statements(nodes: list[Node]) -> list[Statement]:
    """Return the statements with chains flattened, since the grammar puts `> f` in `a && b > f` on both."""
    found: list[Statement] = []
    pending = nodes[::-1]
    piped = False
    while pending:
        node = pending.pop()
        in_background = bool(pending) and pending[-1].type == "&"
        if node.type in _REDIRECTS:
            found = found or [Statement()]
            pending += _redirect(found[-1], node)[::-1]
        elif node.type in _CHAINS and not in_background:
            if node.type == "redirected_statement" and not node.child_by_field_name("body"):
                found.append(Statement())
            pending += node.children[::-1]
        elif node.type in ("|", "|&") and found:
            found[-1].forked = piped = True
        elif node.child_count:
            found.append(_statement(node, forked=piped or in_background or node.type in _SUBSHELLS))
            piped = False
    return found


def _statement(node: Node, forked: bool) -> Statement:
    statement = Statement(forked, parts=[child for child in node.children if child.type not in _REDIRECTS])
    if node.type in _COMMANDS:
        statement.words = _join_words(statement.parts)
        # Its assignments are among its words, so only the substitutions within them are left to run.
        statement.parts = [
            inner
            for part in statement.parts
            for inner in (part.children if part.type == "variable_assignment" else [part])
        ]
    elif node.type == "for_statement" and (variable := node.child_by_field_name("variable")):
        statement.loop = _text(variable), _join_words(node.children_by_field_name("value"))
    for child in node.children:
        if child.type in _REDIRECTS:
            statement.parts += _redirect(statement, child)
    return statement


def _redirect(statement: Statement, node: Node) -> list[Node]:
    """Record a redirection, and return the rest of its line, which the grammar puts within a heredoc."""
    if node.type == "heredoc_redirect":
        return _heredoc(statement, node)
    operator = next((child.type for child in node.children if not child.is_named), "")
    targets = [child for child in node.named_children if child.type != "file_descriptor"]
    # In `rm a 2>log b`, the grammar takes `b` for a second target.
    target, *arguments = _join_words(targets) or [""]
    statement.words += arguments
    statement.parts += targets
    if operator == "<<<":
        statement.herestring = target
    elif operator in _OUTPUTS and not (operator == ">&" and re.fullmatch(r"\d*-?", target)):
        statement.outputs.append((operator, target))
    return []


def _heredoc(statement: Statement, node: Node) -> list[Node]:
    arguments = node.children_by_field_name("argument")
    bodies = [child for child in node.children if child.type == "heredoc_body"]
    statement.words += _join_words(arguments)
    statement.parts += arguments + bodies
    statement.heredoc = "".join(map(_text, bodies))
    if any(child.type == "<<-" for child in node.children):
        statement.heredoc = re.sub(r"(?m)^\t+", "", statement.heredoc)
    pipes = [child for child in node.children if child.type == "pipeline"]
    return node.children_by_field_name("redirect") + pipes + node.children_by_field_name("right")


def _join_words(nodes: Iterable[Node]) -> list[str]:
    """Join nodes that touch into one word, since the grammar breaks `$A/$B.txt` in two."""
    words: list[list[str]] = []
    end = None
    for node in nodes:
        if node.start_byte != end:
            words.append([])
        words[-1].append(_text(node))
        end = node.end_byte
    return ["".join(pieces) for pieces in words]


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
_DECLARATIONS = {"declare", "export", "local", "readonly", "typeset"}


def effects(command: str, folder: str, home: str) -> list[Effect]:
    """Return the effects of running `command` in `folder`, in order. The last says if a limit was reached."""
    folder = forward_slashes(os.path.abspath(folder))
    if len(command) > MAX_LENGTH:
        return [LimitReached(folder, _TOO_LONG)]
    variables = {"HOME": forward_slashes(home)}
    found, limit = _read(command, ShellState(folder, dict(variables), StepBudget()))
    if not limit:
        return found
    # One large glob or loop must not hide the plain commands around it.
    plain, _ = _read(command, ShellState(folder, variables, StepBudget(), expands=False))
    return [*dict.fromkeys(found + plain), limit]


def _read(command: str, scope: ShellState) -> tuple[list[Effect], LimitReached | None]:
    """Return the effects that are found before any limit is reached, with each write once."""
    folder = scope.folder
    found: list[Effect] = []
    writes: set[FileWrite] = set()
    try:
        for effect in _script(command, scope, depth=0):
            if effect in writes:
                continue
            if len(found) == limits.PATHS:
                return found, LimitReached(
                    folder, f"A command is checked for at most {limits.PATHS:,} files."
                )
            found.append(effect)
            if isinstance(effect, FileWrite):
                writes.add(effect)
    except Invalid as error:
        return found, LimitReached(folder, str(error))
    return found, None


class _Invocation(Struct):
    program: str
    arguments: list[str]
    stdin: str
    scope: ShellState
    depth: int


def _script(text: str, scope: ShellState, depth: int) -> Iterator[Effect]:
    scope.budget.spend(len(text) // 100)
    return _walk(parse(text.replace(UNKNOWN, "$?"), scope.budget), scope, depth)


def _walk(nodes: list[Node], outer: ShellState, depth: int) -> Iterator[Effect]:
    outer.budget.spend(len(nodes) // 4)
    for statement in statements(nodes):
        outer.budget.spend(1)
        scope = outer.fork() if statement.forked else outer
        for operator, word in statement.outputs:
            yield from known_commands.writes(scope.folder, expand(word, scope), partial=">>" in operator)
        for _ in _rounds(statement, scope):
            yield from _walk(statement.parts, scope, _deeper(depth))
        yield from _command(statement, scope, depth)


def _deeper(depth: int) -> int:
    if depth >= MAX_DEPTH:
        raise Invalid(f"A command may nest at most {MAX_DEPTH} levels deep. Split it into simpler ones.")
    return depth + 1


def _rounds(statement: Statement, scope: ShellState) -> Iterator[None]:
    """Yield once, or for a `for` loop once with its variable set to each value."""
    if not statement.loop:
        yield
        return
    name, words = statement.loop
    values = [value for word in words for value in expand(word, scope)] if scope.expands else []
    for value in values or [UNKNOWN]:
        scope.variables[name] = value
        yield


def _command(statement: Statement, scope: ShellState, depth: int) -> Iterator[Effect]:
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
    grammar, read = known_commands.PROGRAMS[call.program]
    for write in read(grammar.parse(call.arguments), call.scope.folder):
        call.scope.budget.spend(1)
        yield write


def _git(call: _Invocation) -> Iterator[Effect]:
    yield from git_commands.git_effects(call.arguments, call.scope.folder)


def _pre_commit(call: _Invocation) -> Iterator[Effect]:
    yield from git_commands.pre_commit_effects(call.arguments, call.scope.folder)


def _apply_patch(call: _Invocation) -> Iterator[Effect]:
    patch = "\n".join(call.arguments) or call.stdin
    replaced = patches.replaced(patch)
    for name in patches.paths(patch):
        yield from known_commands.writes(call.scope.folder, [name], partial=name not in replaced)


def _shell(call: _Invocation) -> Iterator[Effect]:
    arguments = OptionGrammar("-o -O --rcfile --init-file", options_first=True).parse(call.arguments)
    if arguments.has("-n"):  # only checks the syntax
        return
    if arguments.has("-c"):
        yield from _script("".join(arguments.operands[:1]), call.scope.fork(), call.depth + 1)
    elif not arguments.operands:
        yield from _script(call.stdin, call.scope.fork(), call.depth + 1)


def _powershell(call: _Invocation) -> Iterator[Effect]:
    command = powershell.command_of(call.arguments)
    if len(command) > MAX_LENGTH:
        raise Invalid(_TOO_LONG)
    return _script(powershell.as_bash(command), call.scope.fork(), call.depth + 1)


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


class _Wrapper(Struct):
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
            scope = call.scope.fork()
            scope.folder = locate(call.scope.folder, folder)
        yield from _run(
            _Invocation(os.path.basename(words[0]), words[1:], call.stdin, scope, _deeper(call.depth))
        )


_SHELLS = ("bash", "dash", "ksh", "sh", "zsh")
_HANDLERS: dict[str, Callable[[_Invocation], Iterator[Effect] | None]] = {
    **dict.fromkeys(known_commands.PROGRAMS, _program),
    **dict.fromkeys(_SHELLS, _shell),
    **dict.fromkeys(("pwsh", "pwsh.exe", "powershell", "powershell.exe"), _powershell),
    "apply_patch": _apply_patch,
    "git": _git,
    "pre-commit": _pre_commit,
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
