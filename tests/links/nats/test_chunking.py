"""Splitting data to fit a broker's payload, and joining it again."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenfour.errors import TooLarge
from tenfour.links.nats.chunking import Reassembler, split


@given(st.binary(max_size=200), st.integers(1, 50), st.randoms())
def test_chunks_are_joined_in_any_order(data, size, random):
    chunks = list(enumerate(split(data, size)))
    assert all(len(chunk) <= size for _, chunk in chunks)
    random.shuffle(chunks)
    reassembler = Reassembler(max_messages=1)
    results = [reassembler.add("a", chunk, index=at, count=len(chunks), tag=None) for at, chunk in chunks]
    assert results == [None] * (len(chunks) - 1) + [data]
    assert reassembler.unfinished() == {}


@pytest.mark.parametrize("index", [0, -1, 2])
def test_a_chunk_that_is_repeated_or_out_of_range_is_ignored(index):
    reassembler = Reassembler(max_messages=1)
    reassembler.add("a", b"one", index=0, count=2, tag=None)
    assert reassembler.add("a", b"bad", index=index, count=2, tag=None) is None
    assert reassembler.add("a", b"two", index=1, count=2, tag=None) == b"onetwo"


@pytest.mark.parametrize("limits", [{"max_messages": 2}, {"max_messages": 9, "max_bytes": 8}])
def test_the_oldest_unfinished_message_makes_room(limits):
    reassembler = Reassembler(**limits)
    for tag, key in enumerate("abc"):
        reassembler.add(key, b"four", index=0, count=2, tag=tag)
    assert reassembler.unfinished() == {"b": 1, "c": 2}


def test_a_message_that_grows_too_large_is_refused_and_forgotten():
    reassembler = Reassembler(max_messages=1, max_message_bytes=5)
    reassembler.add("a", b"four", index=0, count=3, tag=None)
    with pytest.raises(TooLarge):
        reassembler.add("a", b"four", index=1, count=3, tag=None)
    assert reassembler.unfinished() == {}
