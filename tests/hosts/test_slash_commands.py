import pytest


@pytest.fixture
def backend(plugin):
    return plugin().open("backend")


def test_peers_lists_everyone_and_says_who_you_are(alice, backend):
    listing = backend.command("peers")
    assert "alice" in listing
    assert listing.endswith("You are backend.")


def test_a_channel_is_joined_and_left(alice, backend):
    alice.join("ops")
    assert "alice, backend" in backend.command("peer-group", "JOIN #ops")
    assert backend.command("peer-group", "leave ops") == "#ops: alice"


def test_a_broadcast_reaches_the_channel_as_it_was_typed(alice, backend):
    alice.join("ops")
    backend.command("peer-group", "join ops")
    assert "alice: queued" in backend.command("peer-broadcast", 'ops it\'s  "live"')
    assert [(m.kind, m.body) for m in alice.read()] == [("message", 'it\'s  "live"')]
    assert "live" in backend.command("peer-group", "history ops")


def test_a_request_is_sent_and_then_listed(alice, backend):
    assert "queued" in backend.command("peer-request", "alice are you ready?")
    assert [(m.kind, m.body) for m in alice.read()] == [("request", "are you ready?")]
    assert "to alice: queued" in backend.command("peer-request")


def test_looking_at_the_inbox_delivers_nothing(alice, backend):
    alice.send("backend", "hello")
    assert "hello" in backend.command("peer-inbox")
    assert "hello" in backend.turn()


@pytest.mark.parametrize(
    ("name", "words"), [("peer-group", "join"), ("peer-broadcast", "ops"), ("peer-inbox", "accept")]
)
def test_incomplete_words_get_the_usage(backend, name, words):
    assert backend.command(name, words).startswith(f"Usage: /{name}")
