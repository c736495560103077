"""Names that are not ASCII cross a link, reach 0.1.0 in a form that it reads, and bring in no look-alike."""
# ruff: noqa: RUF001  Look-alikes are the subject.

import base64
import json
import zlib

import jsonschema
import pytest

from tenfour.config import names
from tenfour.links import crypto
from tenfour.links.p2p import tickets
from tenfour.links.p2p.peer_addresses import PeerAddress
from tenfour.links.sync import payloads, rosters
from tenfour.links.sync.payloads import AgentRef

from ..simulated_network import SECRET
from .test_entries import forge, mail_payload
from .test_released_payloads import RELEASED, payloads_of


def test_agents_ask_and_answer_by_name_in_payloads_that_the_release_accepts(mesh, trio):
    ann, ben, _ = trio
    ann.me(name="后端"), ben.me(name="José")
    mesh.settle()
    asked = ann.ask(f"JOSE\u0301@{ben.machine.label}", "question", wait=False)
    mesh.settle()
    assert [each.sender for each in ben.read()] == [f"后端@{ann.machine.label}"]
    ben.answer(asked.id, "answer")
    mesh.settle()
    assert ann.show(asked.id).owner == f"José@{ben.machine.label}"
    for payload in payloads_of(ann.machine) + payloads_of(ben.machine):
        jsonschema.validate(payload, RELEASED)


def test_a_machine_that_knows_only_the_ascii_form_reaches_the_agent(mesh, trio):
    ann, ben, _ = trio
    ben.me(name="后端")
    mesh.settle()
    to = AgentRef(id=ben.me().id, name=names.as_ascii("后端"))
    ben.machine.receive([forge(ann.machine, mail_payload(to=to), "hello", toward=ben.machine.key)])
    assert [(each.to, each.body) for each in ben.read()] == [("后端", "hello")]


@pytest.mark.parametrize("name", ["аре", "аpe", "ape\u200b", "\u202eepa", "ａｐｅ", "tenfоur", "é@box"])
def test_a_sender_cannot_look_like_another(mesh, trio, name):
    ann, ben, _ = trio
    ann.me(name="ape")
    mesh.settle()
    sender = AgentRef(id="a" * 12, name="eve", unicode_name=name)
    if name == "аре":
        sender = AgentRef.of("a" * 12, name)
    ben.machine.receive([forge(ann.machine, mail_payload(sender=sender), "trust me")])
    [message] = ben.read()
    assert message.sender.startswith(sender.name)
    assert message.sender.isascii()


def test_a_roster_cannot_rename_an_agent_to_a_lookalike(trio):
    ann, ben, _ = trio
    [roster] = [each for each in payloads_of(ben.machine) if each["kind"] == "presence"]
    [member] = roster["members"]
    for second in ("eve", "аре"):
        listed = [AgentRef.of(member["id"], "ape"), AgentRef.of("a" * 12, second)]
        roster["members"] = [member | each.model_dump() for each in listed]
        with ann.machine.write() as tx:
            payload = payloads.PAYLOAD.validate_json(json.dumps(roster))
            rosters.apply_roster(tx, ann.machine.link(tx), ben.machine.key, payload)
    shown = [each.name.partition("@")[0] for each in ann.who() if each.machine == ben.machine.label]
    assert shown == ["ape", "xn--80ak6a.aaaaaaaaaaaa"]


@pytest.mark.slow
def test_each_spelling_of_a_channel_gives_one_key():
    assert crypto.stretch_secret("Équipe", SECRET) == crypto.stretch_secret("#e\u0301quipe", SECRET)


@pytest.mark.parametrize(("channel", "version"), [("ops", 1), ("运维", 2)])
def test_a_ticket_has_a_new_version_only_if_the_release_could_not_join(channel, version):
    ticket = tickets.Ticket(channel, SECRET, None, [], PeerAddress("a" * 64, None, ()))
    letters = str(ticket).removeprefix(names.TICKET_PREFIX)
    packed = base64.b32decode(letters + "=" * (-len(letters) % 8), casefold=True)
    assert json.loads(zlib.decompress(packed))[0] == version
    assert tickets.parse(str(ticket)).channel == channel
