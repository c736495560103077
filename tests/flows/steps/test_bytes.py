"""Bytes that are not UTF-8 arrive exactly, or fail the step that cannot take them."""

from pathlib import Path

import pytest

from tests.rig.web import Answer

from ..helpers import shell, step

pytestmark = pytest.mark.slow

DATA = b"caf\xe9 \xff\xfe \xc3\xa9 \xed\xa0\x80 \xef\xbf\xbd\r\n\xc3"
STDOUT = "{{ steps.read.output.stdout }}"
READ = shell("read", "cat data")


class Binary:
    """A piece of a scripted answer, which the server sends as it is."""

    def encode(self):
        return DATA


@pytest.fixture(autouse=True)
def data():
    Path("data").write_bytes(DATA)


def test_they_reach_the_next_command_by_every_route_also_after_a_resume(run, flow):
    script = 'test -e open; cat > stdin; printf %s "$V" > variable; printf %s "$0" > argument'
    arguments = {"run": ["sh", "-ec", script, STDOUT], "stdin": STDOUT, "env": {"V": STDOUT}}
    failed = run.json("run", flow(READ, step("write", "shell", arguments), result=STDOUT), status=1)
    Path("open").touch()
    assert r"caf\udce9" in run("run", "--resume", failed["id"]).stdout
    assert [Path(name).read_bytes() for name in ("stdin", "variable", "argument")] == [DATA] * 3
    run("replay", "verify", run.json("replay", "export", failed["id"])["file"])


@pytest.mark.parametrize("keys", [{}, {"timeout": 60}], ids=["thread", "process"])
def test_they_pass_through_a_template_and_a_python_step(person, flow, keys):
    Path("same.py").write_text("import tenfour\n@tenfour.step\ndef text(it: str) -> str:\n    return it\n")
    same = step("same", "same.text", {"it": "{{ [steps.read.output.stdout] | join }}"}, **keys)
    write = step("write", "shell", {"run": "cat > copy", "stdin": "{{ steps.same.output }}"})
    person.run(flow(READ, same, write, python="same.py"))
    assert Path("copy").read_bytes() == DATA


def test_a_response_and_a_request_body_keep_them(person, flow, web):
    web.on("/from", Answer(iter([Binary()]), headers={"Content-Type": "application/octet-stream"}))
    web.on("/to", Answer())
    put = {"url": f"{web.url}/to", "method": "POST", "body": "{{ steps.get.output.body }}"}
    person.run(
        flow(step("get", "http.request", {"url": f"{web.url}/from"}), step("put", "http.request", put))
    )
    assert web.asked[-1].content == DATA


@pytest.mark.parametrize(
    "user_of_text",
    [
        step("a", "send", {"to": "bob", "text": STDOUT}),
        step("a", "llm.complete", {"provider": "local", "model": "small", "prompt": STDOUT}),
        step("a", "http.request", {"url": "http://127.0.0.1:1", "json": [STDOUT]}),
        {"id": "a", "agent": "bob", "goal": STDOUT, "timeout": 20},
    ],
    ids=["send", "model", "json", "goal"],
)
def test_a_step_that_takes_only_text_fails_with_the_cause(person, flow, bob, user_of_text):
    assert "bytes that are not UTF-8" in person.run(flow(READ, user_of_text), fail_on="never").reason
    assert bob.read() == []


def test_the_results_after_a_goal_and_an_error_spell_them_out(workers, person, flow):
    workers.says("a", "Seen")
    goal = {"id": "a", "agent": "script", "goal": "Look", "depends_on": ["read"]}
    ended = person.run(flow(READ, goal, shell("fail", "cat data; false")), fail_on="never")
    assert "udce9" in workers.prompts("a")[0]
    assert r"caf\udce9" in ended.reason


def test_half_a_character_is_not_turned_into_a_question_mark(person, flow):
    file = flow(step("a", "shell", {"run": "cat", "stdin": "{{ input.text }}"}))
    Path("input.json").write_text(r'{"text": "\ud83d"}')
    assert "half of a character" in person.run(file, input="input.json", fail_on="never").reason
