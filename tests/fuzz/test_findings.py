"""One plain case of each kind of fault that fuzzing has found."""

import pytest

from tenfour import Invalid
from tenfour.config.settings import Settings
from tenfour.flows.definition import documents
from tenfour.guards.effects import FileWrite
from tenfour.guards.parsers import bash
from tenfour.links.p2p import tickets
from tenfour.links.p2p.peer_addresses import PeerAddress


@pytest.mark.parametrize(
    "text", [r'a: "\UFFFFFFFF"', r'a: "\U7FFFFFFF"', f"%YAML 1.{'1' * 5000}\n---\na"], ids=len
)
def test_yaml_that_trips_its_parser_is_refused_like_any_other(user, text):
    (file := user / "flow.yaml").write_text(text)
    with pytest.raises(Invalid, match="this is not YAML"):
        documents.read(file)


def test_a_setting_too_large_for_a_float_is_refused(user):
    (user / "config.toml").write_text(f"[retention]\ndays = {'9' * 400}")
    with pytest.raises(Invalid, match="from 1 to a billion"):
        Settings(user, user)


@pytest.mark.parametrize(
    ("channel", "relay", "address"),
    [("\ud800", None, "127.0.0.1:1"), ("ops", "\ud800", "127.0.0.1:1"), ("ops", None, "127.0.0.1:\u0663")],
    ids=["channel", "relay", "address"],
)
def test_a_ticket_holds_no_text_that_cannot_be_stored_or_dialled(channel, relay, address):
    ticket = tickets.Ticket(channel, "secret", None, [], PeerAddress("ab" * 32, relay, (address,)))
    with pytest.raises(Invalid, match="mistyped"):
        tickets.parse(str(ticket))


@pytest.mark.slow
def test_a_command_cannot_stall_the_guard_with_ever_deeper_folders(user):
    *_, limit = bash.effects("cd a; rm ..;" * 1_000, str(user), str(user))
    assert "steps to check" in limit.reason


def test_no_character_crashes_the_shell_parser_and_each_keeps_its_spelling():
    found = bash.effects("tee {\U0010ffff,é}\u2003中", "/work", "/home")
    assert found == [FileWrite("/work/\U0010ffff\u2003中"), FileWrite("/work/é\u2003中")]
