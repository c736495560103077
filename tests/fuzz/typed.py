"""Targets for what people type or save: patches, flows, replay files, settings, schemas, times and names."""

import json
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

import apsw

import tenfour
from tenfour import Invalid, TenfourError
from tenfour.config import durations, limits, names
from tenfour.config.settings import Settings
from tenfour.core.agents import addresses as book
from tenfour.core.requests import schema_patterns, schemas
from tenfour.flows import values
from tenfour.flows.definition import documents
from tenfour.flows.replay import text_diffs
from tenfour.git import remote_files
from tenfour.schedules import cron

from .harness import EDITS, as_text, edited, target


@cache
def person():
    (me := tenfour.connect()).join("#ops")
    return me


@target('{"a": {"b": 1, "c": [2]}, "d": "e"}\n{"a": {"b": null, "f": {"g": null}}, "d": [null, 1.5]}')
def merge_patches(data):
    """`--patch`. SQLite has an implementation of the same standard."""
    with suppress(Invalid):
        value, patch = (documents.from_json(text, "--patch") for text in as_text(data).partition("\n")[::2])
        merged = values.merge_patch(value, patch)
        assert values.json_equal(values.merge_patch(merged, patch), merged)
        texts = json.dumps(value), json.dumps(patch)
        if "\\u0000" not in "".join(texts):  # SQLite ends a key there.
            assert json.loads(apsw.Connection("").execute("SELECT json_patch(?, ?)", texts).get) == merged


FLOW = """
name: sample
version: 1.0.0
input: {type: object, properties: {items: {type: array, default: [1, 2]}}}
steps:
  - &first {id: a, uses: schema.validate, with: {value: "{{ input.items }}", schema: {type: array}}}
  - id: b
    uses: schema.validate
    for_each: "{{ steps.a.output }}"
    if: "{{ input.items | length > 1 }}"
    depends_on: [a]
    timeout: 10m
    retries: 1
    with: {value: "{{ item }}", schema: {}}
result: "{{ steps.b.output }}"
"""


@cache
def sample():
    """A flow and its record, as JSON. No other flow is ever run."""
    (file := Path("sample.yaml")).write_text(FLOW)
    person().replay_export(person().run(str(file)).id, "record.json")
    return documents.read(file).value, json.loads(Path("record.json").read_bytes())


@target(FLOW, '%YAML 1.2\n---\na: &x [1, ~, 0x1, !!str b, "\\u00e9"]\n<<: {c: *x}\nd: |\n  e\n')
def yaml_files(data):
    Path("flow.yaml").write_bytes(data)
    with suppress(Invalid):
        json.dumps(documents.read(Path("flow.yaml")).value, allow_nan=False)
        person().flow_graph("./flow.yaml")


@target(*EDITS)
def flows(data):
    Path("flow.json").write_text(json.dumps(edited(sample()[0], data)))
    with suppress(Invalid):
        person().flow_graph("./flow.json"), person().flow_show("./flow.json")


@target(*EDITS)
def replay_files(data):
    Path("run.json").write_text(json.dumps(edited(sample()[1], data)))
    with suppress(TenfourError):
        person().replay_inspect("./run.json", verbose=True)
        assert person().replay_diff("./run.json", "./run.json") == []
        person().replay_diff("./run.json", "./record.json")
        person().replay_verify("./run.json")


@target(
    '[retention]\ndays = 3\n[work]\nstuck_after = "1h"',
    '[network]\nrelays = ["https://a.example:44"]\nlan = true',
)
def settings(data):
    (home := Path("settings").absolute()).mkdir(exist_ok=True)
    (home / "config.toml").write_bytes(data)
    with suppress(Invalid):
        Settings(home, home)


@target("30 9 * * mon-fri", "*/5 0-3,7 L jan 5#2", "@daily", "1h30m", "0.5")
def times(data):
    with suppress(Invalid):
        assert 0 <= durations.seconds(as_text(data)) <= limits.LONGEST_DURATION
    with suppress(Invalid):
        words = cron.expression(as_text(data))
        assert cron.expression(words) == words
        assert cron.next_after(words, "Europe/Paris", 1.8e9) > 1.8e9


@target("@owner", "#ops", "owner/1@here-12ab", "OPS")
def addresses(data):
    with person()._hub.read() as tx, suppress(Invalid):
        found = book.resolve(tx, as_text(data))
        assert book.resolve(tx, found.label) == found


@target("后端\nJosé", "Straße/1\nSTRASSE", "\u0430nn\nann", "\u05d0\u05d1-1\n\u0e19\u0e49\u0e33")
def unicode_names(data):
    one, _, other = as_text(data).partition("\n")
    if made := names.from_text(one):
        with suppress(Invalid):  # It may be a reserved word.
            assert names.validate(made, "@") == made
    names.mentioned(one, {names.fold(other)})
    try:
        one, other = (names.validate(each, "@", subagent=True) for each in (one, other))
    except Invalid:
        return
    assert names.validate(one, "@", subagent=True) == one
    assert one.isprintable()
    assert names.fold(names.fold(one)) == names.fold(one)
    assert bool(names.lookalike(one, [other])) == bool(names.lookalike(other, [one]))
    assert re.fullmatch(names.ASCII_ADDRESS, names.as_ascii(one))
    names.mixes_scripts(one)


@target(
    r"^(?<a>[\w-]{2,5}|\p{Lu}+?)\k<a>(?!\u{1F600})[^\s\cA-\x41]\b\1$",
    r"(?ix)(?P<n>a{,3}) (?P=n) [[:alpha:]] \N{DASH} (?(1)b|c)*+ \Z",
)
def patterns_of_schemas(data):
    try:
        compiled = schema_patterns.compile_pattern(text := as_text(data))
    except ValueError:
        return
    with suppress(TimeoutError):
        compiled.search(text, timeout=0.1)


SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "$defs": {"n": {"type": ["number", "null"], "multipleOf": 0.5}},
    "properties": {"a": {"$ref": "#/$defs/n"}, "b": {"prefixItems": [True], "unevaluatedItems": False}},
    "patternProperties": {"^c": {"uniqueItems": True, "items": {"pattern": "x+"}}},
    "anyOf": [{"required": ["a"]}, {"if": {"minProperties": 1}, "then": {}}],
    "unevaluatedProperties": False,
}


@target(*EDITS)
def schemas_and_answers(data):
    match edited([SCHEMA, {"a": 1, "b": [1], "c": ["x", {}]}], data):
        case [dict(schema), answer]:
            with suppress(Invalid):
                schemas.check_answer(json.loads(schemas.validate_schema(schema)), json.dumps(answer))


@target("https://me:pw@a.example/x.git@v1", "git@a.example:x/y@main", "~/flows/@a@b", "../x")
def flow_addresses(data):
    """What `flow add` is given. Nothing is fetched."""
    with suppress(Invalid):
        url, ref = remote_files.split_location(text := as_text(data), Path.cwd())
        assert url
        assert ref is None or (ref and text.endswith(f"@{ref}"))


@target("one two\nthree\n\0one 2\nthree\nfour")
def text_differences(data):
    old, _, new = as_text(data).partition("\0")
    assert old == new or text_diffs.by_lines(old, new, 200)
    assert old == new or any(mark in text_diffs.by_words(old, new, 200) for mark in ("[-", "{+"))
