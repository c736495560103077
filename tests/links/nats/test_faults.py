"""Brokers that die, forget and are written to by others."""

import asyncio
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import tenfour
from tenfour.links.nats import jetstream
from tenfour.links.sync import entry_log
from tenfour.store.database import Store
from tests.rig.background import running_under
from tests.rig.fleet import CHANNEL, SECRET, Fleet, mail
from tests.rig.nats import Broker
from tests.rig.waiting import eventually

pytestmark = pytest.mark.slow


def stop(agent):
    with tenfour.connect(home=agent.home) as user:
        user.stop()
    eventually(lambda: not running_under(agent.home))


def start(agent):
    agent.join(CHANNEL)


def stored(fleet, broker):
    return broker.stream(fleet.names.mail)["state"]["last_seq"]


def publish(fleet, broker, agent, to, text, **options):
    """Returns once the broker has it, if nothing else is under way."""
    before = stored(fleet, broker)
    agent.send(to, text, **options)
    eventually(lambda: stored(fleet, broker) > before)


def test_ten_homes_exchange_5000_messages_once_and_in_order_while_the_leader_is_killed(tmp_path, closing):
    cluster = closing.enter_context(Broker(tmp_path / "broker", nodes=3))
    fleet = closing.enter_context(Fleet(tmp_path, cluster.url))
    agents = fleet.join(*(f"agent{n}" for n in range(10)))
    assert "3 copies" in agents[0].status().links[0].note
    expected = {(sender.name, reader.name): [] for sender in agents for reader in agents if sender != reader}

    def send(sender):
        others = [each for each in agents if each is not sender]
        for number in range(500):
            if number == 200 and sender is agents[0]:
                cluster.leader_of(fleet.names.mail).kill()
            readers = [others[number % 9]] if number % 10 else others
            sender.send(readers[0].address if number % 10 else CHANNEL, f"{sender.name} {number}")
            for reader in readers:
                expected[sender.name, reader.name].append(f"{sender.name} {number}")

    with ThreadPoolExecutor(10) as threads:
        list(threads.map(send, agents))
    for reader in agents:
        due = {sender: bodies for (sender, name), bodies in expected.items() if name == reader.name}
        got = mail(reader, sum(map(len, due.values())))
        assert {sender: [body for body in got if body.startswith(f"{sender} ")] for sender in due} == due
    for agent in agents:
        eventually(lambda agent=agent: not any(peer.backlog for peer in agent.status().links[0].peers))
    assert [agent.read() for agent in agents] == [[]] * 10


def test_the_broker_holds_mail_so_that_two_machines_need_never_be_on_together(fleet, broker):
    ann, ben = fleet.join("ann", "ben")
    stop(ben)
    publish(fleet, broker, ann, ben.address, "while you were out")
    stop(ann)
    start(ben)
    assert mail(ben, 1) == ["while you were out"]


def test_mail_outlives_a_broker_that_comes_back_empty(fleet, broker):
    ann, ben = fleet.join("ann", "ben")
    ann.send(ben.address, "read before")
    assert mail(ben, 1) == ["read before"]
    stop(ben)
    publish(fleet, broker, ann, CHANNEL, "lost with the disk")
    [node] = broker.nodes
    node.kill()
    shutil.rmtree(node.folder / "jetstream")
    ann.send(ben.address, "sent meanwhile")
    eventually(lambda: "Mail waits here" in ann.status().links[0].note)
    node.start()
    start(ben)
    assert mail(ben, 2) == ["lost with the disk", "sent meanwhile"]


def test_a_quiet_reader_keeps_its_consumers_and_their_pulls(fleet, broker):
    def consumers():
        return {
            each["name"]: each["num_waiting"] for each in broker.stream(fleet.names.mail)["consumer_detail"]
        }

    ann, ben = fleet.join("ann", "ben")
    before = consumers()
    time.sleep(
        jetstream.HEARTBEAT_SECONDS + jetstream.ANSWER_SECONDS + 2
    )  # Past the time that silence is borne.
    assert consumers() == dict.fromkeys(before, 1)
    ann.send(ben.address, "still here")
    assert mail(ben, 1) == ["still here"]


def test_mail_does_not_wait_for_a_lull_in_other_machines_rosters(fleet):
    ann, ben = fleet.join("ann", "ben")
    subject = f"{fleet.names.slot('busy', 'tally')}.0"

    async def send_amid_rosters(jetstream):
        async def replace_rosters(at_once):
            await asyncio.gather(*(jetstream.publish(subject, b"roster") for _ in range(at_once)))

        for _ in range(20):  # NATS 2.9 goes on counting as pending some that were replaced unread.
            await replace_rosters(200)
        ann.send(ben.address, "through the noise")
        reading = asyncio.create_task(asyncio.to_thread(mail, ben, 1))
        while not reading.done():
            await replace_rosters(1)
            await asyncio.wait([reading], timeout=0.1)
        return reading.result()

    assert fleet.operate(send_amid_rosters) == ["through the noise"]


def test_a_stream_that_is_deleted_in_use_is_made_again(fleet):
    ann, ben = fleet.join("ann", "ben")
    for name in fleet.names.subjects:
        fleet.operate(lambda jetstream, name=name: jetstream.delete_stream(name))
    ann.send(ben.address, "still here")
    assert mail(ben, 1) == ["still here"]


@pytest.mark.parametrize("later", [[], ["after the purge"]])
def test_what_the_broker_pruned_is_asked_for_again(fleet, broker, later):
    ann, ben = fleet.join("ann", "ben")
    stop(ben)
    publish(fleet, broker, ann, CHANNEL, "a post")
    publish(fleet, broker, ann, ben.address, "a letter")
    fleet.operate(lambda jetstream: jetstream.purge_stream(fleet.names.mail))
    for text in later:
        publish(fleet, broker, ann, ben.address, text)
    start(ben)
    assert mail(ben, 2 + len(later)) == ["a post", "a letter", *later]


def test_writes_that_the_broker_acknowledged_and_then_lost_are_made_good(fleet, broker, tmp_path):
    ann, ben = fleet.join("ann", "ben")
    [node] = broker.nodes
    store = node.folder / "jetstream"
    shutil.copytree(store, tmp_path / "before")
    for text in ("one", "two"):
        ann.send(ben.address, text)
        assert mail(ben, 1) == [text]
    stop(ben)
    publish(fleet, broker, ann, ben.address, "acknowledged")
    node.kill()
    shutil.rmtree(store)
    shutil.move(tmp_path / "before", store)
    node.start()
    start(ben)
    assert mail(ben, 1) == ["acknowledged"]


def test_a_reply_does_not_wait_for_ever_on_a_pruned_post_from_a_machine_that_is_gone(fleet, broker):
    ann, ben = fleet.join("ann", "ben")
    question = ann.send(CHANNEL, "question")
    assert mail(ben, 1) == ["question"]
    stop(ann)
    fleet.operate(lambda jetstream: jetstream.purge_stream(fleet.names.mail))
    ben.send(CHANNEL, "reply", reply_to=question.id)
    cat = fleet.connect("cat")
    cat.join(CHANNEL, secret=SECRET, nats=fleet.url)
    assert mail(cat, 2) == ["question", "reply"]


def test_a_newcomer_does_not_wait_for_what_both_broker_and_sender_have_pruned(fleet, broker):
    [ann] = fleet.join("ann")
    publish(fleet, broker, ann, CHANNEL, "long ago")
    fleet.operate(lambda jetstream: jetstream.purge_stream(fleet.names.mail))
    with closing(Store(ann.home)) as store, store.write() as tx:
        entry_log.delete(tx, tx.column("SELECT position FROM entries WHERE message_id IS NOT NULL"))
    ann.send(CHANNEL, "lately")
    [ben] = fleet.join("ben")
    assert mail(ben, 1) == ["lately"]


def test_a_full_stream_is_reported_and_mail_goes_on_once_there_is_room(fleet):
    ann, ben = fleet.join("ann", "ben")

    async def limit(jetstream, size):
        stream = await jetstream.stream_info(fleet.names.mail)
        await jetstream.update_stream(stream.config.evolve(max_bytes=size, discard="new"))

    fleet.operate(lambda jetstream: limit(jetstream, 10_000))
    ann.send(ben.address, "x" * 20_000)
    eventually(lambda: "maximum bytes" in ann.status().links[0].note)
    ben.send(ann.address, "small")
    assert mail(ann, 1) == ["small"]
    fleet.operate(lambda jetstream: limit(jetstream, -1))
    assert mail(ben, 1) == ["x" * 20_000]


def test_killing_both_ends_in_mid_flow_loses_and_repeats_nothing(fleet):
    ann, ben = fleet.join("ann", "ben")
    texts = [str(number) for number in range(300)]
    for text in texts:
        if victim := {"100": ann, "200": ben}.get(text):
            [process] = running_under(victim.home)
            process.kill()
            eventually(lambda home=victim.home: not running_under(home))
        ann.send(ben.address, text)
    start(ben)
    assert mail(ben, len(texts)) == texts


def test_garbage_and_repeats_on_the_stream_are_dropped_and_counted(fleet):
    ann, ben = fleet.join("ann", "ben")
    ann.send(CHANNEL, "once")
    assert mail(ben, 1) == ["once"]

    async def meddle(jetstream):
        post = await jetstream.get_last_msg(fleet.names.mail, f"{fleet.names.to(None)}.0")
        for data in (post.data, post.data[:-1], b""):
            await jetstream.publish(post.subject, data)

    fleet.operate(meddle)
    ann.send(CHANNEL, "next")
    assert mail(ben, 1) == ["next"]
    assert ben.status().counts["dropped"] == {"malformed": 2, "replayed": 1}
