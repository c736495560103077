"""Targets for what people type or save: merge patches, flows, replay files, settings, times and addresses."""

import json
from contextlib import suppress
from functools import cache
from pathlib import Path

import apsw

import tenfour
from tenfour import Invalid, TenfourError
from tenfour.config import durations, limits
from tenfour.config.settings import Settings
from tenfour.core.agents import addresses as book
from tenfour.flows import values
from tenfour.flows.definition import documents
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
