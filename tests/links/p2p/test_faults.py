"""Mail under partitions, packet loss and crashes."""

import pytest

from tests.links.p2p.helpers import SECRET, address, bodies, join_by_ticket, linked, next_mail
from tests.rig.waiting import eventually

pytestmark = pytest.mark.slow

POSTER = """
import sys, tenfour
with tenfour.connect("poster") as me:
    for number in range(int(sys.argv[2]), int(sys.argv[3])):
        me.send("#ops", f"{sys.argv[1]} {number}")
"""
EACH = 8


def inbox(machine):
    return bodies(machine, "read", "--peek", "--as", "reader")


def test_five_machines_end_with_the_same_messages_each_once_and_in_order(lab, relay):
    networks = {"a": None, "b": None, "c": None, "d": lab.nat(), "e": lab.nat()}
    machines = {name: lab.machine(name, network, relays=[relay]) for name, network in networks.items()}
    a, b, c, d, e = machines.values()
    for machine in machines.values():
        machine("join", "ops", "-s", SECRET, "--as", "reader")
        machine("join", "ops", "--as", "poster")
    for machine in machines.values():
        linked(machine, 4)
        machine.lose(10)
    sent = 0

    def everyone_posts(*, crashing):
        nonlocal sent
        posters = [each.script(POSTER, name, str(sent), str(sent + EACH)) for name, each in machines.items()]
        for name, poster in zip(machines, posters, strict=True):
            assert poster.wait(60) == 0
            if machines[name] in crashing:  # With its own posts, and others', still on their way.
                machines[name].crash()
        for machine in crashing:
            machine("join", "ops", "--as", "reader")
        sent += EACH

    everyone_posts(crashing=[c])
    with lab.partition(a, b):
        everyone_posts(crashing=[a, d])
        eventually(lambda: f"b {sent - 1}" in inbox(a) and f"e {sent - 1}" in inbox(c))
        assert f"e {sent - 1}" not in inbox(a)
    with lab.partition(b, c):
        everyone_posts(crashing=[b, e])
    everyone_posts(crashing=[a, b, c, d, e])

    for machine in machines.values():
        eventually(lambda machine=machine: len(inbox(machine)) >= 5 * sent, 120)
    for machine in machines.values():
        read = bodies(machine, "read", "--as", "reader")
        assert len(read) == 5 * sent
        for name in machines:
            assert [body for body in read if body[0] == name] == [f"{name} {n}" for n in range(sent)]


def test_mail_reaches_an_offline_machine_through_a_third_after_its_sender_has_gone(lab):
    sender, carrier, recipient = lab.machine("one"), lab.machine("two"), lab.machine("three")
    ticket = join_by_ticket(carrier, sender)
    recipient("join", ticket, "--as", "bob")
    bob = address(sender, "bob")
    recipient("stop")

    sender("send", bob, "for bob's eyes only")
    sender("send", "ops", "for everyone")
    assert next_mail(carrier) == ["for everyone"]
    sender.crash()
    sender.lose(100)

    recipient("join", "ops", "--as", "bob")
    eventually(lambda: len(bodies(recipient, "read", "--peek", "--as", "bob")) == 2)
    assert bodies(recipient, "read", "--as", "bob") == ["for bob's eyes only", "for everyone"]
    assert not any(b"eyes only" in file.read_bytes() for file in carrier.home.glob("tenfour.db*"))


def test_a_mebibyte_of_non_ascii_text_arrives_intact_through_a_relay(lab, relay):
    first, second = (lab.machine(name, lab.nat(), relays=[relay]) for name in ("one", "two"))
    join_by_ticket(first, second)
    text = "".join(f"{number:07}é漢😀" for number in range(1 << 16))
    assert len(text.encode()) == 1 << 20
    first("send", "ops", input=text.encode())
    assert next_mail(second) == [text]
