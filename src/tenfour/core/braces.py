"""Brace expansion: `a.{js,ts}` stands for `a.js` and `a.ts`."""

import re

from tenfour.errors import Invalid

MAX_ALTERNATIVES = 128
MAX_CHARACTERS = 16_384

_TOKEN = re.compile(r"\\.?|[{,}]|[^\\{,}]+", re.DOTALL)


def expand(text: str, *, keep_spelling: bool = False) -> list[str]:
    """Every alternative, with escapes intact. With `keep_spelling`, a group also stands for itself."""
    tokens: list[str] = _TOKEN.findall(text)
    punctuation = _punctuation(tokens)
    if not punctuation:
        return [text]
    current = [""]
    groups: list[tuple[int, list[str], list[str]]] = []  # where it opens, what precedes it, its choices
    for index, token in enumerate(tokens):
        if index not in punctuation:
            current = [head + token for head in current]
        elif token == "{":
            groups.append((index, current, []))
            current = [""]
        else:
            start, heads, choices = groups[-1]
            choices += current
            current = [""]
            _check_size(choices)
            if token == "}":
                groups.pop()
                if keep_spelling and not groups:
                    choices.append("".join(tokens[start : index + 1]))
                current = [head + choice for head in heads for choice in choices]
        _check_size(current)
    return current


def _punctuation(tokens: list[str]) -> set[int]:
    """Where the braces and commas of real groups are: those that close, and hold a comma."""
    found: set[int] = set()
    unclosed: list[list[int]] = []
    for index, token in enumerate(tokens):
        if token == "{":
            unclosed.append([index])
        elif token == "," and unclosed:
            unclosed[-1].append(index)
        elif token == "}" and unclosed and len(marks := unclosed.pop()) > 1:
            found.update(marks, [index])
    return found


def _check_size(alternatives: list[str]) -> None:
    if len(alternatives) > MAX_ALTERNATIVES or sum(map(len, alternatives)) > MAX_CHARACTERS:
        raise Invalid(
            f"Braces may expand to at most {MAX_ALTERNATIVES} alternatives and {MAX_CHARACTERS:,} characters."
            " Use a wildcard, or name the paths separately."
        )
