"""An index of reservations' patterns, so that checking a path costs the same however many there are."""

import json

from tenfour.core import patterns
from tenfour.store.database import Transaction

# A path can only be covered by a pattern whose head is one of its starts, and whose tail one of its ends.
_AROUND = """WITH heads AS MATERIALIZED (
    SELECT value FROM json_each(?1) WHERE EXISTS (SELECT 1 FROM spans WHERE head = value)
) SELECT reservation_id, pattern FROM heads CROSS JOIN spans ON head = heads.value"""
_FOR_PATH = f"{_AROUND} AND tail IN (SELECT value FROM json_each(?2))"
_TAILS_AGREE = "(tail = '' OR ?3 = '' OR substr(?3, -length(tail)) = substr(tail, -length(?3)))"
_FOR_GLOB = f"""{_AROUND} AND {_TAILS_AGREE} UNION ALL
    SELECT reservation_id, pattern FROM spans
    WHERE head > ?2 AND head < ?2 || char(1114111) AND {_TAILS_AGREE}"""


def add(tx: Transaction, reservation_id: int, pattern: str) -> None:
    tx.run("INSERT INTO spans VALUES (?, ?, ?, ?)", reservation_id, pattern, *patterns.anchors(pattern))


def overlapping(tx: Transaction, pattern: str, where: str, *values: object) -> list[int]:
    """Of the reservations that fit `where`, those that could cover a file which this pattern covers."""
    head, tail = patterns.anchors(pattern)
    starts = json.dumps([head[:length] for length in range(len(head) + 1)])
    keys: tuple[str, ...]
    if patterns.is_glob(pattern):
        near, keys = _FOR_GLOB, (starts, head, tail)
    else:
        near, keys = _FOR_PATH, (starts, json.dumps([tail[start:] for start in range(len(tail) + 1)]))
    # Comparing two patterns is the slow part, so everything else is ruled out first.
    query = f"SELECT id, near.pattern FROM ({near}) AS near CROSS JOIN reservations ON id = reservation_id"
    found = tx.all(f"{query} WHERE {where}", *keys, *values)
    return [reservation_id for reservation_id, other in found if patterns.overlap(pattern, other)]
