"""Wherever the Python API takes a path, it takes a `pathlib.Path`."""

import json
from pathlib import Path

import pytest

import tenfour
from tests.rig.type_checking import refused_by_mypy

FLOW = """
name: greet
version: 1.0.0
input: {type: object, properties: {who: {type: string, default: nobody}}}
steps:
  - {id: say, uses: schema.validate, with: {value: "{{ input.who }}", schema: {type: string}}}
result: "{{ input.who }}"
"""


@pytest.fixture
def flow(user):
    file = Path("greet.yaml")
    file.write_text(FLOW)
    return file


def json_file(name, **content):
    file = Path(name)
    file.write_text(json.dumps(content))
    return file


@pytest.mark.parametrize(
    "paths", [Path("a.py"), [Path("a.py")], (Path("a.py"), "a.py")], ids=["one", "list", "mixed tuple"]
)
def test_files_are_reserved_checked_and_released(alice, bob, paths):
    [reserved] = alice.reserve(paths)
    assert Path(reserved.path) == Path("a.py").resolve()
    with pytest.raises(tenfour.Conflict):
        bob.check(paths)
    assert [each.path for each in alice.release(paths)] == [reserved.path]


def test_a_flow_is_run_with_its_input_and_budget_from_files_and_exported(alice, flow):
    Path("replays").mkdir()
    input, budget = json_file("input.json", who="Ada"), json_file("budget.json", tokens=5)
    run = alice.run(flow, input=input, budget=budget, replay_dir=Path("replays"))
    assert run.output == "Ada"
    assert Path("replays", f"{run.id}.json").is_file()


def test_a_flow_is_shown_validated_drawn_and_allowed(person, flow):
    assert person.flow_show(flow) == person.flow_show("greet.yaml")
    assert person.flow_validate(flow).valid
    assert [step.id for step in person.flow_graph(flow)] == ["say"]
    assert [allowed.name for allowed in person.flow_allow(flow)] == ["greet"]
    assert person.flow_allow(flow, remove=True) == []


def test_an_exported_run_is_written_inspected_verified_and_compared(alice, flow):
    run, file = alice.run(flow), Path("run.json")
    assert Path(alice.replay_export(run.id, file).file).samefile(file)
    assert alice.replay_inspect(file).id == run.id
    assert alice.replay_verify(file, flow=flow).id == run.id
    assert alice.replay_diff(file, file) == []


def test_a_run_is_forked_with_a_patch_and_a_flow_from_files(alice, flow):
    patch = json_file("patch.json", who="Grace")
    assert alice.replay_fork(alice.run(flow).id, patch=patch, flow=flow).output == "Grace"


def test_a_schedule_takes_its_flow_and_input_from_files(person, flow, monkeypatch):
    monkeypatch.setattr("tenfour.core.home_wide.daemon_state.request", lambda tx: None)
    monkeypatch.setattr("tenfour.api.operations.schedule_operations.ensure_running", lambda caller: None)
    added = person.schedule_add("daily", "@daily", "run", flow, input=json_file("input.json", who="Ada"))
    assert Path(added.target).samefile(flow)
    assert added.input == {"who": "Ada"}


def test_a_plan_is_shown_for_approval(person, flow):
    with pytest.raises(tenfour.Refused, match="To approve this plan"):
        person.crew_work(flow)


def test_a_missing_brief_is_never_taken_for_the_brief_itself(person):
    with pytest.raises(tenfour.TenfourError, match=r"the brief\.md cannot be read"):
        person.crew_plan(Path("the brief.md"), file=Path("plan.yaml"))


def test_a_path_is_never_taken_for_a_runs_id(alice, flow):
    run_id = alice.run(flow).id
    with pytest.raises(tenfour.TenfourError, match="cannot be read"):
        alice.replay_inspect(Path(run_id))


def test_a_path_is_refused_where_text_is_meant(alice, bob):
    with pytest.raises(tenfour.Invalid, match="Give text as string"):
        alice.send("bob", Path("notes.txt"))


@pytest.mark.slow
def test_mypy_accepts_a_path_only_where_one_is_taken(tmp_path):
    refused = ["me.send('bob', path)", "me.reserve([1])"]
    lines = [
        "from pathlib import Path",
        "import tenfour",
        "path = Path('file')",
        "paths: list[Path] = [path]",
        "texts: list[str] = ['file']",
        "me = tenfour.connect(home=path)",
        "me.reserve(path), me.reserve(paths), me.reserve(texts), me.reserve([path, 'other'])",
        "me.release(paths), me.check(path), tenfour.Client('url').reserve(paths)",
        "me.run(path, input=path, budget=path, replay_dir=path)",
        "me.replay_inspect(path), me.replay_diff(path, path), me.replay_export('id', path)",
        "me.replay_fork(path, patch=path, flow=path, replay_dir=path), me.replay_verify(path, flow=path)",
        "me.flow_show(path), me.flow_validate(path), me.flow_graph(path), me.flow_allow(path)",
        "me.crew_plan(path, file=path), me.crew_work(path, budget=path)",
        "me.schedule_add('name', '@daily', 'run', path, input=path)",
        *refused,
    ]
    found = refused_by_mypy(lines, tmp_path)
    assert list(found) == refused, found
