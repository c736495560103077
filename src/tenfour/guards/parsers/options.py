"""Tells a program's options from its operands, by the conventions of getopt."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field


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
