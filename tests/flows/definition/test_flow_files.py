"""Flow and input files: how they are read, found and checked."""

import json
from pathlib import Path

import pytest

import tenfour
from tests.rig.needs import need_program

from ..helpers import echo, step

HEAD = "name: test\nversion: 1.0.0\nsteps:\n"
FIRST = "  - {id: first, uses: shell, with: {run: [touch, ran]}}\n"
SAVED = {
    "plain": str,
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "all": lambda text: "\ufeff\r\n" + text.replace("\n", "\r\n") + "\r\n\r\n",
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_files_read_the_same_however_they_were_saved(connect, settings, home, save):
    settings("")
    (home / "config.toml").write_bytes(save('[llm.providers.on]\nmodel = "no"\n').encode())
    script = "  - id: on\n    uses: shell\n    with:\n      run: |\n        echo no\n        echo on\n"
    result = 'result: [no, on, 0755, 2026-01-02, True, "{{ input }}", "{{ steps.on.output.stdout }}"]\n'
    files = {"f.yaml": HEAD + script + result, "in.yaml": "no: on\n", "in.json": '{\n\t"no": "on"\n}\n'}
    for name, text in files.items():
        Path(name).write_bytes(save(text).encode())
    me = connect()
    for input in ("in.yaml", "in.json", '{"no": "on"}'):
        output = me.run("f.yaml", input=input).output
        assert output == ["no", "on", "0755", "2026-01-02", True, {"no": "on"}, "no\non\n"]
    assert me._hub.settings["llm.providers"]["on"] == {"model": "no"}


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ("{id: b, uses: shel}", "no flow 'shel'. Did you mean shell"),
        ("{id: b, uses: llm.compete}", "Did you mean llm.complete"),
        ("{id: b, uses: shell, With: {}}", "no key 'With'. Did you mean with"),
        ("{ID: b, uses: shell}", "no key 'ID'. Did you mean id"),
        ("{id: b, uses: shell, with: {rum: x}}", "no argument 'rum'"),
        ("{id: b, uses: shell}", "needs the argument run"),
        ("{id: b, uses: test.echo, depends_on: [frist]}", "no step 'frist'. Did you mean first"),
        ("{id: b, uses: test.echo, depends_on: [b]}", "cycle: b -> b"),
        ("{id: first, uses: test.echo}", "two steps"),
        ("{id: b, uses: test}", "cycle"),
        ("{id: b, goal: x}", "goal` and its `agent"),
        ("{id: b, uses: test.echo, if: input.x}", "one expression"),
        ("{id: b, uses: test.echo, timeout: soon}", "not a duration"),
        ("{id: b, uses: test.echo, timeout: 0}", "leave timeout out"),
        ("{id: b, uses: test.echo, once: yes}", "true or false"),
        ("{id: b, uses: test.echo, once: true, retries: 1}", "cannot have retries"),
        ("{id: b, uses: test.echo, output: {type: text}}", "schema is not valid"),
        ("{id: b, uses: test.echo, output: {$ref: 'http://127.0.0.1/x'}}", "not in it"),
        ("{id: b, uses: shell, with: {run: 'echo {{ input.x }}'}}", "script takes no templates"),
        ("{id: b, uses: test.echo, with: {value: {{ input.x }}}}", "needs quotes"),
        ("{id: b, uses: null}", "uses cannot be empty"),
        ("id:\xa0b\n    uses: shell", "no-break space"),
        ("{id: b, id: c}", "appears twice"),
        ("!!python/object:os.system {}", "tags"),
        ("{id: b, goal: '{{ secrets.KEY }}', agent: x}", "no name here called 'secrets'"),
        *(
            (f"{{id: b, uses: test.echo, with: {{value: '{{{{ {expression} }}}}'}}}}", cause)
            for expression, cause in {
                "steps.nope.output": "no step 'nope'",
                "steps[input.x]": "Name one",
                "steps.first.stdout": "no field 'stdout'",
                "steps.first.output.stdot | trim": "Did you mean stdout",
                "inptu.x": "Did you mean input",
                "input.y": "no field 'y'",
                "item": "no name here",
                "1 +": "cannot be read",
                "input.x | nope": "No filter",
                "secrets.KEY | upper": "could not be hidden",
            }.items()
        ),
    ],
)
def test_a_fault_is_reported_with_its_line_before_anything_runs(person, second, cause):
    Path("f.yaml").write_text(f"{HEAD}{FIRST}  - {second}\ninput: {{properties: {{x: {{}}}}}}\n", "utf-8")
    with pytest.raises(tenfour.Invalid, match=rf"f\.yaml:5: .*{cause}"):
        person.run("f.yaml")
    assert not Path("ran").exists()
    assert person.replay_list() == []


def test_opening_a_flow_evaluates_no_template(run, flow):
    costly = "'x' | center(9000000000)"
    file = flow(echo("a", [f"{{{{ {costly} }}}}", f"text {{{{ {costly} }}}}"]))
    spy = "import jinja2.filters as f, sys, tenfour; f.FILTERS['center'] = lambda *_: print('called')"
    assert run.script(f"{spy}; print(len(tenfour.connect().flow_graph({file!r})))").stdout.read() == "1\n"


def test_a_fault_in_json_has_its_line_too(person, flow):
    file = Path(flow(echo("a", 1), echo("b", "{{ steps.c.output }}")))
    [line] = [n for n, text in enumerate(file.read_text().splitlines(), 1) if "steps.c" in text]
    with pytest.raises(tenfour.Invalid, match=f"test.json:{line}: "):
        person.flow_validate(str(file))


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 30))
PAST_LIMITS = {
    "aliases.yaml": (BOMB, "aliases written out"),
    "merges.yaml": (
        "".join(f"a{n + 1}: &a{n + 1} {{<<: *a{n}, b: *a{n}}}\n" for n in range(40)).replace("*a0", "1"),
        "aliases",
    ),
    "ring.yaml": ("a: &a [*a]", "no finished anchor"),
    "large.yaml": ("#" * (2 << 20), "limit of 1 MiB"),
    "deep.yaml": ("[" * 500_000, "64 levels"),
    "deeper.json": ("[" * 500_000, "64 levels"),
    "deep.json": ("[" * 65 + "]" * 65, "64 levels"),
    "long.json": (json.dumps({"steps": [{}] * 10_001}), "10,000 steps"),
}


@pytest.mark.parametrize("name", PAST_LIMITS)
def test_a_file_past_a_limit_is_refused_under_a_memory_cap(run, name):
    text, cause = PAST_LIMITS[name]
    Path(name).write_text(text)
    assert cause in run("run", name, status=2, via=[need_program("prlimit"), f"--as={256 << 20}"]).stderr


def test_flows_nested_past_the_limit_are_refused(person, flow):
    flow(echo("a", 1), name="f0")
    for number in range(1, 65):
        flow(step("a", f"f{number - 1}"), name=f"f{number}")
    assert person.run("f63.json").output == 1
    with pytest.raises(tenfour.Invalid, match="limit of 64"):
        person.run("f64.json")


@pytest.fixture
def versions(person, flow, home, shop):
    """Two versions of `lib` in the home, and the project's `app`, which calls one of them by version."""
    for version in ("1.2.0", "1.10.0"):
        flow(echo("a", version), name="lib", version=version, file=home / f"flows/lib-{version}.json")
    both = ["{{ steps.a.output }}", "{{ steps.b.output }}"]
    flow(step("a", "lib"), step("b", "lib@1.2.0"), name="app", result=both, file=".tenfour/flows/app.json")


def test_flows_are_found_by_name_and_version_and_the_projects_come_first(versions, flow):
    with tenfour.connect() as me:
        assert me.run("App").output == ["1.10.0", "1.2.0"]
        flow(echo("a", "near"), name="lib", version="0.1.0", file=".tenfour/flows/lib.json")
        assert me.run("app@1.0.0").output == ["near", "1.2.0"]


def test_flows_are_listed_and_shown_and_a_missing_version_gets_a_hint(versions, flow, run):
    flow(echo("a", "near"), name="lib", version="0.1.0", file=".tenfour/flows/lib.json")
    assert [each["name"] for each in run.json("flow", "list")] == ["app", "lib", "lib", "lib"]
    assert '"lib@1.2.0"' in run("flow", "show", "app").stdout
    assert "Did you mean lib@" in run("run", "lib@1.3.0", status=2).stderr


def test_doctor_warns_of_a_call_with_no_version(versions, flow, run):
    flow(echo("a", "near"), name="lib", version="0.1.0", file=".tenfour/flows/lib.json")
    assert "warning: app@1.0.0 calls lib with no version. Write lib@0.1.0" in run("doctor").stdout


def test_the_graph_is_a_mermaid_diagram(run, flow):
    file = flow(echo("a", 1), echo("end", "{{ steps.a.output }}"))
    assert run("flow", "graph", file).stdout.endswith('s2["end: test.echo"]\n  s1 --> s2\n')


def test_the_published_schema_accepts_a_flow(run, flow):
    from jsonschema import Draft202012Validator

    file = flow(echo("a", 1), echo("end", "{{ steps.a.output }}"))
    schema = json.loads(run("flow", "schema").stdout)
    Draft202012Validator.check_schema(schema)
    Draft202012Validator(schema).validate(json.loads(Path(file).read_text()))


def test_other_commands_import_nothing_that_flows_need(run):
    script = "import sys, tenfour.api.connection, tenfour.cli.main; print(*sys.modules)"
    heavy = {
        "asyncio",
        "jinja2",
        "jsonschema",
        "ruamel",
        "httpx2",
        "openai",
        "anthropic",
        "keyring",
        "psutil",
    }
    loaded = set(run.script(script).stdout.read().split())
    heavy.add(tenfour.Run.__module__)
    assert "tenfour.api.operations.flow_operations" in loaded
    assert not heavy & loaded
