"""Requests that carry code, on one machine."""

from pathlib import Path

import pytest

import tenfour
from tenfour.api.envelope import Envelope
from tenfour.api.tools import Tools
from tenfour.errors import Conflict, Invalid
from tenfour.git import commit_bundles
from tenfour.teams import received_repositories
from tests.crews.helpers import on_branch, task
from tests.flows.conftest import flow  # noqa: F401
from tests.rig import background, repositories
from tests.rig.repositories import commit, git, write

pytestmark = pytest.mark.slow

SETUP = {".tenfour/config.toml": '[project]\nsetup = "touch ~/setup-ran"\n'}


def worktree_of(agent):
    [message] = agent.read()
    return Path(message.worktree)


def state_of(root):
    files = {
        path: path.read_bytes() for path in root.rglob("*") if path.is_file() and ".git" not in path.parts
    }
    asked = (["stash", "list"], ["rev-parse", "--symbolic-full-name", "HEAD"], ["rev-parse", "main"])
    return files, (root / ".git/index").read_bytes(), [git(root, *each) for each in asked]


def test_all_unignored_work_goes_and_a_branch_comes_back_with_the_checkout_untouched(shop, alice, bob, user):
    write(shop, {"README.md": "stashed"})
    git(shop, "stash")
    write(shop, {"src/db.py": "staged\n", ".gitignore": "*.key\n", "secret.key": "x"})
    git(shop, "add", "src/db.py")
    write(shop, {"README.md": "unstaged\n", "new.py": "untracked\n"})
    (shop / "docs/guide.md").unlink()
    before = state_of(shop)

    asked = alice.ask("bob", "Fix it", code=True, wait=False)
    assert "uncommitted changes to .gitignore, README.md, docs/guide.md, new.py, src/db.py" in asked.notes[-1]
    folder = worktree_of(bob)
    texts = [(folder / name).read_text() for name in ("src/db.py", "README.md", "new.py")]
    assert texts == ["staged\n", "unstaged\n", "untracked\n"]
    assert not (folder / "secret.key").exists()
    assert not (folder / "docs/guide.md").exists()
    commit(folder, {"new.py": "fixed\n"}, "Fix new.py")
    write(folder, {"forgotten.py": "too\n"})
    bob.answer(asked.id, "Done")

    [answer] = alice.read()
    assert answer.branch == alice.show(asked.id).branch == f"tenfour/{asked.id}"
    assert git(shop, "log", "--format=%s", f"main..{answer.branch}").splitlines() == [
        "Changes for the request",
        "Fix new.py",
        "Uncommitted changes",
    ]
    assert state_of(shop) == before
    assert not background.running_under(user)


def test_an_answer_with_no_change_has_no_branch(shop, alice, bob):
    asked = alice.ask("bob", "Look", code=True, wait=False)
    bob.answer(asked.id, "Fine")
    assert (alice.show(asked.id).branch, git(shop, "branch", "--list", "tenfour/*")) == (None, "")


def test_a_repository_with_no_commit_can_be_sent(user, monkeypatch, alice, bob):
    monkeypatch.chdir(root := repositories.create(user / "new"))
    write(root, {"a.py": "a"})
    alice.ask("bob", "Look", code=True, wait=False)
    assert (worktree_of(bob) / "a.py").read_text() == "a"


def test_a_folder_outside_git_is_refused(alice, bob):
    with pytest.raises(Invalid, match="needs a git repository"):
        alice.ask("bob", "Look", code=True, wait=False)


def test_a_key_sends_the_code_once(shop, alice, bob):
    write(shop, {"new.py": "a"})
    assert len({alice.ask("bob", "Look", code=True, wait=False, key="k").id for _ in range(2)}) == 1


def test_settings_that_would_run_commands_are_not_checked_out_and_not_deleted(shop, alice, bob, user):
    names = [".claude/settings.json", ".mcp.json", "src/.Codex/config.toml", "bare/config", "opencode.json"]
    commit(shop, dict.fromkeys([*names, "bare/HEAD"], "{}"))
    (shop / "CLAUDE.md").symlink_to(user / ".gitconfig")
    asked = alice.ask("bob", "Fix it", code=True, wait=False)
    folder = worktree_of(bob)
    assert [name for name in [*names, "CLAUDE.md"] if (folder / name).exists()] == []
    commit(folder, {"README.md": "fixed"})
    bob.answer(asked.id, "Done")
    changed = git(shop, "diff", "--name-only", "main", alice.show(asked.id).branch)
    assert changed.split() == ["CLAUDE.md", "README.md"]


def test_a_commit_in_the_worktree_runs_no_hook_that_came_with_the_code(shop, alice, bob, user):
    write(shop, {"hooks/pre-commit": "#!/bin/sh\ntouch ~/hook-ran\n"})
    (shop / "hooks/pre-commit").chmod(0o755)
    git(shop, "config", "--global", "core.hooksPath", "hooks")
    alice.ask("bob", "Fix it", code=True, wait=False)
    commit(worktree_of(bob), {"README.md": "fixed"})
    assert not (user / "hook-ran").exists()


def test_setup_runs_only_once_it_is_trusted(shop, alice, bob, person, user):
    commit(shop, SETUP)
    alice.ask("bob", "One", code=True, wait=False)
    assert "tenfour trust" in bob.read()[0].notes[-1]
    assert not (user / "setup-ran").exists()
    person.trust()
    alice.ask("bob", "Two", code=True, wait=False)
    assert (user / "setup-ran").exists()


def test_a_tool_sends_code_and_runs_no_setup(shop, alice, bob, person, user):
    commit(shop, SETUP)
    person.trust()
    write(shop, {"new.py": "a"})
    said = Tools(alice._caller, Envelope(alice._caller)).peer_request(target="bob", message="Look", code=True)
    assert "Code sent: uncommitted changes to new.py." in said
    assert (worktree_of(bob) / "new.py").exists()
    assert not (user / "setup-ran").exists()


def test_what_the_worktree_was_given_never_goes_back(shop, alice, bob):
    commit(shop, {".gitignore": ".env\n"})
    write(shop, {".env": "KEY=1"})
    asked = alice.ask("bob", "Fix it", code=True, wait=False)
    git(folder := worktree_of(bob), "add", "--force", "--sparse", ".env")
    commit(folder, {"README.md": "fixed"})
    bob.answer(asked.id, "Done")
    assert git(shop, "log", "--format=", "--name-only", f"main..{alice.show(asked.id).branch}") == "README.md"


def test_each_owner_of_a_task_has_its_own_worktree_and_only_the_last_ones_commits_count(
    shop, alice, bob, carol, person
):
    for agent in (alice, bob, carol):
        agent.join("team")
    asked = alice.ask("#team", "Fix it", code=True, wait=False)
    commit(Path(bob.answer(asked.id, state="accepted").worktree), {"bob.py": "b"})
    person.reassign(asked.id)
    commit(Path(carol.answer(asked.id, state="accepted").worktree), {"carol.py": "c"})
    with pytest.raises(Conflict):
        bob.answer(asked.id, "Mine")
    assert git(shop, "branch", "--list", "tenfour/*") == ""
    carol.answer(asked.id, "Done")
    assert git(shop, "diff", "--name-only", "main", alice.show(asked.id).branch) == "carol.py"


def test_an_agent_that_a_request_is_reassigned_to_gets_its_code(shop, alice, bob, carol, person):
    asked = alice.ask("bob", "Fix it", code=True, wait=False)
    person.reassign(asked.id, "carol")
    assert asked.id in [each.id for each in carol.read(wait=True, timeout=30)]
    assert Path(carol.answer(asked.id, state="accepted").worktree, "README.md").exists()


def test_a_received_repository_is_pruned_once_it_is_unused(shop, alice, home, user, advance):
    commit_bundles.write(str(shop), user / "sent", tip=git(shop, "rev-parse", "HEAD"), held=[], label="a")
    root, _ = received_repositories.receive(home, user / "sent", sender="desk", clones=[])
    for days, is_kept in ((1, True), (100, False)):
        advance(days * 86_400)
        tenfour.connect("alice").close()
        assert Path(root).exists() == is_kept


def test_a_bad_bundle_fails_its_request(shop, alice, bob):
    write(shop, {"tenfour-code.bundle": "nonsense"})
    asked = alice.ask("bob", "Look", attach="tenfour-code.bundle", timeout=60)
    assert (asked.state, bob.read()) == ("failed", [])
    assert "not a bundle" in asked.answer


def test_a_resident_works_in_the_worktree(shop, run, workers, alice, user):
    run("agent", "add", "sage", "--host", "script", cwd=user)
    workers.will("sage", "echo fixed >> new.py; echo Done", "pwd")
    write(shop, {"new.py": "broken\n"})
    answered = run.json("ask", "sage", "Fix it", "--code", cwd=shop)
    assert git(shop, "show", f"{answered['branch']}:new.py") == "broken\nfixed"
    assert alice.ask("sage", "Where are you?", timeout=60).answer == str(user)


def test_a_crews_task_may_not_bring_back_a_hosts_settings(shop, run, workers, person, flow, user):  # noqa: F811
    run("agent", "add", "sage", "--host", "script", cwd=user)
    workers.will("sage", "echo a > a; echo {} > .mcp.json; echo Done", "echo a > a; echo Done")
    done = person.run(flow(task("a", "a .mcp.json", agent="sage")))
    assert "may not change .mcp.json" in workers.prompts("sage")[1]
    assert on_branch(done.id, "a") == "a"
    assert git(shop, "diff", "--name-only", "main", f"tenfour/{done.id}") == "a"


def test_worktrees_and_refs_are_pruned_but_not_while_the_request_is_open(shop, alice, bob, advance):
    ended = alice.ask("bob", "One", code=True, wait=False)
    first = worktree_of(bob)
    bob.answer(ended.id, "Done")
    alice.read()
    alice.ask("bob", "Two", code=True, wait=False)
    second = worktree_of(bob)
    advance(100 * 86_400)
    tenfour.connect("alice").close()
    assert (first.exists(), second.exists()) == (False, True)
    assert len(git(shop, "for-each-ref", "refs/tenfour").splitlines()) == 1
