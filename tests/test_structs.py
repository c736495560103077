import pickle

import pytest

from tenfour import Receipt
from tenfour.structs import Struct, as_json, from_json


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


def test_json_from_a_newer_or_an_older_server_is_read():
    signed = Signed("alice", [Receipt("bob", "queued", "")])
    older = {"from": "alice", "receipts": [{"to": "bob", "state": "queued", "detail": ""}]}
    assert as_json(signed) == older | {"signature": None}
    assert from_json(Signed, older) == from_json(Signed, older | {"newer": 1}) == signed
