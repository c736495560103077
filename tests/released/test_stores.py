"""What was stored with a release opens, whole, in every later one."""

import json
from contextlib import closing as closed

import apsw
import pytest

import tenfour
from tenfour.links.p2p import tickets
from tenfour.links.sync import entries
from tenfour.links.sync.entries import Dropped
from tenfour.store import migrate
from tests.links.simulated_network import Clock, Machine, SimulatedNetwork
from tests.rig.server import Server

from . import releases
from .releases import Release

pytestmark = pytest.mark.parametrize("folder", releases.FOLDERS, ids=lambda folder: folder.name)


@pytest.fixture
def old(folder, home, monkeypatch):
    monkeypatch.chdir("/")
    with Release(folder, home) as release:
        yield release


def as_far_as(known, now):
    """`now`, without the fields that later versions added."""
    if isinstance(known, dict) and isinstance(now, dict):
        return {key: as_far_as(known[key], each) for key, each in now.items() if key in known}
    if isinstance(known, list) and isinstance(now, list) and len(known) == len(now):
        return list(map(as_far_as, known, now))
    return now


def schema_of(home):
    with closed(apsw.Connection(str(home / "tenfour.db"))) as db:
        return sorted(db.execute("SELECT name, sql FROM sqlite_schema"))


def test_a_released_migration_is_never_edited(folder):
    released = list(releases.notes_of(folder)["migrations"].items())
    assert list(releases.migrations().items())[: len(released)] == released, "Undo that, and add a migration."


def test_an_old_store_becomes_the_same_as_a_new_one(old, user):
    tenfour.connect(home=user / "new").close()
    assert schema_of(old.home) == schema_of(user / "new")


def test_everything_reads_as_it_did(old):
    for method, params, known in map(json.loads, (old.folder / "answers.jsonl").read_text().splitlines()):
        assert known, f"The fixture has nothing for {method}."
        if method == "crew_status":  # With no run, it would mean the current project's.
            params = {"run": known["id"]}
        assert as_far_as(known, old.ask(method, params)) == known, (method, params)


def test_mail_is_in_each_state_and_can_be_read_and_released(old):
    for state in (
        "queued",
        "forwarded",
        "held",
        "delivered",
        "refused",
        "unreachable",
        "expired",
        "withdrawn",
    ):
        assert [receipt.state for receipt in old.person.show(old.mail[state]).receipts] == [state]
    assert [(message.body, message.repeat) for message in old.connect("bob").read()] == [
        ("taken and never confirmed", True),
        ("Grüße ✓\nin two lines", False),
        ("a post", False),
    ]
    old.person.held(accept=old.mail["held"])
    assert [message.body for message in old.connect("carol").read()] == ["held for the person"]
    again = old.connect("alice").send("bob", "tenant_id replaced account_id", key="news")
    assert again.id == old.mail["delivered"]


def test_requests_are_in_each_state_and_the_open_ones_can_be_answered(old):
    assert {old.person.show(id).state: id for id in old.requests.values()} == old.requests
    frank = old.connect("frank")
    with pytest.raises(tenfour.Invalid, match="integer"):
        frank.answer(old.requests["queued"], '"many"')
    for state in ("queued", "accepted", "in_progress"):
        frank.answer(old.requests[state], "12")
    assert [message.body for message in old.connect("alice").read("frank")][-3:] == ["12"] * 3


def test_a_reservation_still_keeps_others_out(old):
    with pytest.raises(tenfour.Conflict, match=r"bob reserved .*Migrating"):
        old.connect("alice").check("/srv/shop/src/db/users.sql")


def test_runs_verify_and_fork(old):
    for name in ("completed", "forked", "python"):
        old.person.replay_verify(old.runs[name])
    fork = old.person.replay_fork(
        old.runs["completed"], at_step="last", patch={"names": ["Ada"]}, keep=["greet"]
    )
    assert fork.output == {"greetings": ["Hello, Ada", "Hello, Zoë"], "summary": "Two greetings (1)"}
    assert [step.id for step in fork.steps if not step.reused] == ["last"]


def test_unfinished_runs_resume_and_repeat_nothing(old, user):
    (user / "ready").write_text("second")
    assert old.person.run(resume=old.runs["failed"]).output == "first\nsecond"
    assert not (user / "log").exists()
    assert old.person.run(resume=old.runs["waiting"], skip=["publish"]).output["stdout"] == "went on\n"
    [goal] = (erin := old.connect("erin")).read()
    erin.answer(goal.id, "signed")
    assert old.person.run(resume=old.runs["interrupted"]).output == "signed"


def test_an_exported_run_opens_in_a_new_home(folder, person):
    file = str(folder / "run.json")
    steps = {step.id: step for step in person.replay_inspect(file, verbose=True).steps}
    assert (steps["shout"].state, steps["long"].output["stdout"]) == ("skipped", "ten-four\n" * 1000)
    assert "Sum up" in json.dumps(steps["draft"].attempts[0].details)
    output = person.replay_verify(file).output
    with pytest.raises(tenfour.Refused) as asked:
        person.replay_fork(file, at_step="last")
    assert person.replay_fork(file, at_step="last", approve=asked.value.details["approve"]).output == output


def test_a_flow_has_the_digests_by_which_it_was_allowed_and_is_handed_off(folder):
    assert releases.digests(folder) == releases.notes_of(folder)["digests"]


def test_a_new_machine_joins_by_the_old_ticket_and_gets_the_old_posts(old, tmp_path, closing):
    ticket = tickets.parse(old.notes["ticket"])
    migrate.create(empty := tmp_path / "empty.db")
    mesh = closing.enter_context(closed(SimulatedNetwork(tmp_path, Clock(), empty)))
    mesh.machines.append(first := Machine(mesh, old.home))
    newcomer = (second := mesh.machine()).join("heidi", ticket.channel, ticket.secret)
    mesh.connect(first, second).drain()
    assert first.key == ticket.address.key
    assert [message.body for message in newcomer.read()] == ["a post from afar"]


def test_a_token_a_resident_and_a_conversation_are_known_to_other_processes(folder, home, run, plugin):
    releases.copy_for_commands(folder, home)
    with tenfour.Client(Server(run).url, releases.notes_of(folder)["token"]) as client:
        assert client.me().name == "ci"
    assert [(each["name"], each["host"]) for each in run.json("agent", "list")] == [("sage", "critic")]
    assert plugin().open(conversation="first").name == "backend"


def test_unread_mail_and_open_work_outlast_any_retention(folder, home):
    with Release(folder, home, days=3_000) as old:
        assert old.mail["queued"] in [message.id for message in old.connect("bob").read()]
        assert old.connect("frank").answer(old.requests["queued"], "12").state == "completed"
        assert old.person.replay_inspect(old.runs["interrupted"]).state == "interrupted"


def test_what_a_newer_version_wrote_is_refused_as_newer(folder, person, user):
    (user / "run.json").write_text((folder / "run.json").read_text().replace("run/", "run/99", 1))
    with pytest.raises(tenfour.Invalid, match="newer Tenfour"):
        person.replay_inspect("run.json")
    with pytest.raises(Dropped, match="newer_version"):
        entries.parse(bytes([entries.VERSION + 1]) + bytes(999))
