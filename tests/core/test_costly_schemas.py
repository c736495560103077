"""No schema and no answer makes a check run without end."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

import tenfour
from tenfour.core.requests import schemas

pytestmark = [pytest.mark.timeout(60), pytest.mark.slow]

WORDS = "^([A-Za-z0-9]+ ?)*$"
SENTENCE = "The quick brown foxes jumped over several sleeping watchdogs."
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
DRAFT_2019 = "https://json-schema.org/draft/2019-09/schema"


@pytest.fixture
def answer(alice, bob):
    def answer(schema, value):
        return bob.answer(alice.ask("bob", "?", wait=False, schema=schema).id, json.dumps(value))

    return answer


def doubling(keyword, leaf):
    """A schema of 30 levels, each of which applies the next one twice."""
    levels = {str(n): {keyword: [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(30)}
    return {"$ref": "#/$defs/0", "$defs": levels | {"30": leaf}}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": WORDS}, SENTENCE),
        ({"propertyNames": {"pattern": WORDS}}, {SENTENCE: 1}),
        ({"additionalProperties": False, "patternProperties": {WORDS: {}}}, {SENTENCE: 1}),
        ({"unevaluatedProperties": False, "allOf": [{"patternProperties": {WORDS: {}}}]}, {SENTENCE: 1}),
        (
            {"$schema": DRAFT_2019, "unevaluatedProperties": False, "patternProperties": {WORDS: {}}},
            {SENTENCE: 1},
        ),
        ({"items": {"$schema": DRAFT_7, "pattern": WORDS}}, [SENTENCE]),
        ({"$schema": DRAFT_7, "items": {"$ref": "#"}, "pattern": WORDS}, [SENTENCE]),
    ],
)
def test_a_pattern_that_backtracks_gets_its_verdict(answer, schema, value):
    with pytest.raises(tenfour.Invalid, match="does not fit"):
        answer(schema, value)


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": "^(a|aa)+$"}, "a" * 99 + "!"),
        (doubling("anyOf", {"type": "string"}), 1),
        ({"unevaluatedProperties": False} | doubling("allOf", {}), {}),
    ],
    ids=["pattern", "anyOf", "unevaluatedProperties"],
)
def test_a_check_that_would_not_end_is_refused(answer, monkeypatch, schema, value):
    monkeypatch.setattr("tenfour.core.requests.schema_validator.SECONDS", 0.1)
    with pytest.raises(tenfour.Invalid, match="takes too long"):
        answer(schema, value)


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"uniqueItems": True}, [{"n": n} for n in range(30_000)]),
        ({"items": True, "unevaluatedItems": False}, [0] * 250_000),
    ],
    ids=["uniqueItems", "unevaluatedItems"],
)
def test_a_long_list_is_not_compared_item_by_item(answer, schema, value):
    assert answer(schema, value).state == "completed"


@pytest.mark.parametrize("pattern", ["((a{1000}){1000}){1000}", "(" * 30 + "ab" + ")+" * 30])
def test_a_pattern_too_large_to_compile_is_refused_when_asking(alice, bob, pattern):
    with pytest.raises(tenfour.Invalid, match="its repeats come to over"):
        alice.ask("bob", "?", wait=False, schema={"pattern": pattern})


@pytest.mark.filterwarnings("ignore:Possible nested set")
@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"(?u)^(?=.*\d)(?!x)\w+$", "é1", "x1"),
        (r"(?<=a)(?P<x>b)(?P=x)", "abb", "bb"),
        (r"\A\d+$", "42\n", "4x"),
        (r"^[\u00e0-\u00ff]\N{DIGIT ONE}$", "é1", "e1"),
        (r"\A.{2,100000}$", "ab", "a"),
        (r"\A/a{s}/\{id}$", "/a{s}/{id}", "/b/{id}"),
        (r"^[[:alpha:]]$", ":]", "b"),
        (r"(?x) ^a{ 2}$", "a{2}", "aa"),
    ],
)
def test_a_pattern_that_only_python_reads_means_what_it_does_there(answer, pattern, good, bad):
    assert answer({"pattern": pattern}, good).state == "completed"
    with pytest.raises(tenfour.Invalid, match="does not match"):
        answer({"pattern": pattern}, bad)


KEYS = st.sampled_from(["a", "b", "ab"])
VALUES = st.recursive(
    st.sampled_from([None, True, 1, 1.0, "1", "a"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner),
    max_leaves=6,
)


def schemas_of(part):
    parts = st.lists(part, min_size=1, max_size=2)
    keywords = {
        **dict.fromkeys(["additionalProperties", "unevaluatedProperties", "unevaluatedItems"], part),
        **dict.fromkeys(["items", "contains", "if", "then", "else"], part),
        **dict.fromkeys(["allOf", "anyOf", "oneOf", "prefixItems"], parts),
        **dict.fromkeys(["properties", "patternProperties", "dependentSchemas"], st.dictionaries(KEYS, part)),
    }
    pairs = st.one_of([st.tuples(st.just(name), each) for name, each in keywords.items()])
    return st.lists(pairs, min_size=1, max_size=3).map(dict)


LEAVES = st.sampled_from([True, False, {"type": "integer"}, {"pattern": "a"}, {"uniqueItems": True}])


@given(schemas_of(st.recursive(LEAVES, schemas_of, max_leaves=4)), VALUES)
def test_the_bounded_keywords_agree_with_the_librarys(schema, value):
    assert (schemas.checker(schema)(value) is None) == Draft202012Validator(schema).is_valid(value)
