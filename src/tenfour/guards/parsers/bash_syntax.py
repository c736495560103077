"""Reads tree-sitter's parse of a script as statements in the order that they run.

The grammar strays from bash in a few places, and this is the only module that knows it.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from tenfour.errors import Invalid
from tenfour.guards.parsers.bash_words import StepBudget

MAX_PIPES = 4096  # a broken pipeline costs the parser time and memory by the square of its length

_BASH = Language(tree_sitter_bash.language())
_CHUNK = 1024
_AS_LETTERS = bytes(range(128)) + b"x" * 128

_CHAINS = {"list", "pipeline", "redirected_statement", "negated_command"}
_REDIRECTS = {"file_redirect", "heredoc_redirect", "herestring_redirect"}
_COMMANDS = {"command", "declaration_command", "unset_command", "variable_assignments", "variable_assignment"}
_SUBSHELLS = {"subshell", "command_substitution", "process_substitution", "function_definition"}
_OUTPUTS = {">", ">>", ">|", "&>", "&>>", ">&"}


@dataclass
class Statement:
    """A simple command, or any other construct, whose `parts` hold further statements."""

    forked: bool = False  # it runs in a process of its own, so its `cd` ends with it
    words: list[str] = field(default_factory=list)  # of a simple command, as typed
    outputs: list[str] = field(default_factory=list)  # the words that output is redirected to
    heredoc: str = ""
    herestring: str = ""  # a word
    loop: tuple[str, list[str]] | None = None  # the variable of a `for`, and the words that it ranges over
    parts: list[Node] = field(default_factory=list)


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
        statement.words = _words(statement.parts)
        # Its assignments are among its words, so only the substitutions within them are left to run.
        statement.parts = [
            inner
            for part in statement.parts
            for inner in (part.children if part.type == "variable_assignment" else [part])
        ]
    elif node.type == "for_statement" and (variable := node.child_by_field_name("variable")):
        statement.loop = _text(variable), _words(node.children_by_field_name("value"))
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
    target, *arguments = _words(targets) or [""]
    statement.words += arguments
    statement.parts += targets
    if operator == "<<<":
        statement.herestring = target
    elif operator in _OUTPUTS and not (operator == ">&" and re.fullmatch(r"\d*-?", target)):
        statement.outputs.append(target)
    return []


def _heredoc(statement: Statement, node: Node) -> list[Node]:
    arguments = node.children_by_field_name("argument")
    bodies = [child for child in node.children if child.type == "heredoc_body"]
    statement.words += _words(arguments)
    statement.parts += arguments + bodies
    statement.heredoc = "".join(map(_text, bodies))
    if any(child.type == "<<-" for child in node.children):
        statement.heredoc = re.sub(r"(?m)^\t+", "", statement.heredoc)
    pipes = [child for child in node.children if child.type == "pipeline"]
    return node.children_by_field_name("redirect") + pipes + node.children_by_field_name("right")


def _words(nodes: Iterable[Node]) -> list[str]:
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
