"""Sandboxed templates. Only what a flow file says is ever a template: what they are given is data."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, reduce
from itertools import islice
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, meta, nodes, pass_context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tenfour import structs
from tenfour.config import limits
from tenfour.errors import Invalid, TenfourError
from tenfour.flows import values
from tenfour.system import resource_limits

Reference = tuple[str, ...]
"""A name and the fixed keys after it, such as ("steps", "log", "output")."""

# Most templates are only this, and compiling one would cost more than running its step.
_PATH = re.compile(r"\s*\{\{ *([a-z_]+(?:\.[A-Za-z_]\w*)+) *\}\}\s*", re.ASCII)

# A short template made only of these takes time and memory in proportion to its data. Any other is filled
# in by a child process, under limits.
_CHEAP_NODES = (
    nodes.Output,
    nodes.TemplateData,
    nodes.Name,
    nodes.Const,
    nodes.Getattr,
    nodes.Getitem,
    nodes.Slice,
    nodes.If,
    nodes.CondExpr,
    nodes.Compare,
    nodes.Operand,
    nodes.And,
    nodes.Or,
    nodes.Not,
)
_CHEAP_FILTERS = ("length", "count", "first", "last", "trim", "lower", "upper")
_CHEAP_TESTS = ("defined", "undefined", "none")
_MAX_CHEAP_NODES = 200
_MAX_RENDERED = 2 * limits.OUTPUT_BYTES


def _are_search_hits(value: Any) -> bool:
    """Say whether a value is a list as `web.search` gives, whose texts a template reads as `snippets`."""
    return isinstance(value, list) and all(isinstance(each, dict) and "snippet" in each for each in value)


def _explained(found: Any, container: Any, key: Any) -> Any:
    """Give a missing field an error that says what is there. Jinja's own speaks of Python's objects."""
    if not (isinstance(found, Undefined) and isinstance(key, str)) or hasattr(container, key):
        return found
    if isinstance(container, dict):
        present = ", ".join(map(str, islice(container, 12))) or "none"
        return StrictUndefined(f"there is no field {key!r} (the fields are: {present})")
    if isinstance(container, list):
        return StrictUndefined(f"a list has no field {key!r}")
    return found


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**"])

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Prefer a key to an attribute, or `input.items` would be the dictionary's method."""
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        if attribute == "snippets" and _are_search_hits(obj):
            return [hit["snippet"] for hit in obj]
        return _explained(super().getattr(obj, attribute), obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if argument == "snippets":
            return self.getattr(obj, argument)
        return _explained(super().getitem(obj, argument), obj, argument)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        sizes = [len(each) if isinstance(each, str | list | tuple) else abs(each) for each in (left, right)]
        if operator == "**":
            is_huge = int(sizes[0]).bit_length() * sizes[1] > 4096
        else:
            repeats = any(isinstance(each, str | list | tuple) for each in (left, right))
            is_huge = repeats and sizes[0] * sizes[1] > limits.OUTPUT_BYTES
        if is_huge:
            raise values.too_large(f"The result of {operator}")
        return super().call_binop(context, operator, left, right)


def _listed(value: Any) -> list[Any]:
    """List the generator that a filter gave. Listing a missing value raises the error that names it."""
    if not isinstance(value, Iterable):
        raise TypeError(f"it is a {type(value).__name__}, so perhaps a key is missing")
    return list(value)


def _plain(value: Any) -> Any:
    return values.json_copy(value, "The value", _listed)


_SANDBOX = _Sandbox(
    undefined=StrictUndefined,
    keep_trailing_newline=True,
    comment_start_string="\0{#",  # `${#name}` and `{#anchor}` are common in scripts and in Markdown.
    # With these two, compiling works out no constant, so that opening a flow evaluates nothing.
    optimized=False,
    finalize=pass_context(
        lambda _, value: value if isinstance(value, str) else structs.as_text(_plain(value))
    ),
)
# A replay must come out the same.
del _SANDBOX.filters["random"], _SANDBOX.globals["lipsum"]


def literal(text: str) -> str:
    """Return a template that gives exactly this text."""
    return re.sub(r"\{[{%]+", lambda found: f"{{{{ '{found[0]}' }}}}", text)


def is_template(value: Any) -> bool:
    return isinstance(value, str) and ("{{" in value or "{%" in value)


class Template:
    def __init__(self, source: str, *, is_limited: bool = False) -> None:
        """`is_limited` says that this process is already under limits."""
        self.source = source
        self._evaluate: Callable[[Mapping[str, Any]], Any]
        if path := _PATH.fullmatch(source):
            name, *keys = path[1].split(".")
            self._is_cheap = True
            self.is_lone, self.references = True, [(name, *keys)]
            self._evaluate = lambda names: reduce(_SANDBOX.getattr, keys, names[name])
            return
        try:
            tree = _SANDBOX.parse(source)
            inside = list(tree.find_all(nodes.Node))
            self._is_cheap = len(inside) <= _MAX_CHEAP_NODES and all(map(_is_cheap, inside))
            if is_limited or len(inside) <= _MAX_CHEAP_NODES:
                self._compile(tree)
            else:
                self._compile_in_child()
        except (
            TemplateSyntaxError,
            RecursionError,
            SyntaxError,
            ValueError,
            resource_limits.LimitExceeded,
        ) as error:
            raise Invalid(f"the template cannot be read: {str(error).rstrip('.')}. Correct it.") from None

    def _compile_in_child(self) -> None:
        """Compile it under limits, since the code for a template can grow with the square of its length."""
        outline = resource_limits.call(_outline, self.source)
        if "problem" in outline:
            raise Invalid(outline["problem"])
        self.is_lone, self.references = outline["is_lone"], list(map(tuple, outline["references"]))

    def _compile(self, tree: nodes.Template) -> None:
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

    def as_json(self, names: Mapping[str, Any]) -> str:
        """Fill it in, and give the value as JSON text."""
        try:
            if self._is_cheap:
                text, problem = self.attempt(names)
            else:
                text, problem = resource_limits.call(_attempt, self.source, _only(self.references, names))
        except (TenfourError, RecursionError) as error:
            raise Invalid(
                f"{self.source!r:.120} cannot be filled in: {error}. Do that work in a step."
            ) from None
        if problem is not None:
            raise Invalid(
                f"{self.source!r:.120} cannot be filled in: {problem}. "
                "Correct it, or give a missing value a `| default(...)`."
            )
        return text

    def attempt(self, names: Mapping[str, Any]) -> tuple[str, str | None]:
        """Give the JSON text or else the problem, with no limit on time or memory."""
        try:
            value = self._evaluate(names)
            value = _listed(value) if isinstance(value, Undefined) else value
            return values.to_json(value, "The value", _listed), None
        except MemoryError:
            return "", "it is over the system's limit on memory"
        except Exception as error:  # An expression can raise whatever Python can.
            return "", f"{str(error).rstrip('.'):.300}"


@lru_cache(maxsize=256)
def _cached(source: str) -> Template:
    return Template(source, is_limited=True)


def _outline(source: str) -> dict[str, Any]:
    try:
        template = _cached(source)
    except Invalid as error:
        return {"problem": str(error)}
    return {"is_lone": template.is_lone, "references": template.references}


def _attempt(source: str, names: dict[str, Any]) -> tuple[str, str | None]:
    return _cached(source).attempt(names)


def _is_cheap(node: nodes.Node) -> bool:
    if isinstance(node, nodes.Filter):
        return node.name == "default" or (node.name in _CHEAP_FILTERS and not node.args and not node.dyn_args)
    if isinstance(node, nodes.Test):
        return node.name in _CHEAP_TESTS
    return isinstance(node, _CHEAP_NODES)


def _only(references: list[Reference], value: Any) -> Any:
    """Give the parts of a value that the references lead to, so that no more is sent to the child."""
    if not isinstance(value, dict) or not all(each and each[0] in value for each in references):
        return value
    keys = {each[0] for each in references}
    return {key: _only([each[1:] for each in references if each[0] == key], value[key]) for key in keys}


def _joined(pieces: Iterator[str]) -> str:
    found, size = [], 0
    for piece in pieces:
        if (size := size + len(piece)) > limits.OUTPUT_BYTES:
            raise values.too_large("The text")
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
    """Return a copy of the value, with each template in it filled in."""
    size = 0

    def fill(part: Any) -> Any:
        nonlocal size
        if isinstance(part, dict):
            return {key: fill(each) for key, each in part.items()}
        if isinstance(part, list):
            return [fill(each) for each in part]
        if not isinstance(part, Template):
            return part
        text = part.as_json(names)
        if (size := size + len(text)) > _MAX_RENDERED:
            raise values.too_large("What the templates give")
        return json.loads(text)

    return fill(value)
