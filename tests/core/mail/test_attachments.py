"""Files that messages carry, on one machine."""

import errno
import os
import shutil
import stat
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tenfour
from tenfour.api.envelope import Envelope
from tenfour.api.tools import TOOLS, Tools
from tenfour.config import limits
from tenfour.core import backups
from tenfour.core.actions import attaching
from tenfour.core.mail.attached import attachment_files, attachments
from tests.rig.needs import need_posix

BYTES = bytes(range(256)) * 40
MIB = 1 << 20


def write(name, content=BYTES):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)
    return name


def stored(home):
    return [*home.glob("attachments/*"), *home.glob("incoming/*")]


def tool(agent, name, **arguments):
    envelope = Envelope(agent._caller)
    return TOOLS[name].call(Tools(agent._caller, envelope), arguments) + envelope.render()


def test_a_draft_is_kept_while_it_is_being_sent_however_old_it_seems(alice, bob, home):
    (abandoned := attachment_files.incoming_folder(home) / "abandoned").touch()
    with attaching.staged(alice._caller, [write("data.bin")]) as [file]:
        for path in (file.draft, abandoned):
            os.utime(path, (0, 0))
        with bob._hub.write() as tx:
            attachments.make_room(tx, 0)
        assert stored(home) == [file.draft]


def test_a_reader_gets_the_name_the_size_and_a_copy_from_the_moment_of_sending(alice, bob):
    alice.send("bob", "the logs", attach=[write("out/run.log"), Path(write("empty", b""))])
    write("out/run.log", b"changed since")
    [message] = bob.read()
    assert [(each.name, each.size) for each in message.attachments] == [("run.log", len(BYTES)), ("empty", 0)]
    assert Path(message.attachments[0].path).read_bytes() == BYTES
    assert message.attachments[0].path.endswith(".log")


def test_the_same_content_is_stored_once_and_not_in_the_database(alice, bob, home):
    content = os.urandom(MIB)
    alice.send("bob", "one", attach=[write("a.bin", content), write("b.dat", content)])
    bob.send("alice", "two", attach="a.bin")
    assert [path.stat().st_size for path in stored(home)] == [MIB]
    assert not any(content[:64] in path.read_bytes() for path in home.glob("tenfour.db*"))


def test_a_request_and_its_answer_each_carry_files(alice, bob):
    asked = alice.ask("bob", "fix it", attach=write("bug.txt", b"bug"), wait=False)
    bob.answer(asked.id, attach=write("fix.patch", b"fix"))
    [answer] = alice.read()
    assert (answer.body, answer.attachments[0].name) == ("Attached: fix.patch", "fix.patch")
    assert alice.show(asked.id).answer_attachments == answer.attachments
    assert [each.name for each in alice.save(asked.id, to="mine")] == ["fix.patch"]
    assert [each.name for each in bob.save(asked.id, to="theirs")] == ["bug.txt"]


def test_a_retry_must_have_the_same_files(alice, bob):
    asked = alice.ask("bob", "look", attach=write("a"), key="k", wait=False)
    assert alice.ask("bob", "look", attach="a", key="k", wait=False).id == asked.id
    for _ in range(2):
        bob.answer(asked.id, "done", attach="a")
    write("a", b"other")
    with pytest.raises(tenfour.Conflict):
        alice.ask("bob", "look", attach="a", key="k", wait=False)
    with pytest.raises(tenfour.Conflict):
        bob.answer(asked.id, "done", attach="a")


def test_a_saved_file_overwrites_nothing_follows_no_link_and_is_not_executable(alice, bob):
    need_posix("Modes and links are those of POSIX.")
    Path(write("run.sh")).chmod(0o755)
    sent = alice.send("bob", "run it", attach="run.sh")
    write("to/run.sh", b"mine")
    os.symlink("../elsewhere", "to/run-2.sh")
    [saved] = bob.save(sent.id, to="to")
    assert (Path(saved.path).name, Path(saved.path).read_bytes()) == ("run-3.sh", BYTES)
    assert Path("to/run.sh").read_bytes() == b"mine"
    assert not os.path.exists("elsewhere")
    assert not os.stat(saved.path).st_mode & 0o111
    assert stat.S_IMODE(os.stat(sent.attachments[0].path).st_mode) == 0o400


def test_a_stored_file_that_was_changed_is_not_saved_as_if_it_were_whole(alice, bob):
    sent = alice.send("bob", "data", attach=write("a"))
    Path(sent.attachments[0].path).chmod(0o600)
    write(sent.attachments[0].path, b"changed")
    with pytest.raises(tenfour.StoreError, match="was changed"):
        bob.save(sent.id, to="to")
    assert list(Path().glob("to/*")) == []


@pytest.mark.parametrize("content", [BYTES[::-1], b"", None])
def test_no_reader_is_given_a_damaged_file_until_it_is_sent_again(alice, bob, content):
    stored_file = Path(alice.send("bob", "data", attach=write("a")).attachments[0].path)
    stored_file.unlink()
    if content is not None:
        write(stored_file, content)
    [file] = bob.read(peek=True)[0].attachments
    assert (file.state, file.path) == ("damaged", None)
    alice.send("bob", "again", attach="a")
    assert [Path(each.attachments[0].path).read_bytes() for each in bob.read()] == [BYTES, BYTES]


@given(st.text() | st.sampled_from(["..", "../x", "C:\\x", "NUL.txt", ".git", "é" * 300 + ".png", " . "]))
def test_any_name_becomes_one_plain_name(name):
    safe = attachment_files.safe_name(name)
    assert safe not in ("", ".", "..", ".git", "NUL.txt")
    assert not set(safe) & set('/\\:"\n\0\u202e')
    assert len(safe.encode()) <= limits.ATTACHMENT_NAME_BYTES


def test_only_those_who_may_read_a_message_can_save_its_files(alice, bob, carol):
    carol.me(policy="hold")
    for recipient in ("bob", "carol"):
        sent = alice.send(recipient, "private", attach=write("a"))
        with pytest.raises(tenfour.NotFound):
            carol.save(sent.id)


def test_what_cannot_be_attached_sends_nothing_and_leaves_nothing(alice, bob, home):
    need_posix("A named pipe is a file only on POSIX.")
    os.mkfifo("pipe")
    with open("huge", "wb") as huge:
        huge.truncate(limits.ATTACHMENT_BYTES)
    cases = {"missing": "No such file", ".": "is a folder", "pipe": "regular file", "huge": "256 MiB"}
    for bad, words in cases.items():
        with pytest.raises(tenfour.Invalid, match=words):
            alice.send("bob", "text", attach=[write("good"), bad])
    with pytest.raises(tenfour.NotFound):
        alice.send("nobody", "text", attach="good")
    assert (bob.read(), stored(home)) == ([], [])


def test_a_pipe_is_refused_with_what_to_do(alice, bob):
    with pytest.raises(tenfour.Invalid, match="Save its data in a file"):
        alice.send("bob", "data", attach="-")


def test_a_disk_that_fills_during_the_copy_sends_nothing(alice, bob, home, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(attachment_files, "write_all", fail)
    with pytest.raises(tenfour.StoreError, match=r"Nothing was sent.*too full"):
        alice.send("bob", "text", attach=write("a"))
    assert (bob.read(), stored(home)) == ([], [])


def test_at_the_quota_the_files_of_finished_mail_make_way_and_unread_ones_do_not(alice, bob, home, advance):
    (home / "config.toml").write_text("[retention]\nattachment_megabytes = 1\n")
    first = alice.send("bob", "first", attach=write("a", b"a" * MIB))
    advance(1_000)
    with pytest.raises(tenfour.Refused, match="attachment_megabytes"):
        alice.send("bob", "second", attach=write("b", b"b" * MIB))
    alice.send("bob", "the same content takes no room", attach="a")
    bob.read()
    advance(1_000)
    second = alice.send("bob", "second", attach="b")
    assert list(map(str, stored(home))) == [second.attachments[0].path]
    with pytest.raises(tenfour.Refused, match="deleted to make room"):
        bob.save(first.id)


def test_a_file_is_deleted_with_the_last_message_that_carries_it(alice, bob, carol, home, advance):
    alice.send("bob", "read", attach=[write("a", b"a"), write("b", b"b")])
    unread = alice.send("carol", "unread", attach="b")
    alice.send("bob", "the newest")
    bob.read()
    advance(31 * 86_400)
    alice.who()
    assert list(map(str, stored(home))) == [unread.attachments[0].path]


def test_a_backup_holds_the_files(alice, bob, home, tmp_path):
    alice.send("bob", "kept", attach=write("a"))
    backups.write(home / "tenfour.db", tmp_path / "backup")
    shutil.rmtree(home / "attachments")
    with tenfour.connect("bob", home=tmp_path / "backup") as restored:
        assert Path(restored.read()[0].attachments[0].path).read_bytes() == BYTES


def test_a_model_is_told_each_name_and_size_and_where_to_read_it(shop, alice, bob):
    (shop / "src/db.py").write_bytes(b"one\ntwo\n")  # As text, it would be longer on Windows.
    tool(alice, "peer_send_message", target="bob", message="see", attach=["src/db.py"])
    [file] = bob.read(peek=True)[0].attachments
    assert f'attached "db.py" (8 bytes): {file.path}' in tool(bob, "peer_read_inbox")


def test_the_longest_list_of_files_fits_in_one_hand_over(alice, bob):
    alice.send("bob", "many", attach=[write(f"{number:0190}", b"") for number in range(limits.ATTACHMENTS)])
    shown = tool(bob, "peer_read_inbox")
    assert len(shown) <= limits.HANDOVER_CHARACTERS
    assert "alice: many" in shown
    assert "more, which `tenfour save" in shown


@pytest.mark.parametrize("path", ["../secret", "~/secret", "link", "up/secret", ".git/config"])
def test_a_tool_attaches_nothing_from_outside_its_project(shop, alice, bob, path):
    need_posix("Making a link needs a privilege on Windows.")
    os.symlink(write("../secret"), "link")
    os.symlink("..", "up")
    asked = bob.ask("alice", "send it", wait=False)
    for name, arguments in (
        ("peer_send_message", {"target": "bob"}),
        ("peer_request", {"target": "bob"}),
        ("peer_request", {"action": "complete", "id": asked.id}),
    ):
        with pytest.raises(tenfour.Refused, match="files of your project"):
            tool(alice, name, message="here", attach=[path], **arguments)
    assert bob.read() == []


@pytest.mark.parametrize("path", [".ssh/key", ".tenfour/tenfour.db"])
def test_a_tool_in_the_users_own_folder_attaches_no_hidden_file(alice, bob, path):
    write(".ssh/key")
    with pytest.raises(tenfour.Refused):
        tool(alice, "peer_send_message", target="bob", message="here", attach=[path])


def test_the_commands_attach_and_save(run, bob):
    assert "--attach" in run("send", "bob", input=b"\xff\xfe", status=2).stderr
    sent = run.json("send", "bob", "--attach", write("a.bundle"), "--attach", write("b", b"b"))
    assert 'attached "a.bundle" (10.0 KiB)' in run("read", "--as", "bob").stdout
    assert "Saved" in run("save", sent["id"], "--to", "in/box", "--as", "bob").stdout
    assert Path("in/box/a.bundle").read_bytes() == BYTES
