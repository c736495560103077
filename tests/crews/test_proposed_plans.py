"""A plan waits for the user until that very plan is run."""

import json
from pathlib import Path

import pytest

from tenfour.api.needs import list_needs

from .helpers import task


@pytest.fixture
def plan(shop, workers, person):
    planned = {"id": "a", "goal": "Do it", "files": ["a"], "check": "test -e a"}
    workers.says("plan", json.dumps({"name": "fix", "interfaces": "", "tasks": [planned]}))
    workers.will("a", "touch a; echo done")
    workers.says("a-review", "Verdict: SHIP")
    return Path(person.crew_plan("Fix the login", worker=["script"]).file)


def waiting(person):
    return [need.text for need in list_needs(person._hub) if need.kind == "plan"]


def test_a_run_of_another_flow_of_the_same_name_leaves_it_waiting(plan, person, user):
    [label] = waiting(person)
    name, version = label.split("@")
    (user / "other.json").write_text(json.dumps({"name": name, "version": version, "steps": [task("a")]}))
    person.run(str(user / "other.json"))
    assert waiting(person) == [label]


def test_it_stops_waiting_when_it_is_run_under_a_new_name(plan, person):
    assert "name: fix\n" in plan.read_text()
    plan.write_text(plan.read_text().replace("name: fix\n", "name: better\n"))
    person.run(str(plan))
    assert waiting(person) == []
