"""A real background process checks schemas and answers between its transactions."""

import pytest

from tests.rig.fleet import mail
from tests.rig.waiting import eventually

pytestmark = pytest.mark.slow


def test_a_request_with_a_schema_and_its_answer_cross_a_broker(fleet):
    ann, ben = fleet.join("annabel", "benedict")
    asked = ann.ask(ben.address, "How many?", wait=False, schema={"type": "string", "pattern": r"^\d+$"})
    ann.send(ben.address, "No hurry.")
    assert mail(ben, 2) == ["How many?", "No hurry."]
    ben.answer(asked.id, '"7"')
    assert eventually(lambda: ann.show(asked.id).answer) == '"7"'
