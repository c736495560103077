"""What passes between steps: plain JSON, of a bounded size, that fits its schema."""

import json
from collections.abc import Callable
from typing import Any

from tenfour.config import limits
from tenfour.core.requests import schemas
from tenfour.errors import Invalid
from tenfour.structs import as_text

MAX_DEFAULTS = 200_000


def too_large(what: str) -> Invalid:
    return Invalid(f"{what} is over the limit of 16 MiB. Save it in a file, and pass the path.")


def to_json(value: Any, what: str, convert: Callable[[Any], Any] | None = None) -> str:
    """Give a value as JSON text, if it is within the limit."""
    try:
        text = json.dumps(value, allow_nan=False, ensure_ascii=False, separators=(",", ":"), default=convert)
    except (TypeError, ValueError, RecursionError) as error:
        raise _not_json(what, error) from None
    if len(text.encode(errors="surrogatepass")) > limits.OUTPUT_BYTES:
        raise too_large(what)
    return text


def json_copy(value: Any, what: str, convert: Callable[[Any], Any] | None = None) -> Any:
    """Return a copy as the record will give it back, so that a resumed run sees the same value."""
    try:
        return json.loads(to_json(value, what, convert))
    except (ValueError, RecursionError) as error:
        raise _not_json(what, error) from None


def _not_json(what: str, error: Exception) -> Invalid:
    return Invalid(f"{what} is not JSON ({error}). Use text, numbers, lists and dictionaries.")


def as_bytes(text: str, what: str) -> bytes:
    """Give the bytes that a text came from. Those that were not UTF-8 are in it as surrogate escapes."""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError as error:
        raise Invalid(
            f"{what} holds {error.object[error.start]!a}, which is half of a character. "
            "Correct the step that gave it."
        ) from None


def require_utf8(value: Any, what: str) -> None:
    try:
        as_text(value).encode()
    except UnicodeEncodeError as error:
        raise Invalid(
            f"{what} holds bytes that are not UTF-8 ({error.object[error.start]!a}), and takes only text. "
            "Convert them in the step that gave them, as with iconv or base64."
        ) from None


def escape_surrogates(text: str) -> str:
    """Spell out the bytes that are not UTF-8, in a text that is only to be read."""
    return text.encode(errors="backslashreplace").decode()


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Give a copy of a JSON value, with each key and each text changed."""
    if isinstance(value, dict):
        return {change(key): map_strings(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [map_strings(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def json_equal(one: Any, other: Any) -> bool:
    """Compare two values as JSON, in which `true` is not `1`."""
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def merge_patch(value: Any, patch: Any) -> Any:
    """Apply a JSON merge patch: objects merge, null removes a key, and anything else replaces."""
    if not isinstance(patch, dict):
        return patch
    old = value if isinstance(value, dict) else {}
    kept = {key: each for key, each in old.items() if key not in patch}
    return kept | {key: merge_patch(old.get(key), each) for key, each in patch.items() if each is not None}


class JsonSchema:
    """A JSON Schema. With none, any value fits."""

    def __init__(self, schema: dict[str, Any] | bool | None) -> None:
        self.schema = None if schema is None else schemas.as_object(schema)
        self._find_problem = schemas.checker(self.schema) if self.schema else lambda _: None

    def check(self, value: Any, what: str) -> Any:
        if problem := self._find_problem(value):
            raise Invalid(f"{what} does not fit its schema: {problem}. Correct one or the other.")
        return value

    def with_defaults(self, value: Any) -> Any:
        try:
            return _Defaults().add(self.schema, value, self.schema or {})
        except RecursionError:
            raise Invalid("The defaults of a schema hold each other without end. Remove one.") from None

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


def _root_within(schema: Any, root: dict[str, Any]) -> dict[str, Any]:
    has_own_id = isinstance(schema, dict) and not str(schema.get("$id", "#")).startswith("#")
    return schema if has_own_id else root


class _Defaults:
    """Fills in the defaults of one schema, within limits, since they can refer to each other."""

    def __init__(self) -> None:
        self._added, self._bytes = 0, 0

    def add(self, schema: Any, value: Any, root: dict[str, Any]) -> Any:
        """`root` is the nearest schema around this one that has an `$id`. References start there."""
        if not isinstance(schema, dict):
            return value
        root = _root_within(schema, root)
        if (reference := str(schema.get("$ref"))).startswith("#/$defs/"):
            schema = root.get("$defs", {}).get(reference.removeprefix("#/$defs/"), {}) or {}
            root = _root_within(schema, root)
        if isinstance(value, list) and isinstance(schema, dict):
            return [self.add(schema.get("items"), item, root) for item in value]
        if not (isinstance(value, dict) and isinstance(schema, dict)):
            return value
        parts = {key: part for key, part in schema.get("properties", {}).items() if isinstance(part, dict)}
        defaults = {key: part["default"] for key, part in parts.items() if "default" in part}
        if added := {key: each for key, each in defaults.items() if key not in value}:
            self._added += len(added)
            self._bytes += len(json.dumps(added))
            if self._added > MAX_DEFAULTS or self._bytes > limits.OUTPUT_BYTES:
                raise Invalid(
                    f"The defaults of a schema are over the limit of {MAX_DEFAULTS:,} values or 16 MiB. "
                    "Give it fewer."
                )
        return {key: self.add(parts.get(key), each, root) for key, each in (defaults | value).items()}
