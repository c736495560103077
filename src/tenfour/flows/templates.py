"""Sandboxed templates. Only what a flow file says is ever a template: what they are given is data."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, meta, nodes, pass_context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tenfour.core import limits
from tenfour.errors import Invalid
from tenfour.flows import values

Reference = tuple[str, ...]
"""A name and the fixed keys after it, such as ("steps", "log", "output")."""

# Most templates are only this, and compiling one would cost more than running its step.
_PATH = re.compile(r"\s*\{\{ *([a-z_]+(?:\.[A-Za-z_]\w*)+) *\}\}\s*", re.ASCII)


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**"])

    def getattr(self, obj: Any, attribute: str) -> Any:
        """A key comes first, or `input.items` would be the dictionary's method."""
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        sizes = [len(each) if isinstance(each, str | list | tuple) else abs(each) for each in (left, right)]
        if operator == "**":
            is_huge = int(sizes[0]).bit_length() * sizes[1] > 4096
        else:
            repeats = any(isinstance(each, str | list | tuple) for each in (left, right))
            is_huge = repeats and sizes[0] * sizes[1] > limits.OUTPUT_BYTES
        if is_huge:
            raise values.oversized(f"The result of {operator}")
        return super().call_binop(context, operator, left, right)


def _listed(value: Any) -> list[Any]:
    """Filters give generators. Listing a missing value raises the error that names it."""
    if not isinstance(value, Iterable):
        raise TypeError(f"it is a {type(value).__name__}, so perhaps a key is missing")
    return list(value)


def _plain(value: Any) -> Any:
    return values.plain(value, "The value", _listed)


_SANDBOX = _Sandbox(
    undefined=StrictUndefined,
    keep_trailing_newline=True,
    comment_start_string="\0{#",  # `${#name}` and `{#anchor}` are common in scripts and in Markdown.
    # With these two, compiling works out no constant, so that opening a flow evaluates nothing.
    optimized=False,
    finalize=pass_context(
        lambda _, value: value if isinstance(value, str) else values.as_text(_plain(value))
    ),
)
# A replay must come out the same.
del _SANDBOX.filters["random"], _SANDBOX.globals["lipsum"]


def literal(text: str) -> str:
    """A template that gives just this text."""
    return re.sub(r"\{[{%]+", lambda found: f"{{{{ '{found[0]}' }}}}", text)


def is_template(value: Any) -> bool:
    return isinstance(value, str) and ("{{" in value or "{%" in value)


class Template:
    def __init__(self, source: str) -> None:
        self.source = source
        self._evaluate: Callable[[Mapping[str, Any]], Any]
        if path := _PATH.fullmatch(source):
            name, *keys = path[1].split(".")
            self.is_lone, self.references = True, [(name, *keys)]
            self._evaluate = lambda names: reduce(_SANDBOX.getattr, keys, names[name])
            return
        try:
            self._compile()
        except (TemplateSyntaxError, RecursionError, SyntaxError) as error:
            raise Invalid(f"the template cannot be read: {str(error).rstrip('.')}. Correct it.") from None

    def _compile(self) -> None:
        tree = _SANDBOX.parse(self.source)
        if tree.find(nodes.EvalContextModifier):
            raise Invalid("autoescape is not offered. Use `| escape`.")
        tracker = meta.TrackingCodeGenerator(_SANDBOX)
        tracker.optimizer = None  # Which `find_undeclared_variables` would leave on.
        tracker.visit(tree)
        free = tracker.undeclared_identifiers
        self.references = [each for each in _references(tree) if each[0] in free]
        parts = [
            part for node in tree.body for part in (node.nodes if isinstance(node, nodes.Output) else [node])
        ]
        parts = [part for part in parts if not (isinstance(part, nodes.TemplateData) and part.data.isspace())]
        bare = sum(_path(part)[:1] == ("secrets",) and len(_path(part)) == 2 for part in parts)
        if bare != sum(each[0] == "secrets" for each in self.references):
            raise Invalid("a changed secret could not be hidden. Write just {{ secrets.NAME }}.")
        only = parts[0] if len(parts) == 1 else None
        self.is_lone = isinstance(only, nodes.Expr) and not isinstance(only, nodes.TemplateData)
        if self.is_lone:
            tree = nodes.Template([nodes.Assign(nodes.Name("value", "store"), only)]).set_lineno(1)  # type: ignore[assignment]
        compiled = _SANDBOX.from_string(tree)
        self._evaluate = (
            (lambda names: vars(compiled.make_module(dict(names)))["value"])
            if self.is_lone
            else lambda names: _joined(compiled.generate(names))
        )

    def render(self, names: Mapping[str, Any]) -> Any:
        try:
            value = self._evaluate(names)
            return _plain(_listed(value) if isinstance(value, Undefined) else value)
        except Exception as error:  # An expression can raise whatever Python can.
            raise Invalid(
                f"{self.source!r:.120} cannot be filled in: {str(error).rstrip('.'):.300}. "
                "Correct it, or give a missing value a `| default(...)`."
            ) from None


def _joined(pieces: Iterator[str]) -> str:
    found, size = [], 0
    for piece in pieces:
        if (size := size + len(piece)) > limits.OUTPUT_BYTES:
            raise values.oversized("The text")
        found.append(piece)
    return "".join(found)


def _path(node: nodes.Node) -> Reference:
    if isinstance(node, nodes.Name):
        return (node.name,)
    if isinstance(node, nodes.Getattr) and (start := _path(node.node)):
        return (*start, node.attr)
    if isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Const) and (start := _path(node.node)):
        return (*start, str(node.arg.value))
    return ()


def _references(node: nodes.Node) -> Iterator[Reference]:
    if path := _path(node):
        yield path
        return
    for child in node.iter_child_nodes():
        is_method = isinstance(node, nodes.Call) and child is node.node and isinstance(child, nodes.Getattr)
        yield from _references(child.node if is_method else child)  # type: ignore[attr-defined]


def render(value: Any, names: Mapping[str, Any]) -> Any:
    """A copy of the value, with each template in it filled in."""
    if isinstance(value, dict):
        return {key: render(each, names) for key, each in value.items()}
    if isinstance(value, list):
        return [render(each, names) for each in value]
    return value.render(names) if isinstance(value, Template) else value
