"""Some clients fill in every field of a tool, with an empty value where the model gave none."""

import json

import pytest

from tenfour.api import tools
from tenfour.api.envelope import Envelope
from tenfour.errors import Invalid

SCHEMAS = {tool["name"]: tool["parameters"] for tool in tools.tool_schemas()}


def use(agent, tool, /, **arguments):
    envelope = Envelope(agent._caller)
    return tools.TOOLS[tool].call(tools.Tools(agent._caller, envelope), arguments) + envelope.render()


def empty(schema, with_items):
    if schema["type"] == "object":
        return {name: empty(each, with_items) for name, each in schema.get("properties", {}).items()}
    if schema["type"] == "array":
        return [empty(schema["items"], with_items)] if with_items else []
    return {"string": "", "boolean": False, "integer": 0, "number": 0}[schema["type"]]


@pytest.fixture(params=[False, True], ids=["empty lists", "lists of an empty item"])
def use_filled(request):
    return lambda agent, tool, /, **given: use(agent, tool, **empty(SCHEMAS[tool], request.param) | given)


def profile(agent):
    me = agent.me()
    return me.name, me.role, me.capabilities, me.status


def test_a_new_status_keeps_the_rest_of_the_profile(alice, use_filled):
    alice.me(role="reviewer", can=["sql"], status="idle")
    use_filled(alice, "peer_profile", status="reading")
    assert profile(alice) == ("alice", "reviewer", ["sql"], "reading")


def test_a_profile_is_erased_only_by_naming_its_fields(alice):
    alice.me(role="reviewer", can=["sql"], status="reading")
    use(alice, "peer_profile", role=" ", clear=["can", "status"])
    assert profile(alice) == ("alice", "reviewer", [], "")
    with pytest.raises(Invalid, match="Choose from role, can, status"):
        use(alice, "peer_profile", clear=["name"])


@pytest.mark.parametrize("tool", SCHEMAS)
def test_empty_fields_do_what_leaving_them_out_does(alice, bob, shop, tool, use_filled):
    alice.me(role="reviewer", can=["sql"], status="reading")
    alice.create("ops"), alice.reserve("src", reason="tokens"), bob.ask("alice", "ready?", wait=False)
    alice.read()

    def state():
        reserved = [(each.path, each.reason) for each in alice.reservations()]
        return profile(alice), reserved, len(alice.history()), [each.members for each in alice.channels()]

    def result(action, **arguments):
        try:
            return action(alice, tool, **arguments).partition("<tenfour")[0]
        except Invalid as error:
            return str(error)

    before, required = state(), dict.fromkeys(SCHEMAS[tool].get("required", ()), "")
    assert result(use_filled) == result(use, **required)
    assert state() == before


def test_a_task_may_have_empty_fields(workers, alice, use_filled):
    workers.says("a", "one")
    task = empty(SCHEMAS["peer_flow"]["properties"]["tasks"]["items"], with_items=True)
    use_filled(alice, "peer_flow", tasks=[task | {"id": "a", "goal": "g"}])
    [notice] = alice.read(wait=True, timeout=60)
    assert json.loads(notice.body.partition("Result: ")[2]) == {"a": "one"}


@pytest.mark.parametrize("answer", [{}, {"note": ""}])
def test_an_answer_keeps_its_empty_values(alice, bob, answer, use_filled):
    asked = bob.ask("alice", "anything?", wait=False, schema={"type": "object"})
    use_filled(alice, "peer_request", action="complete", id=asked.id, message=answer)
    assert [json.loads(message.body) for message in bob.read()] == [answer]


def test_the_fields_of_a_task_are_declared():
    task = SCHEMAS["peer_flow"]["properties"]["tasks"]["items"]
    assert list(task["properties"]) == ["id", "goal", "context", "depends_on", "agent"]
    assert (task["required"], task["properties"]["depends_on"]["items"]) == (
        ["id", "goal"],
        {"type": "string"},
    )
