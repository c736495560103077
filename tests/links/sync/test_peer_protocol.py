"""Proofs and frames on a connection between two machines."""

from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tenfour.links.sync import peer_protocol
from tenfour.links.sync.peer_protocol import FrameDecoder, FrameType, LinkProtocolError, PeerSync

from ..simulated_network import bodies


def test_a_machine_with_another_secret_is_told_nothing(mesh):
    inside, outside = mesh.machine(), mesh.machine()
    inside.join("ann").send("ops", "hello")
    outside.join("eve", secret="café noir")
    mesh.connect(outside, inside).settle()
    assert [(len(end.heard) > 0, end.sync.proved) for end in mesh.ends] == [(False, set()), (True, set())]


def offer(machine, peer):
    with machine.write() as tx:
        return PeerSync(machine.replica, peer.key, dialed=True).outgoing(tx)


def answer(machine, peer, data):
    with machine.write() as tx:
        sync = PeerSync(machine.replica, peer.key, dialed=False)
        sync.feed(tx, data)
        return sync.outgoing(tx)


def test_an_offer_does_not_show_the_number_of_channels(mesh):
    ann, ben = mesh.machine(), mesh.machine()
    ann.join("ann")
    one = offer(ann, ben)
    ann.join("ann", "other")
    assert len(offer(ann, ben)) == len(one)


def test_an_offer_suits_one_pair_in_one_direction(mesh):
    ann, ben, eve = (mesh.machine() for _ in range(3))
    ann.join("ann"), ben.join("ben")
    one = offer(ann, ben)
    assert answer(ben, ann, one)
    assert not answer(ben, eve, one)
    assert not answer(ben, ann, offer(ann, eve))
    assert not answer(ann, ben, one)


@pytest.mark.parametrize("is_dialer_first", [True, False])
def test_a_channel_is_shared_only_once_both_have_linked_it(mesh, is_dialer_first):
    machines = [mesh.machine(), mesh.machine()]
    for machine in machines:
        machine.join("ann")
    mesh.connect(*machines).settle()
    first, second = machines if is_dialer_first else machines[::-1]
    first.join("insider", "other").send("other", "later")
    mesh.settle()
    assert [len(end.sync.proved) for end in mesh.ends] == [1, 1]
    assert "insider" not in repr(second.agent("ann").who(all=True))
    late = second.join("late", "other")
    mesh.settle()
    assert bodies(late.read()) == ["later"]


FRAMES = st.lists(st.tuples(st.sampled_from(FrameType), st.binary(max_size=80)), max_size=6)


@given(FRAMES, st.integers(1, 40))
def test_frames_survive_any_chunking(sent, size):
    stream, decoder = b"".join(peer_protocol.encode_frame(*each) for each in sent), FrameDecoder()
    chunks = (stream[start : start + size] for start in range(0, len(stream), size))
    assert [frame for chunk in chunks for frame in decoder.feed(chunk)] == sent


@given(
    st.lists(
        st.binary(max_size=12)
        | st.builds(peer_protocol.encode_frame, st.integers(0, 8), st.binary(max_size=40))
    )
)
def test_the_decoder_keeps_at_most_one_frame_of_any_bytes(chunks):
    decoder = FrameDecoder()
    decoder.limit = 16
    with suppress(LinkProtocolError):
        for chunk in chunks:
            assert all(len(payload) <= 16 for _, payload in decoder.feed(chunk))
    assert len(decoder.buffer) <= 16 + 5


def test_an_unproved_peers_large_frame_is_refused_by_its_first_bytes(mesh):
    machine = mesh.machine()
    with machine.write() as tx, pytest.raises(LinkProtocolError, match="oversized"):
        PeerSync(machine.replica, "0" * 64, dialed=False).feed(
            tx, peer_protocol.encode_frame(FrameType.ENTRY, bytes(3_000))[:5]
        )
    assert machine.drops() == {"oversized frame": 1}


class RollBack(Exception):
    """So that each example starts alike."""


def test_a_members_damaged_stream_ends_in_a_protocol_error_at_worst(mesh):
    first, second = mesh.machine(), mesh.machine()
    second.join("ben")
    first.join("ann").send("ops", "hello")
    second.back_up(mesh.folder / "before")
    mesh.connect(first, second).settle()
    recorded = bytes(mesh.ends[1].heard)
    second.restore(mesh.folder / "before")
    spots = st.integers(1_029, len(recorded) - 1)  # Past the offer.

    @settings(suppress_health_check=[HealthCheck.too_slow])
    @given(st.lists(st.tuples(spots, st.integers(0, 2), st.binary(max_size=3)), min_size=1, max_size=3))
    def feed_damaged(splices):
        damaged = bytearray(recorded)
        for spot, removed, inserted in splices:
            damaged[spot : spot + removed] = inserted
        with suppress(RollBack), second.write() as tx:
            sync = PeerSync(second.replica, first.key, dialed=False)
            with suppress(LinkProtocolError):
                sync.feed(tx, bytes(damaged))
                sync.outgoing(tx)
            assert tx.column("SELECT body FROM messages WHERE kind = 'message'") in ([], ["hello"])
            raise RollBack

    feed_damaged()
    mesh.connect(first, second).settle()
    assert bodies(second.agent("ben").read()) == ["hello"]
