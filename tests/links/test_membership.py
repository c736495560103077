import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tenfour import Invalid, Refused
from tenfour.links import crypto
from tenfour.links.sync import peer_protocol
from tenfour.links.sync.peer_protocol import FrameDecoder, FrameType, LinkProtocolError, PeerSync

from .simulated_network import SECRET, bodies, stretched


def test_a_secret_is_the_same_however_it_was_saved_and_differs_by_channel():
    assert crypto.stretch_secret("#OPS", "\ufeffcafe\u0301 noir\r\n") == stretched("ops", "café noir")
    assert stretched("ops", SECRET) != stretched("other", SECRET)


@pytest.mark.parametrize("secret", ["", " \n", "ops", "#OPS", "x" * 201])
def test_an_unusable_secret_is_refused(secret):
    with pytest.raises(Invalid, match="invite"):
        crypto.stretch_secret("ops", secret)


def test_only_a_weak_secret_draws_a_warning():
    assert all(
        crypto.weak_secret_warning("ops-room", each) for each in ("hunter2", "ab" * 20, "ops-room-secret-1")
    )
    assert not any(
        crypto.weak_secret_warning("ops-room", each) for each in (SECRET, crypto.generate_secret())
    )


def test_a_wrong_secret_is_refused_for_a_channel_that_this_machine_has(mesh):
    machine = mesh.machine()
    ann = machine.join("ann")
    with pytest.raises(Refused, match="not the secret"):
        machine.join("ben", secret="café noir")
    assert ann.channels("ops")[0].members == ["ann"]
    ann.leave("ops")
    machine.join("ben", secret="café noir")


def test_a_machine_with_another_secret_is_told_nothing(mesh):
    inside, outside = mesh.machine(), mesh.machine()
    inside.join("ann").send("ops", "hello")
    outside.join("eve", secret="café noir")
    mesh.connect(outside, inside).settle()
    assert [(len(end.heard) > 0, end.exchange.proved) for end in mesh.ends] == [(False, set()), (True, set())]


def test_an_offer_shows_neither_channels_nor_their_number_and_suits_one_pair_in_one_direction(mesh):
    ann, ben, eve = (mesh.machine() for _ in range(3))
    ann.join("ann"), ben.join("ben")

    def offer(machine, peer):
        with machine.write() as tx:
            return PeerSync(machine.ledger, peer.key, dialled=True).outgoing(tx)

    def answer(machine, peer, data):
        with machine.write() as tx:
            exchange = PeerSync(machine.ledger, peer.key, dialled=False)
            exchange.feed(tx, data)
            return exchange.outgoing(tx)

    one = offer(ann, ben)
    ann.join("ann", "other")
    assert len(offer(ann, ben)) == len(one)
    assert answer(ben, ann, one)
    assert not answer(ben, eve, one)
    assert not answer(ben, ann, offer(ann, eve))
    assert not answer(ann, ben, one)


@pytest.mark.parametrize("is_dialler_first", [True, False])
def test_a_channel_is_shared_only_once_both_have_linked_it(mesh, is_dialler_first):
    machines = [mesh.machine(), mesh.machine()]
    for machine in machines:
        machine.join("ann")
    mesh.connect(*machines).settle()
    first, second = machines if is_dialler_first else machines[::-1]
    first.join("insider", "other").send("other", "later")
    mesh.settle()
    assert [len(end.exchange.proved) for end in mesh.ends] == [1, 1]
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


def test_a_strangers_large_frame_is_refused_by_its_first_bytes(mesh):
    machine = mesh.machine()
    with machine.write() as tx, pytest.raises(LinkProtocolError, match="oversized"):
        PeerSync(machine.ledger, "0" * 64, dialled=False).feed(
            tx, peer_protocol.encode_frame(FrameType.ENTRY, bytes(3_000))[:5]
        )
    assert machine.drops() == {"oversized frame": 1}


class RollBack(Exception):
    """So that each example starts alike."""


def test_a_members_damaged_stream_ends_in_a_breach_at_worst(mesh):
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
            exchange = PeerSync(second.ledger, first.key, dialled=False)
            with suppress(LinkProtocolError):
                exchange.feed(tx, bytes(damaged))
                exchange.outgoing(tx)
            assert tx.column("SELECT body FROM messages WHERE kind = 'message'") in ([], ["hello"])
            raise RollBack

    feed_damaged()
    mesh.connect(first, second).settle()
    assert bodies(second.agent("ben").read()) == ["hello"]


def test_local_mail_loads_no_cryptography_and_leaves_nothing_to_carry(alice):
    script = "import sys; from tenfour.cli.main import main\ntry: main()\nfinally: print(*sys.modules)"
    sent = subprocess.run(
        [sys.executable, "-c", script, "send", "alice", "hi"], capture_output=True, text=True
    )
    assert "tenfour.core.mail.sending" in sent.stdout
    assert not {"nacl", "pydantic"} & set(sent.stdout.split())
    assert bodies(alice.read()) == ["hi"]
    with alice._hub.read() as tx:
        assert tx.all("SELECT 1 FROM outbox UNION SELECT 1 FROM machines") == []
