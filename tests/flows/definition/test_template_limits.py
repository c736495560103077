"""No template, whoever wrote it, takes time or memory without bound."""

import json
from pathlib import Path

import pytest

import tenfour
from tenfour.system import resource_limits
from tests.rig.needs import need_program

from ..helpers import echo, shell, step

pytestmark = pytest.mark.slow

DOUBLING = (
    "{% set n = namespace(s='x') %}{% for _ in range(40) %}{% set n.s = n.s ~ n.s %}{% endfor %}{{ n.s[0] }}"
)
PADDING = "{{ 'x'.center(1000000000) | length }}"
SPINNING = "{% for _ in range(99999) %}{% for _ in range(99999) %}{% endfor %}{% endfor %}"


@pytest.fixture
def capped():
    """Should a limit fail to hold, the machine still has memory left."""
    return [need_program("prlimit"), f"--as={3 << 30}"]


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(resource_limits, "SECONDS", 1)


@pytest.fixture
def file_with(person, flow):
    def write(template):
        file = Path(person.replay_export(person.run(flow(echo("a", "HERE"))).id).file)
        file.write_text(file.read_text().replace('"HERE"', json.dumps(template), 1))
        return str(file)

    return write


@pytest.mark.parametrize("template", [DOUBLING, PADDING], ids=["doubling", "padding"])
def test_verify_stops_at_its_limit_on_memory(run, file_with, capped, template):
    file = file_with(template)
    assert "limit of 256 MiB of memory" in run("replay", "verify", file, status=2, via=capped).stderr
    run("replay", "inspect", file, "--verbose", via=capped)


def test_verify_stops_at_its_limit_on_time_and_works_again(person, file_with, flow, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(resource_limits, "SECONDS", 1)
        with pytest.raises(tenfour.Invalid, match="1 s of processor time"):
            person.replay_verify(file_with(SPINNING))
    person.replay_verify(person.run(flow(echo("a", "{{ [1, 2] | sum }}"))).id)


def test_a_run_fails_the_step_at_the_limit_on_memory(run, flow, capped):
    file = flow(shell("a", ["echo", DOUBLING]))
    run("flow", "validate", file, via=capped)
    assert "limit of 256 MiB of memory" in run.json("run", file, status=1, via=capped)["reason"]


def test_a_run_fails_the_step_at_the_limit_on_time(person, flow, quick):
    assert "1 s of processor time" in person.run(flow(echo("a", SPINNING)), fail_on="never").reason


def test_many_templates_that_each_fit_cannot_fill_the_memory(run, flow, capped):
    file = flow(
        shell("big", "head -c 8000000 /dev/zero | tr '\\0' x"), shell("a", ["{{ steps.big.output }}"] * 500)
    )
    failed = run("run", file, status=1, via=capped)
    assert "limit of 16 MiB" in failed.stderr


def test_a_template_whose_code_would_be_huge_is_refused_when_it_is_read(person, flow, quick):
    names = "".join(f"{{% set v{number} = 1 %}}" for number in range(5_000))
    with pytest.raises(tenfour.Invalid, match="template cannot be read: it is over the limit"):
        person.flow_validate(flow(echo("a", names + "{% include 'x' %}" * 5_000)))


def test_a_long_template_is_checked_and_filled_in_like_a_short_one(person, flow):
    long = "{{ steps.a.output }}" * 100
    assert (
        person.run(flow(echo("b", long), echo("a", "x"), result="{{ steps.b.output }}")).output == "x" * 100
    )
    with pytest.raises(tenfour.Invalid, match="no step 'z'"):
        person.flow_validate(flow(echo("a", 1), echo("b", long + "{{ steps.z.output }}")))


def test_defaults_that_multiply_are_refused(person, flow):
    def level(number):
        inner = {"$ref": f"#/$defs/d{number + 1}", "default": {}}
        return {"properties": {"left": inner, "right": inner}}

    schema = level(0) | {"$defs": {f"d{number}": level(number) for number in range(1, 30)} | {"d30": {}}}
    with pytest.raises(tenfour.Invalid, match="defaults of a schema are over the limit"):
        person.run(flow(echo("a", 1), input=schema))


def test_a_file_whose_listing_would_be_huge_is_refused(person, flow):
    flow(echo("a", 1), name="inner")
    file = Path(person.replay_export(person.run(flow(step("call", "inner", for_each=[0]))).id).file)
    kept = json.loads(file.read_text())
    head, fan_out, item = kept["entries"][:3]
    head["data"]["definitions"]["inner"]["flow"]["steps"] = [echo(f"s{n}", 1) for n in range(600)]
    fan_out["data"]["arguments"] = [0] * 600
    kept["entries"] = [head, fan_out, *(item | {"step": f"call[{n}]"} for n in range(600))]
    file.write_text(json.dumps(kept))
    with pytest.raises(tenfour.Invalid, match="250,000 steps"):
        person.replay_inspect(str(file))
