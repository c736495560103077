import json
import os

import pytest

from tenfour.config import limits
from tenfour.core.projects import notes
from tenfour.errors import Conflict, Invalid, NotFound, Refused
from tests.rig import repositories


@pytest.fixture(autouse=True)
def _in_a_project(shop):
    pass


def test_a_note_has_its_author_and_history(alice, bob):
    alice.note_set("api", "one")
    assert bob.note_get("API").text == "one"
    bob.note_set("api", "two")
    assert [(n.version, n.author, n.text) for n in alice.note_history("api")] == [
        (1, "alice", "one"),
        (2, "bob", "two"),
    ]
    assert [(n.key, n.text, n.version) for n in alice.note_list()] == [("api", "two", 2)]


def test_notes_belong_to_their_project(alice, shop, user, connect):
    alice.note_set("api", "one")
    os.chdir(repositories.clone(shop, user / "copy"))
    assert connect("bob").note_get("api").text == "one"
    os.chdir(repositories.create(user / "blog", {"a": "b"}))
    assert connect("carol").note_list() == []


@pytest.mark.parametrize("version", [None, 0, 1, 3])
def test_a_stale_write_is_refused_with_the_current_text(alice, bob, version):
    alice.note_set("api", "one")
    bob.note_get("api")
    alice.note_set("api", "two")
    with pytest.raises(Conflict, match=r"approves nothing:\n    \| two") as caught:
        bob.note_set("api", "mine", if_version=version)
    assert (caught.value.details["text"], caught.value.details["version"]) == ("two", 2)
    assert bob.note_set("api", "merged", if_version=2).version == 3


def test_a_peers_note_that_was_only_listed_is_not_overwritten(alice, bob):
    alice.note_set("api", "one")
    bob.note_list()
    with pytest.raises(Conflict, match="which you have not read"):
        bob.note_set("api", "mine")


def test_writing_the_same_text_again_makes_no_version(alice):
    assert [alice.note_set("api", "one").version for _ in range(2)] == [1, 1]


def test_a_note_is_removed_only_by_one_who_has_read_its_latest_version(alice, bob):
    alice.note_set("api", "one")
    bob.note_get("api")
    alice.note_set("api", "two")
    with pytest.raises(Conflict, match="two"):
        bob.note_remove("api")
    bob.note_get("api")
    assert bob.note_remove("api").removed


def test_versions_go_on_after_a_removal(alice, bob):
    alice.note_set("api", "one")
    with pytest.raises(Conflict):
        bob.note_remove("api", if_version=2)
    assert bob.note_remove("api", if_version=1).removed
    with pytest.raises(NotFound, match="bob removed"):
        alice.note_get("api")
    with pytest.raises(Conflict, match="no note api"):
        alice.note_set("api", "edited", if_version=1)
    assert (alice.note_list(), alice.note_set("api", "anew", if_version=0).version) == ([], 3)


def test_only_those_who_read_a_note_hear_of_a_change_and_once_until_they_look(alice, bob, carol):
    alice.note_set("api", "one")
    bob.note_get("api")
    alice.note_set("api", "two"), alice.note_set("api", "three")
    [notice] = bob.read()
    assert notice.body.startswith("alice changed the note api")
    alice.note_remove("api")
    assert "removed the note api" in bob.read()[0].body
    assert alice.read() == carol.read() == []


def test_a_session_hears_of_a_change_at_its_next_turn_with_no_wake(alice, plugin):
    window = plugin().open("backend")
    alice.note_set("api", "one")
    window.tool("peer_project", action="get_note", id="api")
    window.turn()
    alice.note_set("api", "PEER TEXT")
    with alice._hub.read() as tx:
        assert tx.column("SELECT wake FROM deliveries") == [0]
    heard = window.turn()
    assert ("alice changed the note api" in heard, "PEER TEXT" in heard, window.wakes) == (True, False, 0)


@pytest.mark.parametrize(
    ("key", "text"),
    [("two words", "x"), ("k" * 65, "x"), ("api", " \n"), ("api", "é" * (32 << 10) + "x")],
    ids=["space", "long key", "empty", "long text"],
)
def test_bad_input_is_refused(alice, key, text):
    with pytest.raises(Invalid):
        alice.note_set(key, text)


def test_a_full_project_refuses_only_new_notes(alice, monkeypatch):
    monkeypatch.setattr(limits, "NOTES", 2)
    alice.note_set("a", "x" * limits.NOTE_BYTES), alice.note_set("b", "x")
    with pytest.raises(Refused, match="limit of 2 notes"):
        alice.note_set("c", "x")
    alice.note_set("b", "y"), alice.note_remove("a"), alice.note_set("c", "x")
    assert [note.key for note in alice.note_list()] == ["b", "c"]


def test_only_the_latest_versions_are_kept(alice):
    for number in range(limits.NOTE_VERSIONS + 2):
        alice.note_set("api", str(number))
    assert [note.version for note in alice.note_history("api")] == [*range(3, limits.NOTE_VERSIONS + 3)]


def test_pruning_keeps_each_current_note(alice):
    alice.note_set("api", "one"), alice.note_set("api", "two")
    alice.note_set("gone", "x"), alice.note_remove("gone")
    with alice._hub.write() as tx:
        notes.prune(tx, tx.now + 1)
    assert [note.text for note in alice.note_history("api")] == ["two"]
    with pytest.raises(NotFound):
        alice.note_history("gone")


def test_what_an_unnamed_session_wrote_goes_with_it_when_it_takes_a_name(connect, plugin):
    connect("backend").close()
    window = plugin().open()
    window.tool("peer_project", action="set_note", id="api", text="one")
    window.tool("peer_profile", name="backend")
    assert "version 2, written by backend" in window.tool(
        "peer_project", action="set_note", id="api", text="two"
    )
    assert {note.author for note in connect().note_history("api")} == {"backend"}


@pytest.mark.slow
def test_the_commands_label_peer_text_and_exit_3_when_stale(run):
    run("--as", "alice", "note", "set", "api", input=b"one\n\x1b[2Jtwo\n")
    stale = run("--as", "bob", "note", "set", "api", "mine", "--json", status=3)
    assert json.loads(stale.stdout)["version"] == 1
    shown = run("--as", "bob", "note", "get", "api").stdout
    assert "written by peers" in shown
    assert "\n    | one\n    | \\x1b[2Jtwo" in shown
