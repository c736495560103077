"""This version and 0.1.0 read each other's payloads.

`released_payloads.json` is the JSON Schema that 0.1.0's own models give. It must never change.
"""

import json
from pathlib import Path

import jsonschema

from tenfour.links import crypto
from tenfour.links.sync import entries, payloads, rosters

RELEASED = json.loads(Path(__file__).with_name("released_payloads.json").read_text())
FIELDS = {
    kind: set(model["properties"])
    for model in RELEASED["$defs"].values()
    if (tag := model["properties"].get("kind"))
    for kind in tag.get("enum") or [tag["const"]]
}


def payloads_of(machine):
    found = machine.log_entries()
    with machine.write() as tx:
        me, link = crypto.own_identity(tx), machine.link(tx)
    opened = (entries.read_payload(me, each, entries.decrypt(link, each).contents) for each in found)
    return [json.loads(payload.model_dump_json()) for payload, _ in opened]


def as_released(payload):
    return json.dumps({name: value for name, value in payload.items() if name in FIELDS[payload["kind"]]})


def test_each_version_reads_what_the_other_writes_for_mail_with_files(mesh, trio, tmp_path):
    ann, ben, _ = trio
    (tmp_path / "file").write_text("content")
    ann.send("#ops", "post", attach=tmp_path / "file")
    asked = ann.ask(ben.address, "question", wait=False)
    mesh.settle()
    ben.answer(asked.id, "answer", attach=tmp_path / "file")
    mesh.settle()
    written = payloads_of(ann.machine) + payloads_of(ben.machine)
    assert {"message", "request", "response", "standing", "receipts", "presence"} <= {
        p["kind"] for p in written
    }
    for payload in written:
        jsonschema.validate(payload, RELEASED)
        payloads.PAYLOAD.validate_json(as_released(payload))


def test_a_machine_whose_roster_is_that_of_the_release_is_sent_text_and_no_files(trio, tmp_path):
    ann, ben, _ = trio
    (tmp_path / "file").write_text("content")
    [roster] = [each for each in payloads_of(ben.machine) if each["kind"] == "presence"]
    with ann.machine.write() as tx:
        released = payloads.PAYLOAD.validate_json(as_released(roster))
        rosters.apply_roster(tx, ann.machine.link(tx), ben.machine.key, released)
    assert ann.send(ben.address, "file", attach=tmp_path / "file").receipts[0].state == "refused"
    assert ann.send(ben.address, "text").receipts[0].state == "queued"
