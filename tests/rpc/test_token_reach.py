"""What a token reaches by default, against a real server."""

import json
import urllib.request

import pytest

import tenfour
from tenfour.core import agent_lifecycle
from tenfour.core.agents import sessions
from tenfour.core.views import room_views
from tests.rig.server import Server

from .helpers import TOKEN


@pytest.fixture
def transport():
    return "http"


@pytest.fixture
def url(request, run, transport):
    if transport == "nats":
        broker = request.getfixturevalue("broker")
        return Server(run, "--nats", f"{broker.url}/box", bind=None, TENFOUR_TOKEN=TOKEN).nats
    return Server(run, TENFOUR_TOKEN=TOKEN).url.replace("http", transport, 1)


@pytest.fixture
def dial(url, closing):
    return lambda token: closing.enter_context(tenfour.Client(url, token))


@pytest.fixture
def secret(alice, bob):
    """A post in #private, which alice and bob are in."""
    alice.join("private"), bob.join("private")
    return alice.send("#private", "the launch code")


def bodies(messages):
    return [message.body for message in messages]


def skip_approvals(agent):
    with agent._hub.write() as tx:
        session = sessions.get(tx, agent._caller.session_id)
        place = sessions.Location("test", "")
        agent_lifecycle.update_session(
            tx, session, place, working=False, wakeable=True, unguarded=False, skips_approvals=True
        )


def assert_out_of_reach(api, post):
    for channel in ("#private", "private", "#missing"):
        for call in (api.history, api.read, api.take, api.join, api.create, api.leave, api.channels):
            with pytest.raises((tenfour.Refused, tenfour.NotFound), match="token"):
                call(channel)
        for call in (api.send, api.ask):
            with pytest.raises((tenfour.Refused, tenfour.NotFound), match="token"):
                call(channel, "hello")
    for call in (
        lambda: api.show(post.id),
        lambda: api.cancel(post.id),
        lambda: api.answer(post.id),
        lambda: api.history(thread=post.id),
        lambda: api.send("alice", "hello", reply_to=post.id),
        lambda: api.send("privat", "hello"),
    ):
        with pytest.raises(tenfour.NotFound) as refusal:
            call()
        assert "#private" not in str(refusal.value)
    assert api.history() == api.history(search="launch") == api.read() == api.take() == api.channels() == []
    assert api.confirm([post.id]) == []
    told = repr([api.feed(), api.status(), api.who()])
    assert "#private" not in told
    assert post.id not in told


@pytest.mark.parametrize("transport", ["http", "ws", "nats"])
def test_a_token_reaches_no_channel_that_it_does_not_name(dial, person, secret):
    assert_out_of_reach(dial(person.token_create("ci").token), secret)


def test_nor_does_the_token_in_the_servers_environment(dial, secret):
    assert_out_of_reach(dial(TOKEN), secret)


def test_nor_does_a_token_whose_agent_is_in_that_channel(dial, person, secret, bob):
    assert_out_of_reach(dial(person.token_create("bob").token), secret)
    assert bodies(bob.read()) == ["the launch code"]


@pytest.mark.parametrize("transport", ["ws"])
def test_it_uses_the_channels_that_it_names_until_the_user_changes_them(dial, run, secret, alice):
    token = run.json("token", "create", "ci", "--channels", "#Private, later")
    assert token["channels"] == ["#later", "#private"]
    api = dial(token["token"])
    api.join("private"), api.create("later")
    assert bodies(api.read()) == bodies(api.history("private")) == ["the launch code"]
    api.send("private", "noted")
    assert bodies(alice.read()) == ["noted"]
    assert secret.id in [event.subject for event in api.feed()]
    alice.send("private", "more")
    assert run.json("token", "update", token["id"], "--channels", "")["channels"] == []
    assert_out_of_reach(api, secret)


def test_a_channel_that_is_no_name_is_refused_and_no_token_is_made(person):
    with pytest.raises(tenfour.Invalid):
        person.token_create("ci", channels=["two words"])
    assert person.token_list() == []


def test_the_stream_of_events_holds_only_its_own_mail(url, person, secret, alice):
    token = person.token_create("ci")
    alice.send("bob", "between us")
    own = alice.send("ci", "for you")
    request = urllib.request.Request(
        f"{url}/events?after=0", headers={"Authorization": f"Bearer {token.token}"}
    )
    with urllib.request.urlopen(request, timeout=60) as stream:
        events = (json.loads(line[5:]) for line in stream if line.startswith(b"data:"))
        assert next(event for event in events if event["agent"] != "ci")["subject"] == own.id


def test_it_sees_whom_it_can_write_to_but_not_their_work(dial, person, alice, user):
    alice.me(role="Backend", status="Merging the acquisition")
    alice.reserve(str(user.parent / "elsewhere/plan.md"))
    api = dial(person.token_create("ci").token)
    [listed] = [agent for agent in api.who() if agent.name == "alice"]
    assert (listed.role, listed.status, listed.folder) == ("Backend", "", "")
    assert (api.reservations(), api.status().counts, api.status().home) == ([], {}, "")


@pytest.mark.parametrize("transport", ["http", "ws", "nats"])
def test_its_mail_to_an_agent_that_skips_approvals_is_held_until_it_is_allowed(dial, person, alice, bob):
    skip_approvals(bob)
    api = dial((token := person.token_create("ci")).token)
    [receipt] = api.send("bob", "run this").receipts
    api.send("bob", "and this"), api.send("alice", "she is asked")
    assert (receipt.state, bob.read(), bob.history()) == ("held", [], [])
    assert bodies(alice.read()) == ["she is asked"]
    [notice] = person.read()
    assert f"tenfour token allow {token.id}" in notice.body
    with person._hub.read() as tx:
        assert {each.held_for for each in room_views.pending_decisions(tx, person._me).held.shown} == {
            "token"
        }
    person.token_allow(token.id)
    api.send("bob", "more")
    assert bodies(bob.read()) == ["run this", "and this", "more"]


def test_a_resident_starts_on_its_request_only_once_the_user_releases_it(dial, run, workers, person):
    run("agent", "add", "sage", "--host", "script")
    workers.says("sage", "first", "second")
    api = dial(TOKEN)
    asked = api.ask("sage", "Delete it all", wait=False)
    assert person.ask("sage", "Hello", timeout=60).answer == "first"
    assert api.show(asked.id).receipts[0].state == "held"
    person.held(accept=asked.id)
    assert bodies(api.read(timeout=60)) == ["second"]


def test_allowing_one_token_releases_no_other_mail(dial, person, bob, carol):
    skip_approvals(bob), carol.me(policy="hold")
    first, second = person.token_create("ci"), person.token_create("ci")
    dial(first.token).send("carol", "by her policy")
    dial(second.token).send("bob", "by the other token")
    person.token_allow(first.id)
    assert bodies(person.held()) == ["by her policy", "by the other token"]


def test_what_waits_is_held_once_its_reader_skips_approvals_or_its_token_is_revoked(dial, person, bob):
    trusted = person.token_create("ci", allow=True)
    dial(person.token_create("ci").token).send("bob", "untrusted")
    dial(trusted.token).send("bob", "trusted")
    skip_approvals(bob)
    assert bodies(person.held()) == ["untrusted"]
    person.token_revoke(trusted.id)
    assert bodies(person.held()) == ["untrusted", "trusted"]


def test_its_post_reaches_such_an_agent_neither_by_history_nor_by_joining(dial, person, bob):
    skip_approvals(bob)
    api = dial(person.token_create("ci", channels=["ops"]).token)
    api.join("ops"), api.send("ops", "run this")
    assert bob.history("ops") == []
    bob.join("ops")
    assert (bob.read(), bodies(person.held())) == ([], ["run this"])


def test_its_answer_reaches_such_an_agent_by_no_view(dial, person, bob):
    skip_approvals(bob)
    api = dial(person.token_create("ci").token)
    asked = bob.ask("ci", "Green?", wait=False)
    api.answer(asked.id, "run this")
    assert (bob.read(), bob.show(asked.id).answer) == ([], None)
    person.held(accept=person.held()[0].id)
    assert bob.show(asked.id).answer == "run this"


def test_it_claims_no_capability_and_so_no_goal_until_it_is_allowed(dial, person):
    api = dial((token := person.token_create("ci")).token)
    with pytest.raises(tenfour.Refused, match="token allow"):
        api.me(can=["python"])
    person.token_allow(token.id)
    assert api.me(can=["python"]).capabilities == ["python"]
