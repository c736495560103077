"""A home that is put back from a backup, the way the manual says."""

import shlex
import shutil
from contextlib import ExitStack, suppress

import psutil
import pytest

import tenfour
from tenfour.api.operations import schedule_operations
from tenfour.config import log_file
from tenfour.core.agents import chats
from tenfour.core.home_wide import daemon_state
from tenfour.core.projects import trust
from tenfour.errors import Unauthorized
from tenfour.schedules import firings
from tests.rig.needs import need_no_wine
from tests.rig.server import Server

FLOW = "{name: hello, version: 1.0.0, steps: [{id: greet, uses: shell, with: {run: [git, version]}}]}"
DAY = 86_400


@pytest.fixture
def restore(run, home, user):
    def restore():
        run("stop")
        home.rename(user / "old")
        shutil.copytree(user / "copy", home)

    return restore


def notices(person):
    return [message.body for message in person.read() if "was restored" in message.body]


def test_no_token_works_until_the_user_resumes_it(run, restore):
    with tenfour.connect() as person:
        kept, revoked = person.token_create("ci"), person.token_create("leaked")
        run("backup", "copy")
        person.token_revoke(revoked.id)
    restore()
    url = Server(run).url
    for token in (kept, revoked):
        with pytest.raises(Unauthorized, match="restored"), tenfour.Client(url, token.token) as client:
            client.me()
    assert not run.json("token", "resume", kept.id)["suspended"]
    with tenfour.Client(url, kept.token) as client:
        assert client.me().name == "ci"
    with pytest.raises(Unauthorized), tenfour.Client(url, revoked.token) as client:
        client.me()


def test_the_user_is_told_once_and_doctor_says_what_still_waits(run, restore, connect):
    need_no_wine("access lists that are inherited, for `doctor` to pass")
    token_id = run.json("token", "create", "ci")["id"]
    run("backup", "copy")
    restore()
    advice = f"tenfour token resume {token_id}"
    assert advice in run("who").stderr
    assert run("who").stderr == ""
    [notice] = notices(person := connect())
    assert advice in notice
    assert advice in run("doctor").stdout
    person.token_revoke(token_id)
    assert "restore" not in [check["name"] for check in run.json("doctor")["checks"]]


@pytest.mark.parametrize("way", ["the backup is moved", "the whole home is copied"])
def test_other_ways_to_restore_are_noticed(run, home, user, connect, way):
    with tenfour.connect() as person:
        person.token_create("ci")
    if way == "the backup is moved":
        run("backup", "copy")
    else:
        shutil.copytree(home, user / "copy")
    home.rename(user / "old")
    (user / "copy").rename(home)
    assert [token.suspended for token in connect().token_list()] == [True]


def test_a_home_that_is_only_backed_up_or_renamed_is_not_taken_for_restored(run, home, user):
    run("token", "create", "ci")
    run("backup", "copy")
    home.rename(user / "renamed")
    with tenfour.connect(home=user / "renamed") as person:
        assert ([token.suspended for token in person.token_list()], notices(person)) == ([False], [])


def test_flows_and_chats_must_be_allowed_again(run, restore, user, connect):
    (user / "hello.yaml").write_text(FLOW)
    with tenfour.connect() as person:
        with person._hub.write() as tx:
            chats.record(tx, "irc:#ops", "Ops", None)
        person.chat_add("ops", "irc:#ops")
        person.flow_allow("hello.yaml")
    run("backup", "copy")
    restore()
    person = connect()
    assert (person.flow_allow(), [chat.name for chat in person.chat_list()]) == ([], [None])
    [notice] = notices(person)
    assert f"tenfour flow allow {shlex.quote(str(user / 'hello.yaml'))}" in notice
    assert "tenfour chat add ops 'irc:#ops'" in notice


def test_projects_must_be_trusted_again(run, restore, shop, connect):
    (shop / ".tenfour").mkdir()
    (shop / ".tenfour/config.toml").write_text('[project]\ncheck = "true"')
    run("trust")
    run("backup", "copy", cwd=shop.parent)
    restore()
    person = connect()
    assert "tenfour trust" in notices(person)[0]
    with pytest.raises(tenfour.Refused):
        trust.project_settings(person._hub.store, shop)


@pytest.fixture
def tasks(run, restore):
    """Two tasks of a restored home: one that nobody had, and one that bob had. He did both since."""
    with ExitStack() as stack:
        alice, bob, carol = (stack.enter_context(tenfour.connect(name)) for name in ("alice", "bob", "carol"))
        bob.join("work"), carol.join("work")
        free, owned = (alice.ask("#work", text, wait=False).id for text in ("deploy", "migrate"))
        bob.answer(owned, state="accepted")
        run("backup", "copy")
        bob.answer(free, "done"), bob.answer(owned, "done")
    restore()
    return free, owned


def test_an_open_task_is_not_granted_again_but_its_owner_can_answer(tasks, connect):
    free, owned = tasks
    for task in tasks:
        with pytest.raises(tenfour.Conflict):
            connect("carol").answer(task, state="accepted")
    assert f"tenfour reassign {free}" in " ".join(connect("alice").show(free).notes)
    assert connect("bob").answer(owned, "done").state == "completed"
    assert f"{free}, {owned}" in notices(connect())[0]


def test_a_task_is_granted_once_the_user_reassigns_it(tasks, connect):
    for task in tasks:
        connect().reassign(task)
        assert connect("carol").answer(task, "done").owner == "carol"


def test_a_resident_passes_over_such_a_task_until_it_is_reassigned(run, restore, workers, connect):
    need_no_wine("sh")
    run("agent", "add", "sage", "--host", "script")
    with tenfour.connect("sage") as sage, tenfour.connect() as person:
        sage.join("work")
        person.pause()
        task = person.ask("#work", "deploy", wait=False)
    run("backup", "copy")
    restore()
    workers.says("sage", "here", "deployed", "")
    (person := connect()).resume()
    assert person.ask("sage", "Are you there?", timeout=60).answer == "here"
    assert person.show(task.id).state == "queued"
    person.reassign(task.id)
    assert person.read("sage", timeout=60)[0].body == "deployed"


def test_unread_mail_comes_as_a_repeat(run, restore, connect):
    run("--as", "bob", "send", "bob", "perhaps handled")
    run("backup", "copy")
    restore()
    assert [message.repeat for message in connect("bob").read()] == [True]


def test_a_schedule_does_not_fire_again_for_a_time_before_the_restore(
    run, restore, connect, advance, monkeypatch
):
    monkeypatch.setattr(schedule_operations, "ensure_running", lambda caller: None)
    monkeypatch.setattr(daemon_state, "start", lambda home: None)
    with tenfour.connect("bob"), tenfour.connect() as person:
        person.schedule_add("daily", "0 9 * * *", "send", "bob", "Pay", zone="UTC")
        with person._hub.write() as tx:
            daemon_state.request_stop(tx)
            tx.run("UPDATE background SET called = NULL")
    run("backup", "copy")
    restore()
    advance(DAY)
    bob = connect("bob")
    for expected in ([], ["Pay"]):
        with bob._hub.write() as tx:
            firings.advance(tx, bob._hub.settings)
        assert [message.body for message in bob.read()] == expected
        advance(DAY)


def test_a_backup_holds_no_saved_environment_and_no_log(run, home, user):
    run("--as", "bob", "me")
    run("schedule", "add", "leap", "0 0 29 2 *", "send", "bob", "Hello", DATABASE_URL="postgres://private")
    (user / "hello.yaml").write_text(FLOW)
    run("schedule", "add", "flow", "0 0 29 2 *", "run", "hello.yaml", DATABASE_URL="postgres://private")
    assert list(home.glob("environments/*"))
    (home / log_file.NAME).write_text("a line of the log")
    run("backup", "copy")
    assert [path.name for path in (user / "copy").iterdir()] == ["tenfour.db"]
    assert b"postgres://private" not in (user / "copy/tenfour.db").read_bytes()


def test_stop_returns_only_when_the_daemon_has_closed_the_store(run, workers, person, home):
    """If it closed later, it could delete the log of a backup that had taken the home's place."""
    need_no_wine("sh")
    run("agent", "add", "sage", "--host", "script")
    with person._hub.read() as tx:
        daemon = psutil.Process(daemon_state.pid(tx))
    person.stop()
    with suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # It has ended altogether.
        assert [each.path for each in daemon.open_files() if "tenfour.db" in each.path] == []
