"""What passes between steps: plain JSON, of a bounded size, that fits its schema."""

import json
from collections.abc import Callable
from typing import Any

from tenfour.core import limits, schemas
from tenfour.errors import Invalid


def oversized(what: str) -> Invalid:
    return Invalid(f"{what} is over the limit of 16 MiB. Save it in a file, and pass the path.")


def plain(value: Any, what: str, convert: Callable[[Any], Any] | None = None) -> Any:
    """A copy as the record will give it back, so that a resumed run sees what an unbroken one does."""
    try:
        text = json.dumps(value, allow_nan=False, ensure_ascii=False, separators=(",", ":"), default=convert)
        if len(text.encode(errors="surrogatepass")) > limits.OUTPUT_BYTES:
            raise oversized(what)
        return json.loads(text)
    except (TypeError, ValueError, RecursionError) as error:
        raise Invalid(f"{what} is not JSON ({error}). Use text, numbers, lists and dictionaries.") from None


def as_text(value: Any, indent: int | None = None) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent)


def same(one: Any, other: Any) -> bool:
    """As JSON, in which `true` is not `1`."""
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def merged(value: Any, patch: Any) -> Any:
    """A JSON merge patch: objects merge, null removes a key, and anything else replaces."""
    if not isinstance(patch, dict):
        return patch
    old = value if isinstance(value, dict) else {}
    kept = {key: each for key, each in old.items() if key not in patch}
    return kept | {key: merged(old.get(key), each) for key, each in patch.items() if each is not None}


class Shape:
    """A JSON Schema, or none, which anything fits."""

    def __init__(self, schema: dict[str, Any] | None) -> None:
        self.schema = schema
        self._misfit = schemas.judge(schema) if schema else lambda _: None

    def check(self, value: Any, what: str) -> Any:
        if problem := self._misfit(value):
            raise Invalid(f"{what} does not fit its schema: {problem}. Correct one or the other.")
        return value

    def with_defaults(self, value: Any) -> Any:
        return _with_defaults(self.schema, value)

    def filled(self, value: Any, what: str) -> Any:
        return self.check(self.with_defaults(value), what)

    def has_default(self, key: str) -> bool:
        return key in self.with_defaults({})

    @property
    def keys(self) -> list[str] | None:
        """The keys that a template may ask for, where the schema names them all."""
        schema = self.schema or {}
        is_open = schema.get("additionalProperties") or _WIDENING & schema.keys()
        if is_open or "properties" not in schema:
            return None
        return [*schema["properties"], *schema.get("required", ())]


_WIDENING = {"patternProperties", "allOf", "anyOf", "oneOf", "if", "$ref"}


def _with_defaults(schema: Any, value: Any, root: Any = None) -> Any:
    if not isinstance(schema, dict):
        return value
    root = root or schema
    if (reference := str(schema.get("$ref"))).startswith("#/$defs/"):
        schema = root.get("$defs", {}).get(reference.removeprefix("#/$defs/"), {}) or {}
    if isinstance(value, list) and isinstance(schema, dict):
        return [_with_defaults(schema.get("items"), item, root) for item in value]
    if not (isinstance(value, dict) and isinstance(schema, dict)):
        return value
    parts = {key: part for key, part in schema.get("properties", {}).items() if isinstance(part, dict)}
    defaults = {key: part["default"] for key, part in parts.items() if "default" in part}
    return {key: _with_defaults(parts.get(key), each, root) for key, each in (defaults | value).items()}
