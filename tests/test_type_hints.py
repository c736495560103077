from typing import Any, Literal, NotRequired, TypedDict

import pytest

from tenfour.type_hints import describe, json_schema


class Task(TypedDict):
    goal: str
    files: NotRequired[list[str]]


@pytest.mark.parametrize(
    ("annotation", "schema"),
    [
        (Any, {}),
        (int | None, {"anyOf": [{"type": "integer"}, {"type": "null"}]}),
        (Literal["a", "b"] | None, {"anyOf": [{"enum": ["a", "b"]}, {"type": "null"}]}),
        (list, {"type": "array", "items": {}}),
        (dict[str, float], {"type": "object", "additionalProperties": {"type": "number"}}),
        (
            Task,
            {
                "type": "object",
                "properties": {
                    "goal": {"type": "string"},
                    "files": {"type": "array", "items": {"type": "string"}},
                },
                "required": ["goal"],
            },
        ),
    ],
)
def test_an_annotation_gives_its_json_schema(annotation, schema):
    assert json_schema(describe(annotation)) == schema


def test_a_type_that_json_lacks_is_refused():
    with pytest.raises(TypeError, match="is not a JSON type"):
        json_schema(describe(list[set[str]]))
