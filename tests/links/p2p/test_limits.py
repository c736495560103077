"""What a peer without the secret can cost, and what a malformed address or ticket does."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tenfour
from tenfour.api.tools import Tools
from tenfour.config import names
from tenfour.links.p2p import endpoints, peer_addresses, tickets
from tenfour.links.p2p.peer_addresses import PeerAddress
from tests.links.p2p.helpers import SECRET, join_by_ticket, next_mail
from tests.rig.background import running_under
from tests.rig.faults import log_of

ADDRESS = PeerAddress("ab" * 32, "https://relay.example/", ("192.0.2.1:4000", "[2001:db8::1]:4000"))
TICKET = tickets.Ticket("ops", "sécret", "cd" * 32, ["public", "https://relay.example/"], ADDRESS)

OUTSIDER = """
import asyncio, os, sys
from tenfour.links.p2p import endpoints, peer_connections, tickets

async def main():
    address = tickets.parse(sys.argv[1]).address
    async with endpoints.open_endpoint(None, [], [], 0) as me:
        for noise in (b"\\xff" * 100_000, os.urandom(100_000), bytes(100_000)):
            connection = await endpoints.dial(me, address, peer_connections.PROTOCOL)
            stream, reply = await connection.open_bi(), b""
            try:
                await stream.send().write_all(noise)
                reply = await stream.recv().read(100)
            except endpoints.PEER_ERRORS:
                pass
            await connection.closed()
            print("told", reply)
        calls = (endpoints.dial(me, address, peer_connections.PROTOCOL) for _ in range(60))
        dials = [asyncio.wait_for(call, 2) for call in calls]
        answers = await asyncio.gather(*dials, return_exceptions=True)
        print(sum(not isinstance(answer, Exception) for answer in answers))

asyncio.run(main())
"""


@pytest.mark.slow
def test_an_unproved_peer_is_told_nothing_and_cut_off_while_members_carry_on(lab):
    first, second, outsider = lab.machine("one"), lab.machine("two"), lab.machine("out")
    ticket = join_by_ticket(first)
    before = running_under(first.user)
    *payload, answered = outsider.script(OUTSIDER, ticket).stdout.read().splitlines()
    assert payload == ["told b''"] * 3
    assert int(answered) < 30

    second("join", ticket)
    second("send", "ops", "unharmed")
    assert next_mail(first) == ["unharmed"]
    assert running_under(first.user) == before
    assert log_of(first.home) == ""


def test_one_source_cannot_use_up_the_share_of_others():
    now = [0.0]
    limiter = endpoints.HandshakeLimiter(lambda: now[0])
    assert sum(limiter.admits("flood") for _ in range(1000)) == 10
    assert limiter.admits("another")
    now[0] += 2
    assert sum(limiter.admits("flood") for _ in range(1000)) == 2


def test_only_so_many_unproved_peers_are_connected_at_once():
    limiter = endpoints.HandshakeLimiter(lambda: 0.0)
    assert sum(limiter.admits(str(source)) for source in range(5000)) == endpoints.MAX_UNPROVED
    limiter.release()
    assert limiter.admits("next")


def test_a_fast_sender_is_made_to_wait():
    bucket = endpoints.TokenBucket(100, 50, lambda: 0.0)
    assert [bucket.delay_for(50), bucket.delay_for(200)] == [0, 2]


@pytest.mark.parametrize(
    "pasted",
    [
        "  tenfour:{}\r\n{}\n",
        "\ufeffTenfour:{}{}",
        "`tenfour:{}\u200b{}`.",
        "> tenfour join tenfour:{}\n> {}\n> On the other machine, run: tenfour join TICKET",
        "{}{}",  # A double click stops at the colon.
    ],
)
def test_a_ticket_survives_copy_and_paste(pasted):
    letters = str(TICKET).removeprefix("tenfour:")
    pasted = pasted.format(letters[:60], letters[60:].upper())
    assert names.is_ticket(pasted)
    assert tickets.parse(pasted) == TICKET


def test_a_channel_and_its_secret_are_not_taken_for_a_ticket():
    assert not any(map(names.is_ticket, ["my-tenfour:secret", "ops:tenfour:secret", "ops:" + "a" * 200]))


@given(st.integers(9, len(str(TICKET)) - 3), st.booleans())
def test_a_damaged_ticket_is_refused_or_unchanged(place, is_cut):
    text = str(TICKET)
    damaged = text[:place] + ("" if is_cut else "2" + text[place + 1 :])
    try:
        outcome = tickets.parse(damaged)
    except tenfour.Invalid as error:
        outcome = str(error)
    assert outcome == TICKET or "cut short or mistyped" in outcome


WORD = st.sampled_from([None, 7, [], "", ":", "\ud800", "a:1", "[::1]:0", "1.2.3.4:²", *ADDRESS.ip_addresses])
JSON = WORD | st.lists(WORD, max_size=20)


@given(st.binary() | st.tuples(st.just(ADDRESS.key) | JSON, JSON, JSON).map(lambda v: json.dumps(v).encode()))
def test_anything_is_an_address_or_a_value_error(data):
    try:
        address = peer_addresses.decode(data)
    except ValueError:
        return
    assert peer_addresses.decode(peer_addresses.encode(address)) == address


def test_a_model_cannot_link_a_channel_with_a_ticket(alice):
    with pytest.raises(tenfour.Invalid):
        Tools(alice._caller, None).peer_channel("join", str(TICKET))
    assert alice.channels() == []


@pytest.mark.parametrize("flag", ["is_remote", "is_guest"])
def test_only_a_local_caller_can_give_a_secret_or_a_ticket(alice, flag):
    other = tenfour.Connection(alice._caller._replace(**{flag: True}))
    for channel, secret in (("ops", SECRET), (f"ops:{SECRET}", None), (str(TICKET), None)):
        with pytest.raises(tenfour.Refused):
            other.join(channel, secret=secret)
    assert alice.channels() == []
