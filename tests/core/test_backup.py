import shutil
import stat

import apsw
import pytest

import tenfour
from tenfour.core.files import copies
from tenfour.crews.branches import kept_files
from tests.rig.needs import need_no_wine, need_posix

SENDER = """
import itertools, tenfour
with tenfour.connect("alice") as alice:
    for number in itertools.count():
        alice.send("bob", str(number))
        print(number)
"""

FLOW = "{name: hello, version: 1.0.0, steps: [{id: greet, uses: shell, with: {run: [git, version]}}]}"


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_backup_made_during_sends_has_all_that_was_acknowledged_and_no_gap(run, bob, user):
    sender = run.script(SENDER)
    for _ in range(50):
        acknowledged = int(sender.stdout.readline())
    run("backup", "copy")
    with tenfour.connect("bob", home=user / "copy") as restored:
        numbers = [int(message.body) for message in restored.read()]
    assert numbers == list(range(len(numbers)))
    assert numbers[-1] >= acknowledged
    assert sender.poll() is None


def test_a_restored_home_has_what_it_had_and_nothing_later(run, home, user):
    need_no_wine("access lists that are inherited, for `doctor` to pass")
    with tenfour.connect("bob"), tenfour.connect() as person:
        (home / "flows").mkdir()
        (home / "flows/hello.yaml").write_text(FLOW)
        (home / "config.toml").write_text("[retention]\ndays = 99\n")
        ran, token = person.run("hello"), person.token_create("bob")
        person.send("bob", "before")
        assert run.json("backup", "copy") == {"folder": str(user / "copy")}
        person.send("bob", "after")

    home.rename(user / "old")
    shutil.copytree(user / "copy", home)

    with tenfour.connect("bob") as bob:
        assert [message.body for message in bob.read()] == ["before"]
        assert bob.replay_inspect(ran.id).output == ran.output == bob.run("hello").output
        assert [each.id for each in bob.token_list()] == [token.id]
    assert {"key": "retention.days", "value": 99}.items() <= next(
        each for each in run.json("config") if each["key"] == "retention.days"
    ).items()
    run("doctor")


def test_whoever_was_alive_in_a_backup_is_gone_and_holds_no_files_or_mail(run, alice, bob, carol, user):
    for member in (bob, carol):
        member.join("#work")
    task = alice.ask("#work", "sweep up", wait=False)
    assert task.id in [message.id for message in bob.take()]
    bob.answer(task.id, state="accepted")
    bob.reserve("notes.txt")
    run("backup", "copy")

    with tenfour.connect("carol", home=user / "copy") as restored:
        present = {agent.name: agent.state for agent in restored.who() if agent.state != "offline"}
        assert present == {"carol": "idle", "owner": "active"}  # The user has just run a command.
        restored.reserve("notes.txt")
        restored.reassign(task.id)
        assert restored.answer(task.id, "swept").attempt == 2
    with tenfour.connect("bob", home=user / "copy") as restored:
        assert [message.repeat for message in restored.read() if message.id == task.id] == [True]


def test_a_backup_is_private_whatever_the_originals_were(run, alice, home, user):
    need_posix("file modes")
    (home / "config.toml").write_text("")
    (home / "config.toml").chmod(0o644)
    run("backup", "copy")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in user.glob("copy/*")}
    assert modes == {"tenfour.db": 0o600, "config.toml": 0o600}
    assert stat.S_IMODE((user / "copy").stat().st_mode) == 0o700


@pytest.mark.parametrize(
    ("folder", "status", "words"),
    [("taken", 2, "left alone"), (".tenfour/copy", 2, "lost with it"), ("no/such", 1, "No backup was made")],
)
def test_a_place_that_will_not_do_is_refused_and_nothing_is_left(run, alice, user, folder, status, words):
    (user / "taken").write_text("mine")
    assert words in run("backup", folder, status=status).stderr
    assert names_in(user) == [".tenfour", "taken"]
    assert (user / "taken").read_text() == "mine"


def test_a_damaged_store_is_not_passed_off_as_a_backup(run, home, user):
    with tenfour.connect("alice") as alice:
        alice.reserve("notes.txt", ttl="1h")
    db = apsw.Connection(str(home / "tenfour.db"))
    page = db.execute("SELECT rootpage FROM sqlite_schema WHERE name = 'anchors'").get
    size = db.pragma("page_size")
    db.close()
    with open(home / "tenfour.db", "r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    assert "is damaged" in run("backup", "copy", status=1).stderr
    assert names_in(user) == [".tenfour"]


def test_a_backup_is_for_the_user(run, person, user):
    assert "for the user" in run("backup", "copy", "--as", "bob", status=3, TENFOUR_WORKER="1").stderr
    assert not (user / "copy").exists()


def test_a_backup_holds_plans_kept_files_and_the_copies_of_agents_work(run, person, home, user):
    files = [
        copies.location(home, copies.save(home, b"work")),
        kept_files.run_folder(home, "run") / "task/notes.py",
        home / "plans/project/crew.yaml",
    ]
    for file in files[1:]:
        file.parent.mkdir(parents=True)
        file.write_text("work")
    run("backup", "copy")
    assert [(user / "copy" / file.relative_to(home)).read_text() for file in files] == ["work"] * 3


def test_a_flow_that_is_a_link_is_kept_and_a_dangling_one_is_passed_over(run, person, home, user):
    need_posix("symlinks for every user")
    (user / "hello.yaml").write_text(FLOW)
    (home / "flows").mkdir()
    (home / "flows/hello.yaml").symlink_to("../../hello.yaml")
    (home / "flows/gone.yaml").symlink_to("nowhere.yaml")
    run("backup", "copy")
    (user / "hello.yaml").unlink()
    assert {each.name: each.read_text() for each in (user / "copy/flows").iterdir()} == {"hello.yaml": FLOW}


def test_a_mistyped_home_is_not_backed_up_as_an_empty_one(run, user):
    assert "no store" in run("backup", "copy", status=2, TENFOUR_HOME=str(user / "typo")).stderr
    assert names_in(user) == []


def test_a_mistake_in_the_settings_keeps_nobody_from_stopping_and_backing_up(run, person, home, user):
    (home / "config.toml").write_text("[wake]\nlimt = 3")
    run("stop")
    run("backup", "copy")
    assert "config.toml" in names_in(user / "copy")
