"""The README and the pages of the manual, as their blocks, links and commands."""

import re
from dataclasses import dataclass

from markdown_it import MarkdownIt

from tests.rig.sealed import PROJECT

PAGES = {path.stem: path for path in [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]}


@dataclass
class Block:
    language: str
    source: str
    line: int
    first: str
    """Shell commands that stand for what a reader does before it."""
    excuse: str
    """Why it cannot be run."""

    @property
    def file(self):
        """Where its first line says that it belongs."""
        return (named := re.match(r"# (\S+\.(?:py|yaml|toml))\n", self.source)) and named[1]


def _tokens(path):
    return MarkdownIt().enable("table").parse(path.read_text(encoding="utf-8"))


def _inline(path, *kinds):
    return [each for token in _tokens(path) for each in token.children or () if each.type in kinds]


def blocks(page):
    """All that is set as code, except diagrams and sample output."""
    found, tokens = [], _tokens(PAGES[page])
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.type in ("fence", "code_block") and token.info not in ("text", "mermaid"):
            notes = dict(re.findall(r"^<!-- (first|not run): (.+) -->$", before.content, re.MULTILINE))
            found.append(
                Block(
                    token.info,
                    token.content,
                    token.map[0] + 1,
                    notes.get("first", ""),
                    notes.get("not run", ""),
                )
            )
    return found


def spans(page):
    return [each.content for each in _inline(PAGES[page], "code_inline")]


def links(page):
    return [
        each.attrs.get("href") or each.attrs["src"] for each in _inline(PAGES[page], "link_open", "image")
    ]


def anchors(path):
    """As GitHub makes them from the headings."""
    tokens = _tokens(path)
    titles = [tokens[n + 1].content for n, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}
