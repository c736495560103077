"""Agents, channels and projects whose names are not ASCII."""
# ruff: noqa: RUF001  Look-alikes are the subject.

from contextlib import chdir

import pytest

from tenfour.errors import Conflict, Invalid, NotFound
from tests.rig import repositories


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("José", "JOSE\u0301"),
        ("Ольга", "ольга"),
        ("ΟΔΟΣ", "οδος"),
        ("Straße", "STRASSE"),
        ("strasse", "Straße"),
    ],
)
def test_each_spelling_means_one_agent_which_keeps_its_first(connect, alice, first, second):
    agent = connect(first)
    assert alice.send(second, "hello").to == first
    assert connect(second).me().id == agent.me().id
    assert [each.body for each in agent.read()] == ["hello"]
    with pytest.raises(Conflict, match="live"):
        alice.me(name=second)


def test_an_agent_may_change_the_case_of_its_name(connect):
    assert connect("ольга").me(name="Ольга").name == "Ольга"


def test_each_spelling_means_one_channel(alice, bob):
    alice.join("Équipe")
    assert bob.join("#e\u0301QUIPE").members == ["alice", "bob"]
    assert bob.send("équipe", "salut").to == "#Équipe"


@pytest.mark.parametrize(
    ("first", "second"), [("ape", "аре"), ("аре", "ape"), ("ape", "аpe"), ("kato", "ΚΑΤΟ")]
)
def test_a_lookalike_is_refused_and_the_error_names_the_other(connect, alice, first, second):
    connect(first)
    for take in (connect, lambda name: alice.me(name=name), alice.join):
        with pytest.raises(Invalid, match=f"looks like {first},"):
            take(second)
    assert sorted(each.name for each in alice.who(all=True) if not each.is_user) == sorted(["alice", first])
    assert alice.channels() == []


def test_a_lookalike_of_a_channel_is_refused(connect, alice):
    alice.join("ops")
    for take in (alice.join, connect):
        with pytest.raises(Invalid, match="looks like #ops,"):
            take("орѕ")


def test_a_lookalike_of_the_user_is_refused_before_they_have_run_anything(connect):
    with pytest.raises(Invalid, match="looks like owner,"):
        connect("оwner")


def test_mail_to_a_lookalike_goes_nowhere_and_says_why(connect, alice):
    connect("ape")
    with pytest.raises(NotFound, match="It looks like ape,"):
        alice.send("аре", "hello")


def test_a_word_may_not_mix_latin_with_cyrillic(connect):
    with pytest.raises(Invalid, match="mixes scripts"):
        connect("bаckend")


def test_ascii_names_that_look_alike_stay_distinct(connect):
    connect("后端")
    chosen = ["modern", "modem", "Il", "ll", "l1", "O0", "00"]
    assert [connect(name).me().name for name in chosen] == chosen


def test_a_project_is_named_for_its_folder_and_qualifies_a_shared_name(connect, user):
    agents = []
    for folder, name in (("商店", "José"), ("Cafe\u0301 Ünï", "JOSÉ")):
        with chdir(repositories.create(user / folder, {"name": folder})):
            agents.append(connect(name))
    assert [each.me().name for each in agents] == ["José.商店", "José.café-ünï"]
    assert agents[0].send("#here.CAFÉ-ÜNÏ", "hola").receipts[0].to == "José.café-ünï"
    assert agents[1].send("josé", "yo").to == "José.café-ünï"


def test_a_folder_that_looks_like_another_projects_gets_a_number(connect, user):
    labels = []
    for folder in ("ape", "аре"):
        with chdir(repositories.create(user / folder, {"name": folder})):
            labels.append(connect().send("#here", "hello").to)
    assert labels == ["#here.ape", "#here.аре-2"]


def test_the_feed_finds_an_agent_by_any_spelling(connect, person):
    connect("Ольга").join("ops")
    assert {event.agent for event in person.feed(agent="ОЛЬГА")} == {"Ольга"}


def test_a_slash_command_names_a_session_and_a_mention_in_chinese_wakes_it(plugin, alice):
    session = plugin().open()
    session.command("peer-name", "后端")
    session.command("peer-group", "join 运维")
    session.turn()
    assert "not woken" in alice.send("#运维", "后端很忙").receipts[0].detail
    alice.send("#运维", "请@后端看一下")
    session.woken(1)
    assert "alice in #运维" in session.turn()
