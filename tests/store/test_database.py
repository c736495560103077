import errno
import json
import os
import stat
import subprocess

import apsw
import pytest

import tenfour
from tenfour.store import database, migrate
from tests.rig.needs import need_posix
from tests.rig.waiting import eventually


def contents(home):
    return {path.name: path.read_bytes() for path in home.glob("tenfour.db*") if "shm" not in path.name}


def test_the_home_and_all_in_it_are_private(alice, home):
    need_posix("Unix modes")
    alice.send("alice", "hello")
    alice.read(wait=True)
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in [home, *home.rglob("*")]}
    assert modes == {(True, 0o700), (False, 0o600)}


def test_sqlite_is_past_the_wal_reset_bug():
    assert apsw.SQLITE_VERSION_NUMBER > 3_051_002


def test_a_send_is_synced_after_its_commit_and_before_it_returns(alice, bob, home, monkeypatch):
    synced = []

    def sync(file):
        synced.append((file.name, [message.body for message in bob.read(peek=True)]))

    monkeypatch.setattr(database, "sync", sync)
    alice.send("bob", "hello")
    assert synced == [(str(home / "tenfour.db-wal"), ["hello"])]


def test_a_send_whose_sync_fails_is_not_acknowledged(alice, monkeypatch):
    def sync(_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(database, "sync", sync)
    with pytest.raises(tenfour.StoreError, match="did not confirm"):
        alice.send("alice", "hello")


def test_many_first_commands_at_once_make_one_store(run):
    racers = [run.start("--as", f"agent{n}", "me") for n in range(8)]
    assert [racer.wait() for racer in racers] == [0] * 8
    assert len(run.json("--as", "agent0", "who")) == 8


def test_a_migration_keeps_the_mail_and_a_failed_one_changes_nothing(run, tmp_path, monkeypatch, connect):
    run("--as", "alice", "send", "alice", "kept")
    later = tmp_path / "later.sql"
    monkeypatch.setattr(migrate, "MIGRATIONS", [*migrate.MIGRATIONS, later])
    later.write_text("DELETE FROM messages; CREATE TABLE agents (clash);")
    with pytest.raises(tenfour.StoreError, match="could not be upgraded"):
        connect("alice")
    later.write_text("DELETE FROM agents;")
    with pytest.raises(tenfour.StoreError, match="would refer to nothing"):
        connect("alice")
    assert len(run.json("--as", "alice", "read", "--peek")) == 1

    later.write_text("CREATE TABLE added (x);")
    assert [message.body for message in connect("alice").read()] == ["kept"]
    assert "newer Tenfour" in run("who", status=1).stderr


def test_a_newer_database_is_refused_and_left_untouched(run, home):
    run("--as", "alice", "send", "alice", "kept")
    db = apsw.Connection(str(home / "tenfour.db"))
    db.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
    db.pragma("user_version", 999)
    db.close()
    before = contents(home)
    assert "Upgrade Tenfour" in run.json("who", status=1)["error"]["message"]
    assert contents(home) == before


def test_a_running_program_stops_writing_once_a_newer_one_has_migrated(alice, home):
    apsw.Connection(str(home / "tenfour.db")).pragma("user_version", 999)
    with pytest.raises(tenfour.StoreError, match="newer Tenfour"):
        alice.send("alice", "hello")


@pytest.mark.parametrize(
    "damage",
    [
        lambda _: b"",
        lambda _: b"not a database" * 99,
        lambda old: old[:5000],
        lambda old: old[:100] + b"\xff" * 90_000,
    ],
    ids=["emptied", "replaced", "truncated", "overwritten"],
)
def test_a_damaged_database_is_named_and_never_replaced(run, home, damage):
    run("me")
    file = home / "tenfour.db"
    file.write_bytes(damaged := damage(file.read_bytes()))
    assert "is damaged" in run("who", status=1).stderr
    assert "is damaged" in run("doctor", status=1).stdout
    assert file.read_bytes() == damaged


def test_a_log_without_its_database_is_not_started_over(run, home):
    run("me")
    (home / "tenfour.db").rename(home / "tenfour.db-wal")
    assert "is missing" in run("who", status=1).stderr


def test_a_home_that_is_a_file_is_explained(run, home):
    home.write_text("")
    assert "TENFOUR_HOME" in run("who", status=1).stderr


def test_a_home_of_another_user_is_refused(run, home):
    need_posix("chown")
    if os.geteuid() != 0:
        home = "/"
    else:
        home.mkdir()
        try:
            os.chown(home, 12345, 12345)
        except OSError:
            pytest.skip("needs root, to give a folder to another user")
    assert "belongs to another user" in run("who", status=1, TENFOUR_HOME=str(home)).stderr


def test_a_full_disk_refuses_new_mail_and_keeps_the_old(run, home, small_disk):
    run("--as", "alice", "send", "alice", "kept", via=small_disk)
    full = run("--as", "alice", "send", "alice", input=b"x" * 1_000_000, status=1, via=small_disk)
    assert "is full" in full.stderr

    subprocess.run([*small_disk, "sh", "-c", f'cat /dev/zero > "{home}/ballast"'], capture_output=True)
    assert "free" in run("--as", "alice", "send", "alice", "more", status=1, via=small_disk).stderr.lower()
    subprocess.run([*small_disk, "rm", home / "ballast"], check=True)
    assert [message["body"] for message in run.json("--as", "alice", "read", via=small_disk)] == ["kept"]


def test_a_read_only_home_is_explained_and_keeps_its_mail(run, home, small_disk):
    run("--as", "alice", "send", "alice", "kept", via=small_disk)
    subprocess.run([*small_disk, "mount", "-o", "remount,bind,ro", home], check=True)
    assert "Read-only" in run("--as", "alice", "read", status=1, via=small_disk).stderr
    subprocess.run([*small_disk, "mount", "-o", "remount,bind,rw", home], check=True)
    assert len(run.json("--as", "alice", "read", via=small_disk)) == 1


def test_a_stalled_writer_makes_others_fail_with_advice_and_recover(run, connect, monkeypatch):
    monkeypatch.setattr(database, "LOCK_TIMEOUT", 0.1)
    alice = connect("alice")
    holder = run.script("import tenfour\nwith tenfour.connect('holder')._hub.write():\n    input('in\\n')")
    holder.stdout.readline()
    with pytest.raises(tenfour.StoreError, match="suspended"):
        alice.send("alice", "refused")
    holder.communicate("\n")
    assert holder.wait() == 0
    run("--as", "bob", "send", "alice", "one")
    alice.send("alice", "two")
    assert [message.body for message in alice.read()] == ["one", "two"]


def test_a_closed_connection_says_so(alice):
    alice.close()
    with pytest.raises(tenfour.StoreError, match="closed"):
        alice.who()


def test_a_home_may_have_any_letters_in_its_path(run, user):
    home = str(user / "дом 家")
    waiting = run.start("--as", "bob", "read", "--wait", "--json", TENFOUR_HOME=home)
    eventually(
        lambda: (
            "idle"
            in [agent["state"] for agent in run.json("who", TENFOUR_HOME=home) if agent["name"] == "bob"]
        )
    )
    run("send", "bob", "привет", TENFOUR_HOME=home)
    assert json.load(waiting.stdout)[0]["body"] == "привет"


def test_a_query_that_is_cut_short_does_not_hide_later_mail(alice, bob):
    """Ctrl-C can do this, and an interactive Python keeps the traceback, and with it the transaction."""
    with pytest.raises(UnicodeDecodeError), alice._hub.read() as tx:
        tx.all("SELECT CAST(x'ff' AS TEXT) FROM agents")
    bob.send("alice", "hello")
    assert [each.body for each in alice.read()] == ["hello"]
