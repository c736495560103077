"""A finished call's work is kept whatever names it: a symlink, a hard link, or bytes that are not UTF-8."""

import os
import sys

import pytest

from tenfour.guards import guard
from tenfour.guards.effects import FileWrite
from tests.rig import repositories

from .test_large_checkouts import begin, overwrite_and_recover, run


def write(caller, file, text):
    assert not guard.before(caller, "edit", [FileWrite(str(file))], is_shell=False)
    file.write_text(text)
    guard.after(caller, "edit")


@pytest.mark.parametrize(
    ("target", "script"),
    [("src/db.py", "rm link"), ("src", "ln -sfn docs link"), ("../missing", "rm link; echo file > link")],
)
def test_a_symlink_that_a_script_made_comes_back(agents, callers, target, script):
    run(callers[0], f"ln -s {target} link")
    run(callers[1], script)
    assert "which belongs to owner" in agents[1].read()[0].body
    agents[1].recover()
    assert os.readlink("link") == target


def test_making_a_symlink_is_no_edit_of_the_file_that_it_points_to(backend, frontend, person):
    assert not backend.shell("ln -s src/db.py link")
    assert [event.action for event in person.feed(kind="edit")] == ["edited link"]


def test_a_peers_symlink_shows_nothing_of_its_target_and_holds_up_no_command(backend, frontend, user, person):
    (user / "secret").write_text("password\n")
    assert not backend.shell("ln -s ../../secret docs/link")
    assert not frontend.shell("rm -r docs")
    told = frontend.collect() + backend.collect()
    assert "docs/link (deleted), which belongs to backend" in told
    assert "password" not in told
    person.recover()
    assert os.readlink("docs/link") == "../../secret"


@pytest.mark.parametrize(
    "command", ["rm link", "mv link moved", "ln -sf README.md link", "mv README.md link"]
)
def test_a_symlink_to_a_peers_file_may_be_removed_but_not_written_through(backend, frontend, shop, command):
    backend.tool("peer_reserve", paths=["src"])
    backend.write("src/db.py")
    (shop / "link").symlink_to("src/db.py")
    assert "backend reserved src/" in frontend.shell("echo x > link")
    assert not frontend.shell(command)


def test_a_symlink_in_a_reserved_folder_is_reserved_wherever_it_points(backend, frontend, shop):
    backend.tool("peer_reserve", paths=["src"])
    (shop / "src/link").symlink_to("../README.md")
    assert "backend reserved src/" in frontend.shell("rm src/link")


def test_a_scripts_write_through_a_hard_link_outside_the_checkout_is_undone(agents, callers, shop, user):
    (user / "twin").hardlink_to(shop / "src/db.py")
    write(callers[0], shop / "src/db.py", "work\n")
    begin(callers[1])
    overwrite_and_recover(agents, callers, user / "twin")
    assert (shop / "src/db.py").read_text() == "work\n"


def test_a_tools_write_through_a_hard_link_outside_the_checkout_is_undone(agents, callers, shop, user):
    (user / "twin").hardlink_to(shop / "src/db.py")
    write(callers[0], shop / "src/db.py", "work\n")
    write(callers[1], user / "twin", "clobbered\n")
    agents[1].recover()
    assert (shop / "src/db.py").read_text() == "work\n"


if sys.platform == "linux":
    NAMES = [os.fsdecode(name) for name in (b"caf\xe9", b"caf\xe8", b"\xff/new.py")]

    def test_files_whose_names_are_not_utf8_come_back(agents, callers, shop):
        begin(callers[0])
        repositories.write(shop, {name: ascii(name) for name in NAMES})
        guard.after(callers[0], "call")
        run(callers[1], "git clean -fd")
        assert len(agents[1].recover()) == len(NAMES)
        assert [(shop / name).read_text() for name in NAMES] == [ascii(name) for name in NAMES]

    def test_such_a_file_is_watched_until_its_owner_commits_it(agents, callers, shop):
        run(callers[0], r"echo work > $(printf 'caf\351')")
        run(callers[1], "true")
        repositories.commit(shop, {})
        run(callers[1], "rm caf*")
        assert agents[1].recover(list=True) == []
