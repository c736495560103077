"""Git commands that reach a peer through the repository: its stashes, commits, worktrees and branch."""

import re
import subprocess
import sys

import pytest

from tenfour.guards import guard
from tests.rig import repositories
from tests.rig.repositories import git
from tests.rig.waiting import eventually

PRE_COMMIT_CONFIG = """repos:
  - repo: local
    hooks:
      - {id: passes, name: passes, entry: "true", language: system}
"""


def follow_advice(notice, root):
    command = re.search(r"`git ([^`]+)` brings it back", notice)[1]
    git(root, *command.split())


@pytest.mark.parametrize("command", ["pull --rebase --autostash . main", "merge --autostash main"])
def test_autostash_may_not_take_a_peers_work(backend, frontend, command):
    assert not frontend.shell(f"git {command}")
    backend.write("src/db.py")
    assert "backend: src/db.py" in frontend.shell(f"git {command}")


def test_a_rebase_may_not_be_aborted_over_a_peers_work(backend, frontend, shop):
    git(shop, "branch", "old")
    repositories.commit(shop, {"README.md": "main\n"})
    git(shop, "switch", "old")
    repositories.commit(shop, {"README.md": "old\n"})
    assert not frontend.shell("! git rebase main")
    backend.collect()
    backend.write("src/db.py")
    assert "backend: src/db.py" in frontend.shell("git rebase --abort")
    backend.shell("git restore src/db.py")
    assert not frontend.shell("git rebase --abort")


def test_only_its_author_may_remove_a_stash_from_any_worktree(backend, frontend, plugin, shop, user):
    elsewhere = plugin().open("elsewhere", folder=str(repositories.worktree(shop, user / "tree")))
    backend.write("src/db.py")
    backend.shell("git stash -q")
    for command in ("pop", "drop", "drop 0", "clear", "branch new stash@{0}"):
        for window in (frontend, elsewhere):
            assert "backend: stash@{0}" in window.shell(f"git stash {command}")
    assert "backend: stash@{0}" in frontend.shell("git stash && git stash pop")  # It has nothing to stash.
    frontend.write("README.md")
    assert not frontend.shell("git stash -q && git stash pop -q && git stash -q")
    assert "backend: stash@{1}" in frontend.shell("git stash clear")
    assert not frontend.shell("git stash drop -q")
    assert not backend.shell("git stash pop -q")
    assert "dropped" not in frontend.collect() + backend.collect()


def test_a_stash_of_unknown_origin_is_kept_while_peers_are_here(backend, frontend, shop):
    repositories.write(shop, {"README.md": "by hand\n"})
    git(shop, "stash")
    assert "a stash that you did not make" in frontend.shell("git stash drop")


def test_an_agent_that_is_alone_is_told_how_to_bring_back_the_users_stash(frontend, shop):
    repositories.write(shop, {"README.md": "by hand\n"})
    git(shop, "stash")
    assert not frontend.shell("git stash clear")
    follow_advice(frontend.collect(), shop)
    assert git(shop, "show", "stash:README.md") == "by hand"


def test_a_stash_that_a_script_drops_is_reported_to_both_and_comes_back(backend, frontend, shop):
    backend.write("src/db.py", "stashed\n")
    backend.shell("git stash -q")
    assert not frontend.shell("echo clear | xargs git stash")
    assert "A stash of backend was dropped" in frontend.collect()
    follow_advice(backend.collect(), shop)
    assert git(shop, "show", "stash:src/db.py") == "stashed"


def test_only_its_author_may_amend_or_reset_a_commit(backend, frontend, shop):
    backend.write("src/db.py")
    backend.shell("git commit -qam tenants")
    theirs = f"backend: the commit {git(shop, 'rev-parse', '--short=7', 'HEAD')}"
    for command in ("commit --amend -m mine", "reset HEAD~", "reset --soft HEAD^", "reset --hard HEAD~1"):
        assert theirs in frontend.shell(f"git {command}")
    frontend.write("README.md")
    assert not frontend.shell("git commit -qam readme && git commit -q --amend -m better")
    assert theirs in frontend.shell("git reset --soft HEAD~2")
    assert not frontend.shell("git reset -q --hard HEAD~")
    assert not backend.shell("git commit -q --amend -m 'Add tenants'")
    assert "dropped" not in frontend.collect() + backend.collect()


@pytest.mark.parametrize("rebaser", ["backend", "frontend"])
@pytest.mark.parametrize("conflict", [False, True])
def test_a_rebased_commit_stays_its_authors(backend, frontend, shop, rebaser, conflict):
    git(shop, "switch", "-c", "upstream")
    repositories.commit(shop, {"src/db.py" if conflict else "README.md": "upstream\n"})
    git(shop, "switch", "main")
    backend.write("src/db.py")
    backend.shell("git commit -qam tenants")
    window = {"backend": backend, "frontend": frontend}[rebaser]
    assert not window.shell("git pull -q --rebase . upstream || true")
    if conflict:
        (shop / "src/db.py").write_text("both\n")
        finish = "git update-index src/db.py && GIT_EDITOR=true git rebase --continue"
        window.collect()
        assert not window.shell(finish)
    assert git(shop, "rev-parse", "main~") == git(shop, "rev-parse", "upstream")
    frontend.collect()
    theirs = f"backend: the commit {git(shop, 'rev-parse', '--short=7', 'HEAD')}"
    assert theirs in frontend.shell("git reset --soft HEAD~")


def test_a_commit_that_is_rebased_by_the_same_command_is_its_authors(backend, frontend, shop):
    git(shop, "switch", "-c", "upstream")
    repositories.commit(shop, {"README.md": "upstream\n"})
    git(shop, "switch", "main")
    backend.write("src/db.py")
    assert not backend.shell("git commit -qam tenants && git pull -q --rebase . upstream")
    assert "backend: the commit" in frontend.shell("git commit --amend -m mine")


def test_a_commit_that_a_script_drops_is_reported_to_both_and_comes_back(backend, frontend, shop):
    backend.write("src/db.py", "committed\n")
    backend.shell("git commit -qam tenants")
    assert not frontend.shell("echo HEAD~ | xargs git reset -q --hard")
    assert "A commit of backend was dropped" in frontend.collect()
    follow_advice(backend.collect(), shop)
    assert git(shop, "show", "HEAD:src/db.py") == "committed"


@pytest.mark.parametrize(
    "command",
    [
        "git branch -qD topic",
        "git branch --force topic main",
        "git checkout -qB topic",
        "git switch -qC topic",
        "git update-ref -d refs/heads/topic",
        "git branch --list topic | xargs git branch -D",
    ],
)
def test_a_commit_that_goes_with_its_branch_is_reported_to_both_and_comes_back(
    frontend, plugin, shop, user, command
):
    backend = plugin().open("backend", folder=str(tree := repositories.worktree(shop, user / "tree")))
    git(tree, "switch", "-c", "topic")
    backend.write("src/db.py", "committed\n")
    backend.shell("git commit -qam tenants")
    git(tree, "switch", "--detach", "main")
    assert not frontend.shell(command)
    assert "A commit of backend was dropped" in frontend.collect()
    follow_advice(backend.collect(), shop)
    assert git(shop, "show", "HEAD:src/db.py") == "committed"


@pytest.mark.parametrize(
    "keep",
    [
        "merge -q --no-edit topic",
        "merge -q --squash topic && git commit -qm squashed",
        "cherry-pick ..topic",
        "tag kept topic",
    ],
)
def test_deleting_a_branch_whose_commits_are_kept_is_not_reported(backend, frontend, shop, keep):
    git(shop, "switch", "-c", "topic")
    for text in ("first\n", "second\n"):
        backend.write("src/db.py", text)
        backend.shell("git commit -qam tenants")
    git(shop, "switch", "main")
    repositories.commit(shop, {"README.md": "later\n"})
    assert not frontend.shell(f"git {keep} && git branch -D topic")
    assert not git(shop, "branch", "--list", "topic")
    assert "dropped" not in frontend.collect() + backend.collect()


@pytest.mark.parametrize("in_worktree", [False, True])
def test_an_authors_own_amend_is_not_put_down_to_a_peer_that_deletes_a_branch(
    agents, callers, shop, user, in_worktree
):
    def begin(caller, folder, command):
        assert not guard.before(caller, "call", [], is_shell=True, folder=str(folder), command=command)

    tree = repositories.worktree(shop, user / "tree") if in_worktree else shop
    git(tree, "switch", "-c", "topic")
    begin(callers[0], tree, "./commit")
    repositories.commit(tree, {"src/db.py": "committed\n"})
    guard.after(callers[0], "call")
    begin(callers[0], tree, "./amend")
    begin(callers[1], shop, "git branch -D old; make test")
    git(tree, "commit", "--amend", "-m", "Better")
    guard.after(callers[1], "call")
    assert not any("dropped" in message.body for agent in agents for message in agent.read())


@pytest.mark.parametrize("ignored", [False, True])
def test_a_clean_worktree_is_not_removed_while_a_peer_works_there(frontend, plugin, shop, ignored):
    if ignored:
        repositories.commit(shop, {".gitignore": "trees/\n"})
    peer = plugin().open("backend", folder=str(repositories.worktree(shop, shop / "trees/api")))
    for command in (
        "git clean -ffdx",
        "git worktree remove trees/api",
        "git worktree remove api",
        "rm -r trees",
    ):
        assert "backend" in frontend.shell(command)
    assert not frontend.shell("git clean -qffdx docs; git clean -qffdx -e trees")
    assert bool(frontend.shell("git clean -qffd")) is not ignored
    peer.plugin.kill()
    assert not frontend.shell("git worktree remove api")


@pytest.mark.slow
def test_the_pre_commit_framework_may_not_stash_a_peers_work(backend, frontend, shop):
    repositories.commit(shop, {".pre-commit-config.yaml": PRE_COMMIT_CONFIG})
    subprocess.run([sys.executable, "-m", "pre_commit", "install"], cwd=shop, check=True)
    frontend.write("README.md")
    assert not frontend.shell("git commit -qm alone -- README.md")
    backend.write("src/db.py")
    frontend.write("README.md", "again\n")
    written = (shop / "src/db.py").stat().st_ctime_ns
    assert "backend: src/db.py" in frontend.shell("pre-commit run")
    reason = frontend.shell("git commit -qm readme -- README.md")
    assert "backend: src/db.py" in reason

    advice = re.search("Use `([^`]+)`", reason)[1].replace("YOUR_FILES", "README.md")
    assert not frontend.shell(advice.replace("pre-commit", f"{sys.executable} -m pre_commit"))
    assert git(shop, "show", "HEAD:README.md") == "again"
    assert (shop / "src/db.py").stat().st_ctime_ns == written


def test_a_new_branch_is_announced_to_the_others_in_the_checkout(backend, frontend, plugin, shop, user):
    elsewhere = plugin().open("elsewhere", folder=str(repositories.worktree(shop, user / "tree")))
    backend.write("src/db.py")
    assert not backend.attempt(
        "terminal", lambda: frontend.shell("git switch -qc topic"), command="make test"
    )
    assert backend.collect().count("moved from main to topic while a command of frontend ran") == 1
    assert "moved from" not in frontend.collect() + elsewhere.collect()


def test_work_in_a_worktree_that_is_named_at_run_time_comes_back(frontend, plugin, shop, user):
    tree = repositories.worktree(shop, user / "tree")
    backend = plugin().open("backend", folder=str(tree))
    backend.write("src/db.py", "unsaved\n")
    assert not frontend.shell("git worktree remove --force $(echo ../tree)")
    assert "frontend" in backend.collect()
    change = re.search(r"--id (\w+)", frontend.collect())[1]
    frontend.tool("peer_reserve", action="recover", id=change)
    assert (tree / "src/db.py").read_text() == "unsaved\n"


@pytest.mark.slow
def test_what_a_holder_writes_while_pre_commit_runs_is_not_lost(backend, frontend, shop, user):
    # The hook changes a file that was stashed too, so the framework resets the checkout when it ends.
    hook = "touch ~/started; until test -e ~/written; do sleep 0.05; done; echo fixed > docs/guide.md"
    config = PRE_COMMIT_CONFIG.replace('"true"', f"\"sh -c '{hook}'\"")
    repositories.commit(shop, {".pre-commit-config.yaml": config})
    subprocess.run([sys.executable, "-m", "pre_commit", "install"], cwd=shop, check=True)
    backend.tool("peer_reserve", paths=["src"])
    frontend.write("README.md")
    frontend.write("docs/guide.md")

    def commit_while_the_holder_writes():
        with subprocess.Popen(["git", "commit", "-qm", "readme", "README.md"], cwd=shop):
            try:
                eventually((user / "started").exists)
                assert not backend.write("src/db.py", "meanwhile\n")
            finally:
                (user / "written").touch()

    command = "git commit -qm readme README.md"
    assert not frontend.attempt("terminal", commit_while_the_holder_writes, command=command)
    assert (shop / "src/db.py").read_text() == "one\ntwo\n"
    assert "src/db.py" in frontend.collect()
    assert "src/db.py" in backend.collect()
    backend.tool("peer_reserve", action="recover")
    assert (shop / "src/db.py").read_text() == "meanwhile\n"
