"""Attachments between machines in one process. The test carries each request for a part, and its reply."""

import asyncio
import errno
import os
from pathlib import Path

import pytest

import tenfour
from tenfour.core.agents import machines
from tenfour.core.mail.attached import attachment_files, attachments
from tenfour.links import crypto, transfers
from tenfour.links.sync import entries
from tenfour.links.transfers import PartRequest, PartStatus

from .simulated_network import bodies

MIB = 1 << 20
CONTENT = os.urandom(MIB + 1)


def write(agent, name="data.bin", content=CONTENT):
    path = agent.machine.home.parent / name
    path.write_bytes(content)
    return path


def exchange_with(machine, request):
    with machine.write() as tx:
        channel_id = machine.link(tx).channel_id
    return transfers.reply_to(machine.hub, [channel_id], request)


def wanted(machine):
    with machine.write() as tx:
        return attachments.wanted(tx)


def fetch_all(mesh, on_reply=lambda reply: reply):
    """Let mail settle, fetch each wanted file, and let the receipts settle."""

    async def exchange(key, request):
        return on_reply(exchange_with(next(each for each in mesh.machines if each.key == key), request))

    mesh.settle()
    for machine in mesh.machines:
        while files := wanted(machine):
            asyncio.run(transfers.FileFetcher(machine.hub, exchange, lambda _: True).fetch(files[0]))
    mesh.settle()


def mail(agent):
    return [message for message in agent.read() if message.kind != "notice"]


def receipt(agent, sent):
    [only] = agent.show(sent.id).receipts
    return only


def content_of(message):
    return Path(message.attachments[0].path).read_bytes()


def ask_directly(asker, sender, message_id, sha256):
    """Return the status with which one agent's machine answers another's request for a file."""
    with asker.machine.write() as tx:
        me, link = crypto.own_identity(tx), asker.machine.link(tx)
    request = transfers.seal_request(me, link, sender.machine.key, PartRequest(id=message_id, sha256=sha256))
    return entries.unseal(me, sender.machine.key, exchange_with(sender.machine, request), request)[0]


def test_a_message_is_delivered_with_its_files_and_later_mail_does_not_wait(mesh, trio):
    ann, ben, _ = trio
    sent = ann.send(ben.address, "large", attach=[write(ann), write(ann, "empty", b"")])
    ann.send(ben.address, "small")
    mesh.settle()
    assert bodies(mail(ben)) == ["small"]
    assert ben.machine.agent().held() == []
    assert (receipt(ann, sent).state, "being fetched" in receipt(ann, sent).detail) == ("forwarded", True)
    fetch_all(mesh)
    assert (receipt(ann, sent).state, receipt(ann, sent).detail) == ("forwarded", "")
    assert content_of(*mail(ben)) == CONTENT


def test_a_post_brings_its_files_to_each_machine_and_no_reply_shows_them(mesh, trio):
    ann, ben, cat = trio
    ann.send("#ops", "for all", attach=write(ann))
    replies = []
    fetch_all(mesh, lambda reply: replies.append(reply) or reply)
    assert content_of(*mail(ben)) == content_of(*mail(cat)) == CONTENT
    assert not any(CONTENT[:32] in reply for reply in replies)


def test_an_answer_brings_its_files_and_its_asker_waits_for_them(mesh, trio):
    ann, ben, _ = trio
    asked = ann.ask(ben.address, "build it", wait=False, key="k")
    mesh.settle()
    ben.answer(asked.id, "built", attach=write(ben))
    mesh.settle()
    with pytest.raises(tenfour.TimedOut, match="with its files"):
        ann.ask(ben.address, "build it", key="k", timeout=0)
    fetch_all(mesh)
    [file] = ann.ask(ben.address, "build it", key="k", timeout=0).answer_attachments
    assert Path(file.path).read_bytes() == CONTENT
    assert ben.machine.query("SELECT wanted FROM attachments") == [0]


def test_both_sides_see_that_an_answers_files_wait_for_its_machine(mesh, trio):
    ann, ben, _ = trio
    asked = ann.ask(ben.address, "build it", wait=False)
    mesh.settle()
    assert "must be online" in ben.answer(asked.id, "built", attach=write(ben)).notes[-1]
    mesh.settle()
    with ann.machine.write() as tx:
        machines.set_offline_after(tx, ben.machine.key, 0)
    shown = ann.show(asked.id)
    assert (shown.answer, f"{ben.machine.label}, which is silent" in shown.notes[-1]) == ("built", True)
    fetch_all(mesh)
    assert not any("files" in note for agent in (ann, ben) for note in agent.show(asked.id).notes)


def test_an_answers_files_that_are_never_fetched_make_way_after_a_day(mesh, trio):
    ann, ben, _ = trio
    ann.ask(ben.address, "build it", wait=False)
    mesh.settle()
    ben.answer(mail(ben)[0].id, "built", attach=write(ben))
    mesh.settle()
    for seconds, has_room in ((3_600, False), (attachments.COLLECT_SECONDS, True)):
        mesh.clock.now += seconds
        with ben.machine.write() as tx:
            assert attachments.make_room(tx, MIB) == has_room


def test_a_fetched_file_that_was_changed_is_fetched_again(mesh, trio):
    ann, ben, _ = trio
    ann.send(ben.address, "first", attach=write(ann))
    fetch_all(mesh)
    [first] = mail(ben)
    Path(first.attachments[0].path).unlink()
    Path(first.attachments[0].path).write_bytes(CONTENT[::-1])
    ann.send(ben.address, "second", attach=write(ann))
    fetch_all(mesh)
    assert content_of(*mail(ben)) == content_of(first) == CONTENT


@pytest.mark.parametrize("is_old", [False, True])
def test_files_go_to_a_machine_before_its_first_roster_which_may_show_it_too_old(mesh, monkeypatch, is_old):
    new, other = mesh.machine(), mesh.machine()
    ann, _ = new.join("ann", created=True), other.join("ben")
    ann.machine = new
    if is_old:
        monkeypatch.setattr(machines, "FEATURES", ())
    with monkeypatch.context() as unheard:
        unheard.setattr(machines, "set_features", lambda *_: None)
        mesh.connect(new, other).settle()
    assert ann.send(f"ben@{other.label}", "early", attach=write(ann)).receipts[0].state == "queued"
    other.join("cat")
    mesh.settle()
    assert sum("too old for files" in body for body in bodies(ann.read())) == is_old


def test_a_cut_fetch_asks_only_for_the_rest(mesh, trio):
    ann, ben, _ = trio
    ann.send(ben.address, "large", attach=write(ann))
    sizes = []

    def cut_in_the_middle(reply):
        if sum(sizes) > MIB // 2:
            raise tenfour.Unreachable("cut")
        sizes.append(len(reply))
        return reply

    with pytest.raises(tenfour.Unreachable):
        fetch_all(mesh, cut_in_the_middle)
    sizes.clear()
    fetch_all(mesh, lambda reply: sizes.append(len(reply)) or reply)
    assert sum(sizes) < MIB * 0.6
    assert content_of(*mail(ben)) == CONTENT


def test_a_damaged_draft_is_fetched_again(mesh, trio):
    ann, ben, _ = trio
    ann.send(ben.address, "large", attach=write(ann))
    with pytest.raises(entries.Dropped):
        fetch_all(mesh, lambda reply: reply[:-1])
    [draft] = ben.machine.home.glob("incoming/*")
    draft.write_bytes(bytes(1_000))
    fetch_all(mesh)
    assert content_of(*mail(ben)) == CONTENT


def test_a_file_that_is_not_what_its_entry_says_is_refused(mesh, trio):
    ann, ben, _ = trio
    sent = ann.send(ben.address, "large", attach=write(ann))
    Path(sent.attachments[0].path).chmod(0o600)
    Path(sent.attachments[0].path).write_bytes(CONTENT[::-1])
    fetch_all(mesh)
    assert (mail(ben), receipt(ann, sent).state) == ([], "refused")


def test_the_files_of_held_mail_are_not_fetched_until_it_is_released(mesh, trio):
    ann, ben, _ = trio
    ben.me(policy="hold")
    user = ben.machine.agent()
    sent = ann.send(ben.address, "large", attach=write(ann))
    fetch_all(mesh)
    assert [(each.name, each.path) for each in user.held()[0].attachments] == [("data.bin", None)]
    with pytest.raises(tenfour.Refused, match="held"):
        user.save(sent.id)
    assert not (ben.machine.home / "attachments").exists()
    user.held(accept=sent.id)
    assert mail(ben) == []
    fetch_all(mesh)
    assert content_of(*mail(ben)) == CONTENT


def test_a_withdrawn_message_is_not_fetched(mesh, trio):
    ann, ben, _ = trio
    sent = ann.send(ben.address, "large", attach=write(ann))
    mesh.settle()
    ann.cancel(sent.id)
    assert ask_directly(ben, ann, sent.id, sent.attachments[0].sha256) == PartStatus.WITHDRAWN
    mesh.settle()
    assert (wanted(ben.machine), receipt(ann, sent).state) == ([], "withdrawn")


def test_a_machine_gets_only_the_files_of_messages_that_went_to_it(mesh, trio):
    ann, ben, cat = trio
    private = ann.send(ben.address, "private", attach=write(ann))
    post = ann.send("#ops", "public", attach=write(ann, "public", b"public"))
    local = ann.send("ann", "to myself", attach=write(ann))
    fetch_all(mesh)
    sha256 = private.attachments[0].sha256
    assert ask_directly(ben, ann, private.id, sha256) == PartStatus.DATA
    for holder, message in ((ann, private), (ann, post), (ann, local), (ben, private)):
        assert ask_directly(cat, holder, message.id, sha256) == PartStatus.GONE


def test_naming_the_hash_of_a_file_that_the_reader_has_gives_no_access_to_it(mesh, trio):
    ann, ben, cat = trio
    [secret] = ann.send(ben.address, "private", attach=write(ann)).attachments
    fetch_all(mesh)
    sent = cat.send(ben.address, "mine", attach=write(cat, "mine", b"mine"))
    with cat.machine.write() as tx:
        tx.run("UPDATE attachments SET name = '../../x', size = ?, sha256 = ?", secret.size, secret.sha256)
    mesh.settle()
    [file] = wanted(ben.machine)
    assert (file.name, file.source.machine) == (".._.._x", cat.machine.key)
    assert ask_directly(cat, ben, sent.id, secret.sha256) == PartStatus.GONE
    fetch_all(mesh)
    assert bodies(mail(ben)) == ["private"]


def test_a_request_over_the_readers_quota_is_refused_with_the_reason(mesh, trio):
    ann, ben, _ = trio
    (ben.machine.home / "config.toml").write_text("[retention]\nattachment_megabytes = 1\n")
    asked = ann.ask(ben.address, "large", attach=write(ann), wait=False)
    fetch_all(mesh)
    assert (ann.show(asked.id).state, mail(ben)) == ("refused", [])
    assert "attachment_megabytes" in receipt(ann, asked).detail
    assert list(ben.machine.home.glob("incoming/*")) == []


def test_a_full_disk_refuses_a_message_but_keeps_an_answers_text_and_save_tries_again(
    mesh, trio, monkeypatch
):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    ann, ben, _ = trio
    asked = ben.ask(ann.address, "build it", wait=False)
    mesh.settle()
    sent = ann.send(ben.address, "large", attach=write(ann))
    ann.answer(asked.id, "built", attach=write(ann))
    with monkeypatch.context() as full:
        full.setattr(attachment_files, "write_all", fail)
        fetch_all(mesh)
    assert "no room" in receipt(ann, sent).detail
    assert sum("no room" in body for body in bodies(ann.read())) == 2
    [answer] = mail(ben)
    assert (answer.body, answer.attachments[0].state) == ("built", "disk_full")
    with pytest.raises(tenfour.TimedOut):
        ben.save(asked.id, timeout=0)
    fetch_all(mesh)
    assert Path(ben.save(asked.id, to="saved")[0].path).read_bytes() == CONTENT


def test_a_sender_is_told_when_a_machine_cannot_take_files(mesh, monkeypatch):
    new, old = mesh.machine(), mesh.machine()
    ann, ben = new.join("ann", created=True), old.join("ben")
    ann.machine, address = new, f"ben@{old.label}"
    monkeypatch.setattr(machines, "FEATURES", ())  # A roster of 0.1.0 lists none.
    mesh.connect(new, old).settle()
    [refusal] = ann.send(address, "direct", attach=write(ann)).receipts
    assert (refusal.state, "too old" in refusal.detail) == ("refused", True)
    assert old.label in ann.send("#ops", "post", attach=write(ann)).notes[0]
    asked = ben.ask(f"ann@{new.label}", "build it", wait=False)
    mesh.settle()
    with pytest.raises(tenfour.Refused, match="too old"):
        ann.answer(asked.id, "built", attach=write(ann))
    ann.answer(asked.id, "built")
    mesh.settle()
    assert ben.show(asked.id).answer == "built"
    assert "direct" not in bodies(ben.history())
