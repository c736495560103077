"""The index of the messages' text, which tells a search where to look.

A search is for any part of a text, in any letter case. So the index lists the messages that hold each
trigram, which is a run of three characters. It only narrows a search: the text itself decides what matches.

New mail is added in batches, so that a send does not have to write the index. A search reads the newest mail,
which is not in it yet, and the few messages that are too long to index while others wait for the write lock.
"""

import time
from typing import NamedTuple

from tenfour.core.home_wide import home_state
from tenfour.store.database import Store, Transaction

BATCH_MESSAGES = 1_000
BATCH_BYTES = 512 << 10
LONGEST_INDEXED = 64 << 10
CATCH_UP_SECONDS = 1.0
MOST_REQUIRED = 8  # More trigrams than this cost a search more time than they save it.
MOST_ALTERNATIVES = 128  # A short text that begins more trigrams than this is common, and soon found anyway.

_TOO_LONG = "\x01\x01\x01"  # This is indexed in place of a body that is too long.
_MATCHING = "SELECT rowid AS seq FROM message_text WHERE message_text MATCH ?"


class Lookup(NamedTuple):
    """A lookup is a query that reads a column `seq` from an index, in order. It has one parameter."""

    query: str
    value: str | int


def extend(tx: Transaction) -> None:
    """Add one batch of the messages that are not in the index yet."""
    last, room = home_state.indexed_seq(tx), BATCH_BYTES
    query = "SELECT seq, octet_length(body) FROM messages WHERE seq > ? ORDER BY seq LIMIT +?"
    texts = []
    for seq, size in tx.all(query, last, BATCH_MESSAGES):
        if size > LONGEST_INDEXED:
            texts.append((seq, _TOO_LONG))
        else:
            body = tx.value("SELECT body FROM messages WHERE seq = ?", seq)
            texts.append((seq, _fold(body) + "  "))  # With the spaces, each character begins a trigram.
            room -= size
        if room <= 0:
            break
    for seq, text in texts:
        tx.run("INSERT INTO message_text (rowid, text) VALUES (?, ?)", seq, text)
    if texts:
        home_state.set_indexed_seq(tx, texts[-1][0])


def catch_up(store: Store) -> None:
    """Index for a moment, if more than a batch is waiting, as after an upgrade. Others write in between."""
    give_up = time.monotonic() + CATCH_UP_SECONDS
    while time.monotonic() < give_up:
        with store.read() as tx:
            query = "SELECT 1 FROM messages WHERE seq > ? LIMIT 1 OFFSET ?"
            if not tx.value(query, home_state.indexed_seq(tx), BATCH_MESSAGES):
                return
        with store.write(durable=False, optional=True) as tx:
            extend(tx)
        if not tx.is_committed:
            return


def remove(tx: Transaction, seqs: list[int]) -> None:
    for seq in seqs:
        tx.run("DELETE FROM message_text WHERE rowid = ?", seq)


def lookups(tx: Transaction, text: str) -> list[Lookup] | None:
    """Return lookups that together list each message that may hold a text, or None if it is too common."""
    folded = _fold(text)
    found = [
        Lookup("SELECT seq FROM messages WHERE seq > ?", home_state.indexed_seq(tx)),
        Lookup(_MATCHING, _quote(_TOO_LONG)),
    ]
    if len(folded) >= 3:
        starts = range(0, len(folded) - 2, 1 + len(folded) // MOST_REQUIRED)
        return [*found, Lookup(_MATCHING, " AND ".join(_quote(folded[at : at + 3]) for at in starts))]
    trigrams = _trigrams_beginning_with(tx, folded)
    if len(trigrams) > MOST_ALTERNATIVES:
        return None
    return [*found, Lookup(_MATCHING, " OR ".join(map(_quote, trigrams)))] if trigrams else found


def _trigrams_beginning_with(tx: Transaction, prefix: str) -> list[str]:
    """List the indexed trigrams that begin with a text, and stop once there are too many."""
    trigrams: list[str] = []
    least = prefix
    while len(trigrams) <= MOST_ALTERNATIVES:
        trigram = tx.value("SELECT term FROM message_trigrams WHERE term >= ? ORDER BY term LIMIT 1", least)
        if not (trigram and trigram.startswith(prefix)):
            break
        trigrams.append(trigram)
        least = trigram + "\x01"  # This skips the other rows of that trigram.
    return trigrams


def _fold(text: str) -> str:
    """Return a text without letter case, and without the three characters that SQLite would not index."""
    return text.casefold().replace("\0", " ").replace("\ufffe", " ").replace("\uffff", " ")


def _quote(trigram: str) -> str:
    return '"' + trigram.replace('"', '""') + '"'
