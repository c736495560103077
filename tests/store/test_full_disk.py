"""Reading, stopping and backing up, on a real disk with no byte free."""

import json
import subprocess
import sys

import pytest

import tenfour
from tests.rig import background
from tests.rig.sealed import sealed_environment
from tests.rig.waiting import eventually

# It writes until the log has no spare room either, and keeps the store open.
HOLDER = """
import tenfour
with tenfour.connect("holder") as holder:
    print("open", flush=True)
    input()
    try:
        while True:
            holder.send("holder", "filler")
    except tenfour.StoreError:
        print("full", flush=True)
    input()
"""
# Each reads in its own way. Most others only open the store.
READERS = [
    "status",
    "history",
    "feed",
    "held",
    "me",
    "channels",
    "reservations",
    "token list",
    "pairing list",
    "flow allow",
]


class Disk:
    def __init__(self, run, home, prefix, closing):
        self._run, self._home, self._prefix, self._closing = run, home, prefix, closing

    def json(self, *words, **options):
        return self._run.json(*words, via=self._prefix, **options)

    def python(self, source):
        command = [*self._prefix, sys.executable, "-c", source]
        environment = sealed_environment(self._run.user)
        process = subprocess.Popen(command, env=environment, stdin=-1, stdout=-1, text=True)
        self._closing.enter_context(process)
        self._closing.callback(process.kill)
        return process

    def fill(self, *, held_open=False):
        if held_open:
            holder = self.python(HOLDER)
            assert holder.stdout.readline() == "open\n"
        filling = [*self._prefix, "sh", "-c", f'cat /dev/zero > "{self._home}/ballast"']
        assert b"No space left" in subprocess.run(filling, capture_output=True).stderr
        if held_open:
            print(file=holder.stdin, flush=True)
            assert holder.stdout.readline() == "full\n"

    def free(self):
        subprocess.run([*self._prefix, "rm", self._home / "ballast"], check=True)


@pytest.fixture
def disk(run, home, small_disk, closing):
    subprocess.run([*small_disk, "mount", "-o", "remount,size=8m", home], check=True)
    made = Disk(run, home, small_disk, closing)
    made.json("--as", "alice", "send", "alice", "kept")
    return made


with_and_without_a_holder = pytest.mark.parametrize("held_open", [False, True])


def bodies(messages):
    return [message["body"] for message in messages]


@with_and_without_a_holder
def test_reading_commands_work(disk, held_open):
    disk.fill(held_open=held_open)
    assert "alice" in [agent["name"] for agent in disk.json("who")]
    assert bodies(disk.json("--as", "alice", "read", "--peek")) == ["kept"]
    for command in READERS:
        disk.json(*command.split())


@with_and_without_a_holder
def test_a_change_is_refused_and_nothing_is_lost(disk, held_open):
    disk.fill(held_open=held_open)
    for words in (["--as", "alice", "read"], ["send", "alice", "more"], ["--as", "newcomer", "who"]):
        assert "is full" in disk.json(*words, status=1)["error"]["message"]
    disk.free()
    assert bodies(disk.json("--as", "alice", "read")) == ["kept"]


@with_and_without_a_holder
def test_a_backup_to_another_disk_works(disk, user, held_open):
    disk.fill(held_open=held_open)
    disk.json("backup", str(user / "copy"))
    with tenfour.connect("alice", home=user / "copy") as restored:
        assert [message.body for message in restored.read()] == ["kept"]


def test_mail_that_is_overdue_is_not_shown_although_it_cannot_be_expired(disk):
    disk.json("send", "alice", "brief", "--ttl", "0.001")
    disk.fill()
    assert bodies(disk.json("--as", "alice", "read", "--peek")) == ["kept"]


def test_stop_works_with_nothing_running(disk):
    disk.fill()
    assert disk.json("stop") == {"stopped": False}


def test_stop_ends_the_background_process_until_there_is_new_work(disk, user):
    disk.json("schedule", "add", "yearly", "0 0 29 2 *", "send", "alice", "Leap")
    assert background.running_under(user)
    disk.fill(held_open=True)
    assert disk.json("stop") == {"stopped": True}
    eventually(lambda: not background.running_under(user))
    disk.free()
    assert disk.json("stop") == {"stopped": False}
    disk.json("schedule", "add", "other", "0 0 29 2 *", "send", "alice", "Leap")
    assert disk.json("stop") == {"stopped": True}


def test_a_connection_that_was_opened_on_a_full_disk_writes_once_there_is_room(disk):
    disk.fill()
    script = disk.python(
        "import json, tenfour\n"
        "with tenfour.connect('alice') as alice:\n"
        "    print(len(alice.read(peek=True)), flush=True)\n"
        "    input()\n"
        "    alice.send('alice', 'later')\n"
        "    print(json.dumps([message.body for message in alice.read()]))"
    )
    assert script.stdout.readline() == "1\n"
    assert disk.json("who")  # The open connection keeps nobody out.
    disk.free()
    assert json.loads(script.communicate("\n")[0]) == ["kept", "later"]
