"""What version 0.2.0 began to store can be used in every later one."""

from pathlib import Path

import pytest

import tenfour
from tenfour.api.needs import list_needs
from tenfour.core.home_wide import home_state, saved_environments
from tenfour.core.home_wide.saved_environments import EnvironmentOwner
from tests.rig import repositories
from tests.rig.repositories import git
from tests.rig.server import Server

from . import releases
from .releases import Release

FOLDERS = [folder for folder in releases.FOLDERS if "board" in releases.notes_of(folder)]
pytestmark = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


@pytest.fixture
def old(folder, home, monkeypatch):
    """Return the release's home with its checkouts. Connections made afterwards work in the project."""
    with Release(folder, home, repositories=True) as release:
        monkeypatch.chdir(home.parent / "cafe")
        release.person = release.connect()
        yield release


def test_a_note_has_its_versions_and_knows_who_read_it(old):
    history = sorted(old.person.note_history("payments"), key=lambda note: note.version)
    assert [(note.author, note.text) for note in history] == [
        ("José", "pay(amount)"),
        ("后端", "pay(amount, währung)"),
    ]
    assert [note.key for note in old.person.note_list()] == ["payments"]
    assert old.connect("José").note_set("payments", "pay(cents)").version == 3
    assert "changed the note payments" in old.connect("后端").read()[-1].body


def test_tasks_are_claimed_in_the_order_of_their_dependencies(old):
    ids, agent = old.notes["board"], old.connect("José")
    task = agent.task_claim()
    assert (task.id, task.files) == (ids["ready"], ["checkout.py"])
    assert [each.text for each in task.answers] == ["Call pay(amount)"]
    assert [each.ready for each in agent.task_list() if each.id == ids["waiting"]] == [False]
    agent.answer(task.id, "Built")
    assert agent.task_claim().id == ids["waiting"]


def test_a_claimed_task_holds_its_files_until_it_is_answered(old):
    with pytest.raises(tenfour.Conflict, match="后端"):
        old.connect("José").check("refunds.py")
    old.connect("后端").answer(old.notes["board"]["claimed"], "Done")
    assert old.connect("José").check("refunds.py") == []


def test_a_new_clone_belongs_to_the_old_project(old, user, monkeypatch):
    monkeypatch.chdir(repositories.clone(user / "cafe", user / "another"))
    assert old.connect().note_get("payments").version == 2


def test_one_name_still_means_an_agent_in_each_project(old, user, monkeypatch):
    for project in ("cafe", "blog"):
        monkeypatch.chdir(user / project)
        assert old.connect("writer").me().role == f"Writes for the {project}"


@pytest.mark.parametrize(("kind", "machine"), [("message", "here"), ("answer", "here"), ("from afar", "far")])
def test_an_attachment_is_saved_whole(old, user, kind, machine):
    old.connect("kim").save(old.notes["attachments"][kind], to=user / "saved", timeout=0)
    assert (user / "saved" / releases.ATTACHED_NAME).read_bytes() == releases.attached(machine)


def test_an_overwritten_file_is_recovered(old):
    assert Path("menu.txt").read_text() == "Nothing\n"
    [change] = old.person.recover(id=old.notes["overwrite"])
    assert (change.owner, change.by, Path("menu.txt").read_text()) == ("baker", "waiter", "Bread\nCake\n")


def test_search_finds_mail_that_the_release_indexed(folder, home):
    with Release(folder, home, days=0) as old:  # Any later, pruning would index what was missing.
        with old.person._hub.read() as tx:
            assert home_state.indexed_seq(tx)
        for text in ("GRÜßE", "üß", "two lines"):
            assert [message.id for message in old.person.history(search=text, all=True)] == [
                old.mail["queued"]
            ]


@pytest.mark.slow
def test_a_landing_that_was_killed_is_finished_and_the_check_is_still_trusted(old, user, monkeypatch):
    monkeypatch.chdir(user / "work")
    repositories.commit(user / "work", {"more.txt": "More\n"})
    landing = old.connect("José").land()
    assert (landing.state, landing.checked) == ("landed", True)
    assert (user / "cafe/hours.txt").read_text() == "9 to 5\n"
    assert git(user / "cafe", "status", "--porcelain") == "M menu.txt"


def test_a_proposed_plan_waits_and_can_be_read(old):
    assert [need.text for need in list_needs(old.person._hub) if need.kind == "plan"] == ["menu@1.0.0"]
    with pytest.raises(tenfour.Refused, match=r"test -s notes\.md") as asked:
        old.person.crew_work()
    assert asked.value.details["approve"]


def test_files_that_a_task_left_are_kept(old):
    [file] = (old.home / "kept" / old.notes["kept files"]).glob("*/lib/sauce.txt")
    assert file.read_text() == "Secret\n"
    assert old.person.crew_status(old.notes["kept files"]).tasks[0].kept_files


@pytest.mark.slow
def test_a_request_with_code_is_answered_with_a_branch(old, user):
    id = old.notes["code"]["here"]
    [worktree] = (old.home / "worktrees/requests").glob(f"{id}-????")
    repositories.write(worktree, {"README.md": "A good cafe\n"})
    old.connect("后端").answer(id, "Reviewed")
    assert git(user / "cafe", "show", f"{old.connect('José').show(id).branch}:README.md") == "A good cafe"


@pytest.mark.slow
def test_unfinished_work_on_code_from_afar_goes_with_its_answer(old):
    id = old.notes["code"]["from afar"]
    [worktree] = (old.home / "worktrees/requests").glob(f"{id}-????")
    assert "+<h1>Hello</h1>" in git(worktree, "diff")
    old.connect("lee").answer(id, "Fixed")
    with old.person._hub.read() as tx:
        assert tx.column("SELECT name FROM attachments WHERE part = 'response'") == ["tenfour-code.bundle"]


def test_the_users_own_and_added_flows_run(old):
    assert old.person.run("greeting", input={"name": "Zoë"}).output == "Hello, Zoë"
    assert old.person.run("cheer").output["stdout"] == "Cheers\n"


def test_a_schedule_has_the_environment_that_it_was_added_in(old):
    with old.person._hub.read() as tx:
        owner = EnvironmentOwner("schedule", tx.value("SELECT id FROM schedules WHERE name = 'leap-day'"))
        assert saved_environments.load(tx, old.home, owner).variables["REGION"] == "north"


def test_a_task_that_a_restore_froze_waits_for_the_user(old):
    id, ivan = old.notes["frozen task"], old.connect("ivan")
    with pytest.raises(tenfour.TenfourError, match="restore"):
        ivan.answer(id, state="accepted")
    old.person.reassign(id)
    assert ivan.answer(id, "Done").state == "completed"


def test_what_the_user_typed_is_still_told_from_other_mail(old):
    typed = {message.body: message.from_user for message in old.connect("mia").read()}
    assert (typed["Typed by the user"], typed["Sent by a command"]) == (True, False)


def test_a_tokens_mail_to_a_resident_is_still_held(old):
    assert "The build failed" in [message.body for message in old.person.held()]


def test_a_run_that_was_handed_here_resumes(old, user):
    (user / "ready").write_text("second")
    assert old.person.run(resume=old.notes["handed off"]).output == "first\nsecond"


@pytest.mark.slow
def test_a_token_reaches_the_channel_that_it_names_and_no_other(folder, home, run):
    releases.copy_for_commands(folder, home)
    with tenfour.Client(Server(run).url, releases.notes_of(folder)["channel token"]) as client:
        assert "mia" in client.join("alerts").members
        with pytest.raises(tenfour.TenfourError, match="token"):
            client.join("team")
