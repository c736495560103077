"""Targets for what comes from another machine: tickets, frames and signed entries."""

import base64
import json
import sys
import zlib
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from tenfour import Invalid
from tenfour.config import names
from tenfour.core.mail import deliveries
from tenfour.links import crypto, transfers
from tenfour.links.nats import bundles
from tenfour.links.p2p import peer_addresses
from tenfour.links.p2p import tickets as invitations
from tenfour.links.sync import entries as signed
from tenfour.links.sync import entry_log, peer_protocol
from tenfour.links.sync.peer_protocol import FrameType, LinkProtocolError
from tenfour.links.transfers import PartStatus
from tenfour.render import result_text
from tenfour.store import migrate

from ..links.simulated_network import Clock, SimulatedNetwork
from .harness import EDITS, as_text, edited, target

ADDRESS = ["ab" * 32, "https://relay.example/", ["127.0.0.1:4000", "[::1]:4000"]]
FIELDS = [1, "ops", "plum-otter", "cd" * 32, ["https://relay.example/"], ADDRESS]
FILE = ["a.txt", 5, "ef" * 32]


def _packed(data):
    return names.TICKET_PREFIX + base64.b32encode(zlib.compress(data)).decode()


def _check_ticket(typed):
    try:
        ticket = invitations.parse(typed)
    except Invalid:
        return
    assert invitations.parse(str(ticket)) == ticket
    assert invitations.parse(f"> '{' '.join(str(ticket).upper().partition(':')[2])}'") == ticket
    assert peer_addresses.decode(peer_addresses.encode(ticket.address)) == ticket.address
    json.dumps(ticket, ensure_ascii=False).encode()  # All of it can be stored.


@target(_packed(json.dumps(FIELDS).encode()), json.dumps(FIELDS))
def tickets(data):
    """As typed, and behind a valid checksum, which mutation alone would never get past."""
    _check_ticket(as_text(data))
    _check_ticket(_packed(data))


@target(*EDITS)
def ticket_fields(data):
    _check_ticket(_packed(json.dumps(edited(FIELDS, data)).encode()))


def _decoded(pieces):
    decoder, found = peer_protocol.FrameDecoder(), []
    try:
        for piece in pieces:
            for frame in decoder.feed(piece):
                found.append(frame)
            assert len(decoder.buffer) <= decoder.limit + 5
    except LinkProtocolError as error:
        return found, str(error)
    return found, bytes(decoder.buffer)


@target(
    peer_protocol.encode_frame(FrameType.PROOF, b"x" * 20)
    + peer_protocol.encode_frame(FrameType.READY, b"")
    + b"\0\0"
)
def frames(data):
    found, rest = whole = _decoded([data])
    size = 1 + len(data) % 7
    assert _decoded(data[start : start + size] for start in range(0, len(data), size)) == whole
    again = b"".join(peer_protocol.encode_frame(*frame) for frame in found)
    assert again + rest == data if isinstance(rest, bytes) else data.startswith(again)


@cache
def pair():
    """Two members, with mail and requests open both ways."""
    migrate.create(empty := Path("empty.db").absolute())
    mesh = SimulatedNetwork(Path("mesh").absolute(), Clock(), empty)
    here, there = mesh.machine(), mesh.machine()
    ann, ben = here.join("ann", created=True), there.join("ben")
    mesh.connect(here, there).drain()
    ids = [ann.send("ops", "hello").id, *(each.ask("ops", "build it", wait=False).id for each in (ann, ben))]
    mesh.drain()
    with there.write() as tx:
        sender, link = crypto.own_identity(tx), there.link(tx)
    people = [{"id": each._me, "name": each.me().name} for each in (ann, ben)]
    return SimpleNamespace(here=here, mesh=mesh, ann=ann, sender=sender, link=link, ids=ids, people=people)


class Undo(Exception):
    pass


@contextmanager
def _undone(machine):
    """A transaction that leaves no trace, so that each input stands alone."""
    with suppress(Undo), machine.write() as tx:
        yield tx
        raise Undo


@target(
    b"\x04" + bytes(32 + 16) + (5).to_bytes(8) + b"\xff\xff\x05",
    b"\x06" + bytes(300),
    b"\x02host\xff\xff\x03",
)
def connections(data):
    """Frames from a machine that has proved itself. Each piece of the input is a type and a payload."""
    it = pair()
    proof = peer_protocol.proof(it.link, it.sender.key, it.here.key) + b"there"
    said = peer_protocol.encode_frame(FrameType.PROOF, proof) + b"".join(
        peer_protocol.encode_frame(piece[0] % 7, peer_protocol._tag(it.link) + piece[1:])
        for piece in data.split(b"\xff\xff")
        if piece
    )
    with _undone(it.here) as tx, suppress(LinkProtocolError):
        end = peer_protocol.PeerSync(it.here.replica, it.sender.key, dialed=True)
        end.feed(tx, said)
        peer_protocol.FrameDecoder().feed(end.outgoing(tx))
        assert (
            len(deliveries.peek(tx, deliveries.Selection(it.ann._me))) == 1
        )  # Nothing unsigned became mail.


def _payloads(it):
    (ann, ben), (sent, ours, theirs), key = it.people, it.ids, it.sender.key
    mail = {"id": "0" * 12, "sender": ben, "to": ann, "time": 1.8e9, "reply_to": sent, "thread": sent}
    mail |= {"expires": 1e10, "wake": True, "now": False}
    profile = dict.fromkeys(["host", "model", "role", "status"], "") | {
        "capabilities": ["a"],
        "policy": "hold",
    }
    return [
        mail | {"kind": "message", "to": None, "answer_schema": None},
        mail | {"kind": "request", "answer_schema": '{"type": "string"}'},
        {"kind": "withdrawal", "id": theirs},
        {"kind": "receipts", "receipts": [[sent, ben, "delivered", ""], [ours, ben, "held", ""]]},
        {"kind": "response", "id": ours, "agent": ben, "response": "completed", "attempt": None},
        {
            "kind": "standing",
            "id": theirs,
            "state": "accepted",
            "attempt": 1,
            "owner": [key, ben],
            "to": None,
        },
        {"kind": "rejection", "id": theirs, "agent": ann["id"]},
        {"kind": "presence", "members": [ben | profile | {"state": "idle"}], "patience": 60}
        | {"reservations": [[ben["id"], "repo/src/**"]], "features": ["attachments"]},
        mail | {"kind": "request", "answer_schema": None, "chain": "a", "files": [FILE, FILE]},
        {
            "kind": "response",
            "id": ours,
            "agent": ben,
            "response": "completed",
            "attempt": 1,
            "files": [FILE],
        },
        {
            "kind": "receipts",
            "receipts": [[sent, ben, "refused", ""]],
            "reasons": ["files_gone"],
            "open_after_gap": [[ours, 1]],
        },
        {"kind": "commits", "id": sent, "is_reply": False, "repository": "ab", "commits": ["ab" * 20]},
        {
            "kind": "charter",
            "members": {key: "00" * 72},
            "keys": "00" * 72,
            "codes": {key: "00"},
            "revoked": [],
        },
    ]


def _verbatim(value):
    return SimpleNamespace(model_dump_json=lambda **_: json.dumps(value))


@target(*(bytes([kind]) + edit for kind in range(26) for edit in EDITS[:2]))
def entries(data):
    """Any payload, properly sealed and signed. It takes effect at most once, and never stops the machine."""
    it, choice = pair(), sum(data[:1])
    payload = _payloads(it)[choice // 2 % 13]
    envelope = {"host": "there", "time": 1.8e9, "after": [[it.here.key, 0, 0, None]]}
    incarnation = {"presence": signed.ROSTER, "charter": signed.MEMBER_LIST}.get(payload["kind"], 7)
    both = edited([envelope, payload], data[1:])
    envelope, payload = both if isinstance(both, list) and len(both) == 2 else (envelope, both)
    entry = signed.build(
        it.sender,
        it.link,
        incarnation=incarnation,
        number=1 if incarnation == 7 else 1 << 61,
        envelope=_verbatim(envelope),
        payload=_verbatim(payload),
        text=as_text(data[13:]) or "x",
        toward=it.here.key if choice % 2 else None,
    )
    with _undone(it.here) as tx:
        it.here.replica.receive(tx, it.here.link(tx), [entry.data])
        mail, end = deliveries.peek(tx, deliveries.Selection(it.ann._me)), entry_log.last_position(tx)
        result_text.format_result(mail).encode()
        it.here.replica.receive(tx, it.here.link(tx), [entry.data])
        assert (deliveries.peek(tx, deliveries.Selection(it.ann._me)), entry_log.last_position(tx)) == (
            mail,
            end,
        )


CONTENT = bytes(range(256))


@cache
def offer():
    """Return a request for a file that this machine has sent to the other."""
    it = pair()
    (file := Path("offered.bin").absolute()).write_bytes(CONTENT)
    sent = it.ann.send("ops", "a file", attach=file)
    it.mesh.drain()
    return {"id": sent.id, "sha256": sent.attachments[0].sha256, "offset": 1, "length": 2, "outcome": None}


@target(*EDITS)
def part_requests(data):
    """Any request for a part of an attachment, properly sealed. It gets that part, or none."""
    it, request = pair(), edited(offer(), data)
    with it.here.write() as tx:
        channel_id = it.here.link(tx).channel_id
    assert transfers.reply_to(it.here.hub, [channel_id], data) == b""
    sealed = transfers.seal_request(it.sender, it.link, it.here.key, _verbatim(request))
    reply = transfers.reply_to(it.here.hub, [channel_id], sealed)
    assert reply or data
    if reply:
        status, *part = signed.unseal(it.sender, it.here.key, reply, sealed)
        wanted = CONTENT[request.get("offset", 0) :][: request.get("length", 0)]
        assert bytes(part) == (wanted if status == PartStatus.DATA else b"")


@target(bytes(16) + b"\0\0\0\0\x02\0\0\0\x02a\xff\xff" + bytes(16) + b"\0\0\x01\0\x02b")
def broker_bundles(data):
    """Parts from a member, properly sealed."""
    reader = bundles.Bundler(pair().link, 1 << 20)
    for number, part in enumerate(data.split(b"\xff\xff"), 1):
        with suppress(signed.Dropped):
            if bundle := reader.unpack(bytes(reader._box.encrypt(part)), number, 0):
                assert all(bundle.items)
                assert sum(map(len, bundle.items)) < len(data)
        assert reader.done_up_to(number, 0) <= number


def dht_records(data):
    """What a member has put in the channel's record."""
    from tenfour.links.p2p import dht

    keys = dht.RecordKeys(bytes(32), 1)
    assert keys.open(data) == []
    listed = keys.open(bytes(keys._box.encrypt(data[: dht.RECORD_BYTES])))
    assert set(keys.open(keys.seal(listed))) <= set(listed)
    for address in listed:
        for each in address.ip_addresses:
            dht._is_global(each)


if sys.version_info < (3, 14):  # libtorrent has no wheel for later Pythons.
    target(f"{json.dumps(ADDRESS)}\n" * 2)(dht_records)
