"""In a large checkout, a hook waits for a search of it only when it has to."""

import threading

import pytest

import tenfour
from tenfour.guards import authors, guard, observer, watched_files
from tenfour.guards.effects import FileWrite
from tests.rig.waiting import eventually

WORK = "the owner's work\n"


@pytest.fixture
def searches(shop, monkeypatch):
    """The thread of each search that has ended."""
    threads, search = [], authors.record_script_edits

    def noted(hub, root):
        search(hub, root)
        threads.append(threading.current_thread())

    monkeypatch.setattr(watched_files, "LARGE_CHECKOUT", 1)
    monkeypatch.setattr(observer, "SEARCH_DELAY_SECONDS", 3_600)
    monkeypatch.setattr(authors, "record_script_edits", noted)
    return threads


@pytest.fixture
def agents(searches, closing):
    return [closing.enter_context(tenfour.connect(name)) for name in ("owner", "other")]


@pytest.fixture
def callers(agents):
    return [agent._caller.with_session() for agent in agents]


def begin(caller, *effects):
    assert not guard.before(
        caller, "call", list(effects), is_shell=True, folder=caller.folder, command="./run"
    )


def test_an_edit_of_a_free_file_compares_none_of_a_peers_files(agents, callers, shop, home):
    agents[0].reserve("src")
    assert not guard.before(callers[1], "call", [FileWrite(f"{shop}/README.md")], is_shell=False)
    guard.after(callers[1], "call")
    assert not list(home.glob("copies/*"))
    begin(callers[1])
    assert list(home.glob("copies/*"))


def test_no_hook_searches_for_a_peers_running_command(callers, searches):
    owner, other = callers
    begin(owner)
    begin(other)
    guard.after(other, "call")
    eventually(lambda: searches)
    assert threading.current_thread() not in searches


def test_work_that_ends_while_a_peers_command_runs_is_still_copied(agents, callers, searches, shop):
    owner, other = callers
    begin(other)
    begin(owner, FileWrite(f"{shop}/src/db.py"))
    (shop / "src/db.py").write_text(WORK)
    guard.after(owner, "call")
    eventually(lambda: searches)
    searches[0].join()
    (shop / "src/db.py").write_text("clobbered\n")
    guard.after(other, "call")
    agents[1].recover()
    assert (shop / "src/db.py").read_text() == WORK


def test_a_finished_commands_work_is_copied_before_a_peers_command_begins(agents, callers, shop):
    owner, other = callers
    begin(owner)
    (shop / "src/db.py").write_text(WORK)
    guard.after(owner, "call")
    begin(other)
    (shop / "src/db.py").write_text("clobbered\n")
    guard.after(other, "call")
    agents[1].recover()
    assert (shop / "src/db.py").read_text() == WORK


def test_a_call_that_names_what_a_running_command_wrote_waits_for_the_search(callers, searches, shop):
    owner, other = callers
    begin(owner)
    (shop / "src/db.py").write_text(WORK)
    begin(other, FileWrite(f"{shop}/src/db.py"))
    assert searches == [threading.current_thread()]
