"""What the JSON Schema standard allows is accepted, and means what it says there."""

import json
import subprocess
from pathlib import Path

import pytest

import tenfour
from tenfour.core.requests import schemas
from tenfour.flows.values import JsonSchema
from tests.rig.needs import need_host, need_posix

DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
INTEGER = {"type": "integer"}
NESTED = {"$id": "https://example.com/inner", "$defs": {"n": INTEGER}, "items": {"$ref": "#/$defs/n"}}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"pattern": r"^\p{L}+$"}, "Zoë", "Z0e"),
        ({"pattern": r"^(?<year>\d{4})-\k<year>$"}, "2020-2020", "2020-2021"),
        ({"pattern": r"^[\w-.]{2,100000}\:{s}$"}, "a.-:{s}", "é.:{s}"),
        ({"patternProperties": {r"^\p{Lu}": INTEGER}}, {"É": 1, "é": ""}, {"É": ""}),
        ({"properties": {"a": NESTED}}, {"a": [1]}, {"a": [""]}),
        ({"$id": "https://example.com/outer", "$defs": {"a": NESTED}, "$ref": "inner"}, [1], [""]),
        (DRAFT_7 | {"definitions": {"n": {"$id": "#n"} | INTEGER}, "items": {"$ref": "#n"}}, [1], [""]),
        (DRAFT_7 | {"items": [INTEGER, {"$ref": "#/items/0"}]}, [1, 2], [1, ""]),
        (DRAFT_7 | {"dependencies": {"a": {"required": ["b"]}, "c": ["d"]}}, {"a": 1, "b": 1}, {"c": 1}),
        (DRAFT_7 | {"items": True, "additionalItems": False, "maxItems": 1}, [1], [1, 2]),
        (DRAFT_7 | {"items": [INTEGER], "additionalItems": False}, [1], [1, 2]),
        (DRAFT_7 | {"items": [True], "additionalItems": INTEGER}, ["", 2], ["", ""]),
        ({"const": {"$ref": "only data"}}, {"$ref": "only data"}, {}),
        ({"$ref": DRAFT_7["$schema"]}, INTEGER, {"type": 1}),
    ],
)
def test_a_valid_schema_is_accepted_and_applied(alice, bob, schema, good, bad):
    asked = alice.ask("bob", "?", wait=False, schema=schema)
    with pytest.raises(tenfour.Invalid, match="does not fit"):
        bob.answer(asked.id, json.dumps(bad))
    assert bob.answer(asked.id, json.dumps(good)).state == "completed"


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "https://example.com/schema"},
        {"$defs": {"n": INTEGER}, "items": {"$id": "inner", "$ref": "#/$defs/n"}},
        {"$ref": "#/other", "other": {"$ref": "#/missing"}},
        {"$ref": "#/title", "title": "text"},
        {"$dynamicRef": "#missing"},
        DRAFT_7 | {"items": [{"$ref": "#/items/first"}]},
    ],
)
def test_a_reference_that_leads_to_no_schema_is_named(schema):
    with pytest.raises(tenfour.Invalid, match=r"refers to \S+, which is not in it"):
        schemas.validate_schema(schema)


def test_defaults_are_looked_up_from_the_nearest_id():
    def with_default(value):
        return {"$defs": {"x": {"properties": {"n": {"default": value}}}}}

    inner = {"$id": "inner", "items": {"$ref": "#/$defs/x"}} | with_default("inner")
    schema = JsonSchema({"properties": {"a": inner}} | with_default("outer"))
    assert schema.with_defaults({"a": [{}]}) == {"a": [{"n": "inner"}]}


@pytest.mark.parametrize(("schema", "state"), [(True, "completed"), (False, "failed")])
def test_true_and_false_are_schemas_in_a_flow(person, schema, state):
    step = {"id": "a", "uses": "schema.validate", "with": {"value": 1, "schema": {}}, "output": schema}
    Path("f.json").write_text(json.dumps({"name": "f", "version": "1.0.0", "input": True, "steps": [step]}))
    assert person.run("f.json", fail_on="never").state == state


def test_true_is_a_schema_for_an_answer(run, bob):
    Path("any.json").write_text("true")
    asked = run.json("ask", "bob", "?", "--no-wait", "--schema", "any.json")
    assert bob.answer(asked["id"], "[1]").state == "completed"


PATTERNS = r"""
^\d+$ ^\D$ ^\w+$ ^\W$ ^\s$ ^\S$ ^[^\s]$ ^[\S\d]$ ^[^\W\d]+$ ^.$ ^[^]$ a[]?b a\b \Bb ^\P{L}$ ^[\p{Lu}\d]+$
^\p{Script=Greek}$ ^\p{Letter}$ ^\u{1F600}$ ^\uD83D\uDE00$ ^[\x41-\u005a]$ ^\cJ$ ^[\b]$ ^\0$ ^(a)?b\1$ ^\1(a)$
^(a\1)$ (?<=a+)b (?<!a)b ^(?<$x>a|b)\k<$x>$ ^[a-]$ ^[\]\-[]$ ^a{1,2}?b$ ^(?:a|)$ ^[a&&b]$ ^[\s\S]$
""".split()  # noqa: SIM905
TEXTS = ["", "42", "42\n", "ab", "aab", "aa", "aé", "éb", "A1", *"abAéπ٣_-[]& \t\n\r\0\b😀"]
TEXTS += list("\x1c\x85\xa0\u1680\u180e\u2003\u200b\u2028\u202f\u205f\u3000\ufeff")


@pytest.mark.slow
def test_patterns_match_what_they_do_in_javascript():
    need_posix("a way to run the node in .hosts")
    script = """const [patterns, texts] = JSON.parse(process.argv[1]);
    console.log(JSON.stringify(patterns.map((p) => texts.filter((t) => new RegExp(p, "u").test(t)))));"""
    command = [need_host("node") / "bin/node", "-e", script, json.dumps([PATTERNS, TEXTS])]
    for pattern, matched in zip(PATTERNS, json.loads(subprocess.check_output(command)), strict=True):
        misfit = schemas.checker({"pattern": pattern})
        assert [text for text in TEXTS if not misfit(text)] == matched, pattern


@pytest.mark.parametrize("schema", [{"items": [INTEGER]}, {"definitions": {"n": {"$id": "#n"}}}])
def test_a_draft_7_schema_that_does_not_say_so_is_told_how_to(schema):
    with pytest.raises(tenfour.Invalid, match="If it is meant as draft 7"):
        schemas.validate_schema(schema)
