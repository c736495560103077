import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenfour.links.membership import Link
from tenfour.links.nats import bundles
from tenfour.links.nats.bundles import Bundler
from tenfour.links.sync.entries import Dropped

LINK = Link(**dict.fromkeys(Link._fields) | {"root": bytes(32)})
PAYLOAD = 1_024


def ends():
    return Bundler(LINK, PAYLOAD), Bundler(LINK, PAYLOAD)


@given(st.lists(st.integers(1, 3_000), max_size=8), st.randoms())
def test_parts_fit_the_payload_and_are_joined_in_any_order(sizes, random):
    (writer, reader), items = ends(), [random.randbytes(1) * size for size in sizes]
    parts = list(writer.pack("subject", items))
    assert all(
        len(part.data) + len(f"NATS/1.0\r\nNats-Msg-Id: {part.id}\r\n\r\n") <= PAYLOAD for part in parts
    )
    random.shuffle(parts)
    joined = [reader.unpack(part.data, sequence, 0) for sequence, part in enumerate(parts, 1)]
    assert sorted(item for bundle in joined if bundle for item in bundle.items) == sorted(items)


@given(st.binary(max_size=200))
def test_what_no_member_packed_is_dropped(data):
    with pytest.raises(Dropped):
        ends()[0].unpack(data, 1, 0)


def test_a_restart_goes_back_to_an_unfinished_bundle_until_that_is_given_up():
    writer, reader = ends()
    first, *_ = writer.pack("subject", [bytes(3 * PAYLOAD)])
    assert reader.unpack(first.data, 7, 0) is None
    assert reader.done_up_to(20, 1) == 6
    assert reader.done_up_to(20, bundles.UNFINISHED_SECONDS + 1) == 20


def test_unfinished_bundles_are_bounded(monkeypatch):
    monkeypatch.setattr(bundles, "UNFINISHED_BYTES", 2 * PAYLOAD)
    writer, reader = ends()
    for sequence in range(1, 11):
        reader.unpack(next(writer.pack("subject", [bytes(3 * PAYLOAD)])).data, sequence, 0)
    assert reader.done_up_to(10, 0) == 8
