import dataclasses
import pickle
import pprint
import subprocess
import sys

import pytest

from tenfour import Receipt
from tenfour.structs import Struct, as_json, from_json
from tests.rig.sealed import sealed_environment


class Note(Struct):
    sender: str
    receipts: list[Receipt]


class Signed(Note):
    signature: str | None = None


def test_a_struct_is_a_fixed_value():
    receipt = Receipt("bob", "queued", "")
    assert receipt == Receipt(detail="", to="bob", state="queued") == pickle.loads(pickle.dumps(receipt))
    assert len({receipt, receipt._replace(detail=""), receipt._replace(to="carol")}) == 2
    assert repr(receipt) == "Receipt(to='bob', state='queued', detail='')"
    with pytest.raises(AttributeError, match="cannot be changed"):
        receipt.state = "delivered"
    with pytest.raises(TypeError, match="no field stat"):
        receipt._replace(stat="delivered")


def test_a_default_that_is_a_function_does_not_become_a_method():
    class Step(Struct):
        convert: object = lambda text: text.upper()

    assert Step().convert("go") == "GO"


def test_json_from_a_newer_or_an_older_server_is_read():
    signed = Signed("alice", [Receipt("bob", "queued", "")])
    older = {"from": "alice", "receipts": [{"to": "bob", "state": "queued", "detail": ""}]}
    assert as_json(signed) == older | {"signature": None}
    assert from_json(Signed, older) == from_json(Signed, older | {"newer": 1}) == signed


def test_asdict_converts_a_record_and_those_within_it():
    assert dataclasses.asdict(Signed("alice", [Receipt("bob", "queued", "")])) == {
        "sender": "alice",
        "receipts": [{"to": "bob", "state": "queued", "detail": ""}],
        "signature": None,
    }


def test_asdict_converts_a_message_that_was_read(alice, bob):
    alice.send("bob", "hello")
    [message] = bob.read()
    assert dataclasses.asdict(message)["body"] == "hello"


def test_replace_copies_a_record():
    assert dataclasses.replace(Signed("alice", []), signature="A") == Signed("alice", [], "A")


def test_fields_gives_the_types_and_the_defaults():
    class Tagged(Note):
        tags: list[str] = []  # noqa: RUF012

    sender, _, tags = dataclasses.fields(Tagged)
    assert (sender.name, sender.type, sender.default) == ("sender", str, dataclasses.MISSING)
    assert tags.default_factory() == []


def test_a_record_is_matched_by_position():
    match Receipt("bob", "queued", ""):
        case Receipt(to, state):
            assert (to, state) == ("bob", "queued")


def test_a_record_too_long_for_a_line_is_pretty_printed():
    receipt = Receipt("bob", "queued", "")
    assert pprint.pformat(receipt, width=10) == repr(receipt)


def test_making_a_record_does_not_import_dataclasses(user):
    source = "import sys, tenfour; tenfour.Receipt('bob', 'queued', ''); print('dataclasses' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", source], env=sealed_environment(user), text=True)
    assert printed.strip() == "False"
