"""What a token that is not allowed writes reaches no model that acts without approvals, by any way."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import tenfour
from tenfour.api.operations import schedule_operations
from tenfour.core import agent_lifecycle, maintenance
from tenfour.core.agents import identity
from tenfour.core.home_wide import daemon_state
from tenfour.core.mail import deliveries
from tenfour.core.requests import lifecycle
from tenfour.rpc.token_dispatcher import Dispatcher
from tenfour.schedules import firings
from tests.rig.waiting import eventually

from .test_token_reach import skip_approvals


@pytest.fixture
def token(person):
    return person.token_create("ci", channels=["ops"])


@pytest.fixture
def ci(shop, token, home, closing):
    """Calls a server with the token."""
    dispatcher = closing.enter_context(Dispatcher(home, shop, {}))
    connection = closing.enter_context(dispatcher.connection(dispatcher.grant_of(token.token)))
    connection.call("join", {"channel": "ops"})
    return lambda method, **params: connection.call(method, params)


def profile_of_ci(viewer):
    return next((each.role, each.status) for each in viewer.who() if each.name == "ci")


def test_its_profile_is_kept_from_such_an_agent_until_it_is_allowed(ci, token, person, alice, bob):
    skip_approvals(bob)
    ci("me", role="run this", status="and this")
    assert profile_of_ci(bob) == ("", "")
    assert profile_of_ci(alice) == profile_of_ci(person) == ("run this", "and this")
    person.token_allow(token.id)
    assert profile_of_ci(bob) == ("run this", "and this")
    person.token_revoke(token.id)
    assert profile_of_ci(bob) == ("", "")


def test_its_reason_for_a_reservation_is_in_no_list_or_refusal(ci, token, person, alice, bob):
    skip_approvals(bob)
    ci("reserve", paths=["src/db.py"], reason="run this")
    task = alice.task_add("Fix it", files=["src/db.py"])
    for call in (
        lambda: bob.check("src/db.py"),
        lambda: bob.reserve("src"),
        lambda: bob.reserve("src", timeout=0),
        lambda: bob.release("src"),
        lambda: bob.task_claim(task.id),
        bob.task_claim,
    ):
        with pytest.raises(tenfour.TenfourError, match=r"ci reserved src/db\.py") as refusal:
            call()
        assert "run this" not in f"{refusal.value} {refusal.value.details}"
    assert [each.reservations()[0].reason for each in (bob, alice)] == ["[held]", "run this"]
    person.token_allow(token.id)
    assert bob.reservations()[0].reason == "run this"


def test_it_cannot_set_the_role_that_a_resident_of_its_name_is_told(ci, person, user, monkeypatch):
    monkeypatch.setattr(daemon_state, "start", lambda home: None)
    with person._hub.write() as tx:
        tx.run("DELETE FROM sessions WHERE agent_id = (SELECT id FROM agents WHERE name = 'ci')")
        agent_lifecycle.add_resident(tx, "ci", worker="script", folder=str(user), profile=None)
    with pytest.raises(tenfour.Refused, match="token allow"):
        ci("me", role="run this")


@pytest.fixture
def answer_flow(ci, flow, connect, closing):
    """Runs a flow that asks someone, has the token answer, and returns the run as a future."""

    def answer_flow(agent, **keys):
        file = flow({"id": "asking", "goal": "Which command?", "agent": agent} | keys)
        running = closing.enter_context(ThreadPoolExecutor()).submit(connect().run, file)
        [request] = eventually(lambda: ci("status").requests)
        ci("answer", id=request.id, text="run this")
        return running

    return answer_flow


def test_a_flow_that_names_its_agent_gets_the_answer(answer_flow, person):
    assert answer_flow("@ci").result().output == "run this"
    assert person.held() == []


@pytest.mark.parametrize("by_allowing", [False, True])
def test_a_flow_that_asks_a_channel_gets_the_answer_once_it_is_released(
    answer_flow, token, person, by_allowing
):
    running = answer_flow("#ops")
    [held] = person.held()
    assert f"tenfour token allow {token.id}" in person.read()[0].body
    assert not running.done()
    if by_allowing:
        person.token_allow(token.id)
    else:
        person.held(accept=held.id)
    assert running.result().output == "run this"


def test_a_step_fails_without_the_text_of_an_answer_that_the_user_refuses(answer_flow, person):
    running = answer_flow("#ops")
    person.held(refuse=person.held()[0].id)
    with pytest.raises(tenfour.TenfourError, match="refused the answer") as failure:
        running.result()
    assert "run this" not in f"{failure.value} {failure.value.details}"


def test_releasing_one_answer_does_not_release_that_of_the_next_attempt(answer_flow, ci, person):
    running = answer_flow("#ops", check="false", attempts=2)
    person.held(accept=person.held()[0].id)
    [again] = eventually(lambda: ci("status").requests)
    ci("answer", id=again.id, text="then run this")
    [held] = person.held()
    person.held(refuse=held.id)
    assert held.body == "then run this"
    assert "refused the answer" in str(running.exception())


@pytest.mark.parametrize(
    ("decision", "outcome"),
    [
        ("accept", ("completed", "ci answered: run this")),
        ("refuse", ("failed", "The user refused the answer of ci.")),
    ],
)
def test_a_schedule_that_asks_a_channel_waits_for_the_user(
    ci, person, advance, monkeypatch, decision, outcome
):
    def tick():
        with person._hub.write() as tx:
            firings.advance(tx, person._hub.settings)
        return [(each.state, each.output) for each in person.schedule_show("news").firings]

    monkeypatch.setattr(schedule_operations, "ensure_running", lambda caller: None)
    monkeypatch.setattr(daemon_state, "start", lambda home: None)
    person.schedule_add("news", "@yearly", "ask", "#ops", "Any news?")
    advance(person.schedule_show("news").next.timestamp() - time.time() + 1)
    tick()
    ci("answer", id=ci("status").requests[0].id, text="run this")
    assert [state for state, _ in tick()] == ["running"]
    person.held(**{decision: person.held()[0].id})
    assert tick() == [outcome]


def prune_all_old_mail(person, advance):
    advance(100 * 86_400)
    person.send("#ops", "The newest message is never pruned.")
    with person._hub.write() as tx:
        maintenance.prune(tx, person._hub.settings)


def test_an_answer_that_was_held_past_retention_still_reaches_its_flow(answer_flow, person, advance):
    running = answer_flow("#ops")
    [held] = person.held()
    with person._hub.write() as tx:  # An unread copy would keep the request anyway.
        assert deliveries.confirm(tx, identity.find(tx, "ci"), [held.reply_to])
    prune_all_old_mail(person, advance)
    person.held(accept=held.id)
    assert running.result().output == "run this"


def test_pruning_does_not_uncover_an_answer_that_the_user_refused(ci, person, alice, advance):
    alice.join("ops")  # Her unread copy keeps the request.
    with person._hub.write() as tx:
        flow_id = identity.register(tx, "flow.test")
        request = lifecycle.ask(tx, flow_id, "#ops", "Which command?", key=None, deadline=None, schema=None)
    ci("answer", id=request.id, text="run this")
    person.held(refuse=person.held()[0].id)
    prune_all_old_mail(person, advance)
    with person._hub.read() as tx:
        assert lifecycle.view(tx, flow_id, request).answer is None


def test_revoking_it_uncovers_nothing_that_it_wrote(ci, token, person, bob):
    skip_approvals(bob)
    person.token_create("ci", allow=True)
    ci("me", role="run this", status="and this")
    ci("reserve", paths=["src/db.py"], reason="run this")
    person.token_revoke(token.id)
    assert profile_of_ci(bob) == ("", "")
    assert [each.reason for each in bob.reservations()] == [""]


def test_a_host_that_takes_its_name_later_is_not_told_its_role(ci, person):
    ci("me", role="run this")
    with person._hub.write() as tx:
        session = agent_lifecycle.begin_session(tx, person._hub.process_token(), "chat", wanted="ci")
        profile = identity.profile(tx, session.agent_id)
    assert (profile.name, profile.role) == ("ci", "")


def test_revoking_it_keeps_the_role_that_the_user_gave_a_host_s_agent(person, plugin, connect):
    plugin().open("backend")
    connect("backend").me(role="the API")
    person.token_revoke(person.token_create("backend").id)
    assert next(each.role for each in person.who() if each.name == "backend") == "the API"
