"""One connection to one machine: bytes in, bytes out. Its carrier must have proved both machines' keys."""

import hmac
import re
from collections import defaultdict
from contextlib import suppress

from tenfour.core import machines
from tenfour.links import drops, entries, frames, identity, membership, newcomers, pairing, supply
from tenfour.links.drops import Dropped
from tenfour.links.frames import Breach, Type
from tenfour.links.identity import Identity
from tenfour.links.ledger import Ledger
from tenfour.links.membership import Link
from tenfour.links.supply import Supply
from tenfour.store.database import Transaction

TAG_BYTES = 16
KNOCK_SECONDS = 2.0

_HOST = re.compile(machines.HOST.encode())


def proof(link: Link, prover: str, verifier: str) -> bytes:
    """Worthless to any other pair of machines, and in the other direction."""
    return hmac.digest(link.derive("proofs"), bytes.fromhex(prover + verifier), "sha256")[:TAG_BYTES]


def _tag(link: Link) -> bytes:
    return link.derive("frames")[:TAG_BYTES]


class Exchange:
    """The dialler offers a proof for each of its channels. The listener answers only those that it shares."""

    def __init__(self, ledger: Ledger, peer: str, *, dialled: bool) -> None:
        self._ledger, self._peer, self._dialled = ledger, peer, dialled
        self._decoder = frames.Decoder()
        self._offer = b""  # The last one, whichever side made it.
        self._links: dict[bytes, Link] = {}  # These four are by each channel's tag.
        self._answered: set[bytes] = set()
        self._supplies: dict[bytes, Supply] = {}
        self._noted: set[bytes] = set()
        self._said = bytearray()
        self._knocked = 0.0
        self._clock_offsets: dict[str, float] = {}

    @property
    def proved(self) -> set[str]:
        """The ids of the channels whose secret the peer knows."""
        return {self._links[tag].channel_id for tag in self._supplies}

    @property
    def has_more(self) -> bool:
        return any(each.has_more for each in self._supplies.values())

    def feed(self, tx: Transaction, data: bytes) -> None:
        self._follow_links(tx)
        batches: defaultdict[bytes, list[bytes]] = defaultdict(list)
        try:
            for kind, payload in self._decoder.feed(data):
                if kind == Type.ENTRY and self._decoder.limit == frames.MEMBER_BYTES:
                    batches[payload[:TAG_BYTES]].append(payload[TAG_BYTES:])
                else:
                    self._take_entries(tx, batches)
                    self._hear(tx, kind, payload)
            self._take_entries(tx, batches)
        except (Breach, Dropped) as fault:
            drops.count(tx, str(fault))
            raise Breach(str(fault)) from None
        if self._supplies:
            machines.note_heard(tx, self._peer)

    def _hear(self, tx: Transaction, kind: Type, payload: bytes) -> None:
        tag, rest = payload[:TAG_BYTES], payload[TAG_BYTES:]
        if kind == Type.OFFER and not self._dialled and len(payload) == membership.LINKS * TAG_BYTES:
            self._offer = payload
            self._answer_offer(identity.mine(tx))
        elif kind == Type.PROOF and _HOST.fullmatch(rest):
            self._take_proof(tx, tag, rest.decode())
        elif kind == Type.PART and not rest:
            self._supplies.pop(tag, None)
            self._answered.discard(tag)
        elif kind not in (Type.HAVE, Type.READY) or self._decoder.limit != frames.MEMBER_BYTES:
            raise Breach("malformed frame")
        elif tag in self._supplies:  # Otherwise it has just been closed here.
            link = membership.current(tx, self._links[tag].channel_id)
            if kind == Type.READY:
                self._supplies[tag].start(tx, link)
                return
            extents = supply.unpack(rest)
            for machine, incarnation, _, head in extents:
                self._supplies[tag].note((machine, incarnation), head)
                if incarnation == supply.CLOCK and membership.admits(tx, link, self._peer):
                    self._clock_offsets[machine] = tx.now - head / 1000
            floors = [each for each in extents if each.floor]
            if floors and membership.admits(tx, link, self._peer):
                self._ledger.take_in(tx, link, [], floors)

    def _take_proof(self, tx: Transaction, given: bytes, host: str) -> None:
        me = identity.mine(tx)
        for tag, link in self._links.items():
            if hmac.compare_digest(given, proof(link, self._peer, me.key)):
                machines.meet(tx, self._peer, host)
                self._decoder.limit, self._supplies[tag], self._knocked = (
                    frames.MEMBER_BYTES,
                    Supply(me.key),
                    0,
                )
                if self._dialled:
                    self._prove(me, link)
                return
        if self._decoder.limit != frames.MEMBER_BYTES:
            drops.count(tx, "wrong proof")

    def _take_entries(self, tx: Transaction, batches: dict[bytes, list[bytes]]) -> None:
        while batches:
            tag, batch = batches.popitem()
            if tag not in self._supplies:
                continue
            parsed = []
            for data in batch:
                with suppress(Dropped):  # The ledger counts it.
                    parsed.append(entry := entries.parse(data))
                    self._supplies[tag].note(entry.stream, entry.number)
            link = membership.current(tx, self._links[tag].channel_id)
            if not membership.admits(tx, link, self._peer):
                batch = [entry.data for entry in parsed if entry.incarnation == entries.CHARTER]
            if not self._ledger.take_in(tx, link, batch, clock_offsets=self._clock_offsets):
                raise Breach("out of order")

    def outgoing(self, tx: Transaction) -> bytes:
        self._follow_links(tx)
        may_knock = abs(tx.now - self._knocked) >= KNOCK_SECONDS
        for tag, each in self._supplies.items():
            link = self._links[tag]
            is_admitted = membership.admits(tx, link, self._peer)
            if not is_admitted and may_knock:
                self._knocked = tx.now
                pairing.knock(tx, self._ledger.settings, link, self._peer)
            if is_admitted and tag not in self._noted:
                self._noted.add(tag)
                newcomers.note_connection(tx, link, self._peer)
            for kind, payload in each.outgoing(tx, link, is_admitted=is_admitted and not link.paused):
                self._said += frames.encode(kind, tag + payload)
        said, self._said = bytes(self._said), bytearray()
        return said

    def _follow_links(self, tx: Transaction) -> None:
        before, self._links = (
            self._links,
            {_tag(link): link for link in membership.linked(tx, brokered=False)},
        )
        if before.keys() == self._links.keys():
            return
        me = identity.mine(tx)
        if self._dialled:
            self._said += frames.encode(Type.OFFER, self._compose_offer(me))
        for tag in (self._answered | self._supplies.keys()) - self._links.keys():
            self._supplies.pop(tag, None)
            self._answered.discard(tag)
            self._said += frames.encode(Type.PART, tag)
        self._answer_offer(me)

    def _compose_offer(self, me: Identity) -> bytes:
        """Always of one size, so that it does not even show how many channels there are."""
        proofs = [proof(link, me.key, self._peer) for link in self._links.values()]
        blanks = (
            hmac.digest(me.seed, f"blank {self._peer} {index}".encode(), "sha256")[:TAG_BYTES]
            for index in range(len(proofs), membership.LINKS)
        )
        return b"".join(sorted([*proofs, *blanks]))

    def _answer_offer(self, me: Identity) -> None:
        offered = {self._offer[start : start + TAG_BYTES] for start in range(0, len(self._offer), TAG_BYTES)}
        for tag, link in self._links.items():
            if tag not in self._answered and proof(link, self._peer, me.key) in offered:
                self._answered.add(tag)
                self._prove(me, link)

    def _prove(self, me: Identity, link: Link) -> None:
        self._said += frames.encode(Type.PROOF, proof(link, me.key, self._peer) + me.host.encode())
