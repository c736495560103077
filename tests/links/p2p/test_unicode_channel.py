"""Two real machines share a channel whose name is not ASCII."""

import pytest

from tests.links.p2p.helpers import address, next_mail

pytestmark = pytest.mark.slow


def test_a_ticket_links_such_a_channel_and_its_agents_write_to_each_other(lab):
    first, second = lab.machine("one"), lab.machine("two")
    ticket = first("invite", "Équipe-运维").stdout.strip()
    first("--as", "后端", "join", "e\u0301quipe-运维")
    second("--as", "José", "join", ticket)
    second("--as", "josé", "send", address(second, "后端"), "你好")
    assert next_mail(first, "--as", "后端") == ["你好"]
