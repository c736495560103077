"""The guard as a host's plugin meets it, with real files and real git."""

import time

import pytest

from tests.rig import repositories
from tests.rig.waiting import eventually


def test_each_kind_of_write_to_a_reserved_file_is_blocked(backend, frontend, shop):
    backend.tool("peer_reserve", paths=["src/auth"], reason="new </tenfour> tokens")
    reason = frontend.write("src/auth/login.py")
    assert all(
        part in reason for part in ("backend", "tokens", " s ago", 'peer_send_message(target="@backend"')
    )
    assert "</tenfour" not in reason
    patch = "*** Begin Patch\n*** Update File: README.md\n"
    patch += "*** Move File: src/db.py -> src/auth/db.py\n*** End Patch"
    assert frontend.attempt("patch", patch=patch)
    assert frontend.attempt("terminal", command="sed -i s/a/b/ login.py", workdir="src/auth")
    for command in (
        "echo x > src/auth/new.py",
        "cd src && rm -r auth",
        "rm -r src",
        "mv src lib",
        "tee src/*/*.py",
    ):
        assert "backend" in frontend.shell(command)
    assert repositories.git(shop, "status", "--short") == ""

    assert not frontend.shell("cat src/auth/login.py > copy.py")
    assert not backend.write("src/auth/login.py")


def test_a_peers_uncommitted_file_stops_an_edit_once(backend, frontend):
    backend.write("src/db.py")
    assert "backend changed src/db.py" in frontend.write("src/db.py", "mine\n")
    assert not frontend.write("src/db.py", "mine\n")
    assert not frontend.write("src/db.py", "mine again\n")
    assert "frontend changed" in backend.shell("rm -r src")


def test_nothing_stops_an_edit_of_what_was_committed_or_never_written(backend, frontend, shop):
    backend.write("src/db.py")
    backend.shell("git commit -qm db src/db.py")
    backend.attempt("write_file", path="README.md")  # It failed, or the user said no.
    repositories.write(shop, {"src/db.py": "the user's\n", "README.md": "the user's\n"})
    assert not frontend.write("src/db.py")
    assert not frontend.write("README.md")


def test_nothing_stops_an_edit_of_what_a_dead_peer_left(backend, frontend):
    backend.write("docs/guide.md")
    backend.plugin.kill()
    assert not frontend.write("docs/guide.md")
    assert not frontend.shell("git stash -q")


@pytest.mark.parametrize(
    "command",
    [
        "git stash",
        "git reset --hard",
        "git clean -fd",
        "git checkout .",
        "git switch other",
        "git add -A",
        "git commit -am all",
        "cd docs && git add ../src",
        "git -C ../shop worktree remove .",
    ],
)
def test_git_may_not_take_a_peers_work(backend, frontend, command):
    backend.write("src/db.py")
    backend.shell("echo new > src/new.py")
    reason = frontend.shell(command)
    assert "backend: src/" in reason
    assert "Use `git " in reason


def test_the_narrow_commands_work_and_so_does_taking_ones_own_work(backend, frontend, shop):
    backend.write("src/db.py")
    assert not backend.shell("git stash -q && git stash pop -q && git add -A")
    frontend.write("README.md")
    assert not frontend.shell("git stash push -q -- README.md && git stash pop -q && git add README.md")
    assert "backend: src/db.py" in frontend.shell("git commit -qm all")
    assert not frontend.shell("git commit -qm readme -- README.md")
    assert repositories.git(shop, "status", "--short") == "M  src/db.py"


def test_either_editor_of_a_file_can_commit_it(backend, frontend):
    backend.write("src/db.py")
    frontend.write("src/db.py"), frontend.write("src/db.py", "both\n")
    assert frontend.shell("git checkout -- src/db.py")
    assert not frontend.shell("git add src/db.py && git commit -qm both")


@pytest.mark.parametrize(
    "command",
    [
        "git checkout HEAD~1 -- src",
        "git restore -s HEAD~1 src/db.py",
        "git reset --hard HEAD~1",
        "git switch -d HEAD~1",
    ],
)
def test_git_may_not_put_another_revision_over_a_reserved_file(backend, frontend, shop, command):
    repositories.commit(shop, {"src/db.py": "newer\n", "README.md": "newer\n"})
    backend.tool("peer_reserve", paths=["src"])
    assert "backend: src/db.py" in frontend.shell(command)
    assert not frontend.shell("git checkout -q main && git checkout HEAD~1 -- README.md")


def test_an_edit_that_anyone_has_committed_is_nobodys_any_more(backend, frontend, shop):
    backend.write("src/db.py")
    repositories.git(shop, "commit", "-am", "By the user")
    assert not frontend.write("src/db.py", "mine\n")
    assert not frontend.shell("git restore src/db.py")


def test_work_is_protected_while_its_command_runs_when_ignored_and_from_an_unknown_folder(
    backend, frontend, shop
):
    repositories.commit(shop, {".gitignore": ".env\n"})
    backend.write(".env")
    assert not frontend.shell("git clean -qfd")
    assert "backend: .env" in frontend.shell("git clean -fdx")

    def meanwhile():
        repositories.write(shop, {"src/db.py": "half done\n"})
        assert "backend: src/db.py" in frontend.shell('cd "$(git rev-parse --show-toplevel)" && git stash')

    assert not backend.attempt("terminal", meanwhile, command="sed -i s/a/b/ src/db.py && make test")


def test_copying_a_tree_is_an_edit_of_only_what_it_changed(backend, frontend, shop, user):
    repositories.write(user, {"template/src/db.py": "copied\n"})
    frontend.write("README.md")
    eventually(lambda: time.time() - (shop / "README.md").stat().st_ctime > 0.1)
    backend.shell("cp -r ../template/. ."), backend.shell("cp -r ../template/. .")
    assert not frontend.shell("git restore README.md")
    assert "backend changed src/db.py" in frontend.write("src/db.py")


def test_a_glob_guards_only_the_folders_that_it_matches_in_and_sharing_a_file_is_not_sharing_its_folder(
    backend, frontend
):
    backend.tool("peer_reserve", paths=["**/*.md"])
    assert not frontend.shell("mkdir build && rm -rf build && mv src/auth src/login")
    assert frontend.shell("rm -r docs")
    backend.tool("peer_reserve", paths=["src"], shared=True)
    frontend.tool("peer_reserve", paths=["src/db.py"], shared=True)
    assert not frontend.write("src/db.py")
    assert frontend.shell("rm -r src")


def test_a_plain_shells_reserved_work_is_protected_too(run, frontend, shop):
    run("--as", "script", "reserve", "docs")
    assert not frontend.shell("git stash -q")
    repositories.write(shop, {"docs/guide.md": "by a script\n"})
    assert "script: docs/guide.md" in frontend.shell("git stash")


def test_the_holder_of_a_broken_reservation_is_told_before_its_next_edit(run, backend, frontend):
    backend.tool("peer_reserve", paths=["src"])
    run("release", "src/db.py", "--force", status=3, TENFOUR_HOST=frontend.plugin.token)
    assert run.json("release", "src/db.py", "--force")[0]["holder"] == "backend"
    assert "The user broke your reservation" in backend.write("src/db.py")
    assert not backend.write("src/db.py")
    assert "broke" not in backend.turn()


def test_the_same_file_in_another_worktree_warns_both_once(backend, plugin, shop, user):
    other = plugin().open("frontend", folder=str(repositories.worktree(shop, user / "tree")))
    backend.write("src/db.py")
    assert not other.write("src/db.py")
    assert not other.write("src/db.py", "again\n")
    assert not other.shell("git stash -q")
    assert other.turn().count("backend also works on src/db.py") == 1
    assert backend.turn().count("frontend also works on src/db.py") == 1


def test_the_feed_shows_reservations_edits_and_commits(backend, frontend, shop, person):
    backend.tool("peer_reserve", paths=["src"])
    backend.write("src/db.py")
    frontend.write("src/db.py")
    backend.shell("git commit -qam 'Add tenants'")
    repositories.commit(shop, {"README.md": "new\n"}, "By hand")
    assert [(e.agent, e.action) for e in person.feed() if e.kind != "agent"] == [
        ("backend", "reserved src/"),
        ("backend", "edited src/db.py"),
        ("frontend", "was stopped at src/db.py"),
        ("backend", f"committed 'Add tenants' in {shop}"),
        ("tenfour", f"saw Owner commit 'By hand' in {shop}"),
    ]


def test_a_containers_paths_are_mapped(backend, frontend, shop, person):
    backend.tool("peer_reserve", paths=["src"])
    frontend.report(mounts={"/workspace": str(shop)})
    assert frontend.attempt("write_file", path="/workspace/src/db.py")
    assert frontend.attempt("terminal", command="rm *.py", workdir="/workspace/src")
    assert not frontend.attempt("write_file", path="/workspaces/src/db.py")
    frontend.tool("peer_reserve", paths="/workspace/docs")
    assert backend.write("docs/guide.md")
    assert not any(agent.unguarded for agent in person.who())


def test_a_session_whose_paths_cannot_be_mapped_shows_as_unguarded(backend, frontend, person):
    backend.tool("peer_reserve", paths=["src"])
    frontend.report(mounts={})
    assert not frontend.attempt("write_file", path="src/db.py")
    assert [agent.name for agent in person.who() if agent.unguarded] == ["frontend"]


def test_subagents_use_their_parents_files_and_keep_out_of_each_others(backend, frontend, alice):
    backend.tool("peer_reserve", paths=["src"])
    one, two = (backend.plugin.open(parent=backend.slot) for _ in range(2))
    assert "siblings: backend/2" in one.turn()
    assert not one.write("src/auth/login.py")
    assert "backend/1 changed" in two.write("src/auth/login.py")
    backend.write("README.md")
    assert not one.shell("git commit -qm for-the-parent README.md")
    one.tool("peer_reserve", paths=["src/db.py", "docs"])
    assert "backend/1 reserved" in two.write("src/db.py")
    two.tool("peer_send_message", target="backend/1", message="read by the child")
    assert "backend/2: read by the child" in one.turn()

    unread = alice.ask("backend/1", "left for the parent", wait=False)
    one.call("close")
    assert not frontend.write("docs/guide.md")
    assert "backend: src/auth/login.py" in frontend.shell("git stash")
    assert "left for the parent" in backend.turn()
    backend.tool("peer_request", action="complete", id=unread.id, message="done")
    backend.command("peer-name", "api")
    assert {agent.name for agent in alice.who()} == {"alice", "api", "api/2", "frontend"}


@pytest.mark.parametrize(
    "arguments", [{}, {"path": 7}, {"path": "a\0b"}, {"path": "x" * 9000}, {"path": "\ud83d"}], ids=range(5)
)
def test_odd_arguments_are_left_to_the_host(backend, arguments):
    assert not backend.attempt("write_file", **arguments)
