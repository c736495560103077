"""`land` moves the target only to a commit that passed its check, and overwrites nobody's work."""

import json
import shlex
from contextlib import chdir

import pytest

from tenfour.errors import Conflict, Invalid, Refused, TenfourError
from tests.rig import projects, repositories
from tests.rig.repositories import git

pytestmark = pytest.mark.slow

NO_BUG = "! grep -r BUG src"
GIT = "git -c user.name=Owner -c user.email=owner@example.com"


def land(agent, folder, **options):
    with chdir(folder):
        return agent.land(**options)


def refusal(error, agent, folder, target):
    """Land, see that it fails and that the target stays, and return the error."""
    before = git(target, "rev-parse", "main")
    with pytest.raises(error) as caught:
        land(agent, folder)
    assert git(target, "rev-parse", "main") == before
    return caught.value


def test_a_branch_that_is_behind_is_merged_checked_and_brought_up_to_date(shop, check_with, branch, run):
    check_with("test -f src/new.py && test -f src/other.py")
    work = branch("work", {"src/new.py": "new\n"})
    repositories.commit(shop, {"src/other.py": "other\n"})
    landed = run.json("land", cwd=work)
    assert (landed["state"], landed["checked"]) == ("landed", True)
    assert landed["commit"] == git(shop, "rev-parse", "main") == git(work, "rev-parse", "HEAD")
    assert (shop / "src/new.py").exists()
    assert (work / "src/other.py").exists()
    assert git(shop, "status", "--porcelain") == git(work, "status", "--porcelain") == ""
    assert run("land", cwd=work).stdout == "Nothing to land: main has every commit of work.\n"


def test_a_failed_check_exits_1_with_its_output(shop, check_with, branch, run):
    check_with(NO_BUG)
    before, work = git(shop, "rev-parse", "main"), branch("work", {"src/db.py": "BUG\n"})
    failed = run.json("land", cwd=work, status=1)
    assert (failed["state"], failed["commit"]) == ("check_failed", None)
    assert "src/db.py:BUG" in failed["error"]["message"]
    assert git(shop, "rev-parse", "main") == before


def test_a_conflict_exits_3_with_the_files_and_the_command_that_shows_it(shop, branch, run):
    work = branch("work", {"src/db.py": "ours\n"})
    repositories.commit(shop, {"src/db.py": "theirs\n"})
    failed = run.json("land", cwd=work, status=3)
    assert (failed["state"], failed["files"]) == ("conflict", ["src/db.py"])
    assert "`git merge main`" in failed["error"]["message"]
    assert git(work, "status", "--porcelain") == ""


def test_with_no_check_it_lands_and_says_that_nothing_was_checked(shop, branch, alice):
    work = branch("work", {"new.txt": "new\n"})
    (work / "forgotten.py").touch()
    landed = land(alice, work)
    assert (landed.commit, landed.checked) == (git(work, "rev-parse", "HEAD"), False)
    assert "forgotten.py" in landed.notes[0]
    assert "No check ran" in landed.notes[1]


def test_onto_names_another_target_which_need_not_be_checked_out(shop, branch, alice):
    git(shop, "branch", "next")
    work = branch("work", {"new.txt": "new\n"})
    assert land(alice, work, onto="next").commit == git(shop, "rev-parse", "next")
    assert not (shop / "new.txt").exists()
    with pytest.raises(Invalid, match="no branch"):
        land(alice, work, onto="--all")
    with pytest.raises(Invalid, match="on main itself"):
        land(alice, shop)


def test_changes_that_the_lander_has_not_committed_stop_it(shop, branch, alice):
    work = branch("work", {"new.txt": "new\n"})
    (work / "new.txt").write_text("newer\n")
    assert refusal(Refused, alice, work, shop).details["files"] == ["new.txt"]
    assert (work / "new.txt").read_text() == "newer\n"


def test_a_check_that_is_not_trusted_neither_runs_nor_lets_work_land(shop, user, branch, alice):
    repositories.commit(shop, {".tenfour/config.toml": '[project]\ncheck = "touch ~/ran"\n'})
    assert "tenfour trust" in str(refusal(Refused, alice, branch("work", {"new.txt": ""}), shop))
    assert not (user / "ran").exists()


@pytest.mark.parametrize(
    "weakening",
    [
        {".tenfour/config.toml": ""},
        {".tenfour/config.toml": '[project]\ncheck = "true"\n'},
        {"check.sh": "true\n"},
    ],
)
def test_a_branch_cannot_weaken_the_check_that_judges_it(shop, check_with, branch, alice, weakening):
    check_with("sh ./check.sh", {"check.sh": f"{NO_BUG}\n"})
    git(shop, "switch", "--detach")  # So that only main's commit says what the check is.
    work = branch("work", weakening | {"src/db.py": "BUG\n"})
    assert refusal(TenfourError, alice, work, shop).details["state"] == "check_failed"


@pytest.mark.parametrize(
    "variable", [{"TENFOUR_PROJECT_CHECK": "true"}, {"TENFOUR_PROJECT_SETUP": "rm -r src"}]
)
def test_the_landers_variables_cannot_replace_the_projects_commands(check_with, branch, run, variable):
    check_with("! grep -rs BUG src")
    work = branch("work", {"src/db.py": "BUG\n"})
    assert run.json("land", cwd=work, status=1, **variable)["state"] == "check_failed"


def test_a_branch_cannot_remove_the_check_for_later_landings(shop, check_with, branch, alice):
    check_with(NO_BUG)
    assert "has no check" in str(refusal(Refused, alice, branch("work", {".tenfour/config.toml": ""}), shop))


def test_the_check_runs_the_merged_code_when_the_landers_own_environment_is_active(
    shop, user, check_with, branch, alice, monkeypatch
):
    projects.python_project(shop)
    check_with("python -c 'import cart.extra, cart.other'")
    work = branch("work", {"src/cart/extra.py": ""})
    repositories.commit(shop, {"src/cart/other.py": ""})
    (projects.virtual_environment(user, work / ".venv") / "cart.pth").write_text(f"{work}/src\n")
    monkeypatch.setenv("VIRTUAL_ENV", str(work / ".venv"))
    monkeypatch.setenv("PATH", str(work / ".venv/bin"), prepend=":")
    assert land(alice, work).checked


def test_unrelated_work_in_the_targets_checkout_stays_as_it_is(shop, branch, alice):
    work = branch("work", {"src/db.py": "landed\n"})
    repositories.write(shop, {"README.md": "staged\n"})
    git(shop, "add", "README.md")
    repositories.write(shop, {"README.md": "edited\n", "src/untracked.py": "mine\n"})
    before = git(shop, "status", "--porcelain"), git(shop, "diff"), git(shop, "diff", "--cached")
    land(alice, work)
    assert (git(shop, "status", "--porcelain"), git(shop, "diff"), git(shop, "diff", "--cached")) == before
    assert (shop / "src/db.py").read_text() == "landed\n"


@pytest.mark.parametrize(
    ("mine", "landed"),
    [("src/db.py", "src/db.py"), ("new.txt", "new.txt"), ("out", "out"), ("out", "out/a"), ("out/a", "out")],
)
def test_an_edited_untracked_or_ignored_file_in_the_way_stops_it(shop, branch, alice, mine, landed):
    work = branch("work", {landed: "landed\n"})
    repositories.write(shop, {mine: "mine\n", ".git/info/exclude": "out\n"})
    details = refusal(Conflict, alice, work, shop).details
    assert (details["state"], details["files"]) == ("blocked", [mine])
    assert (shop / mine).read_text() == "mine\n"


@pytest.mark.parametrize("hidden", [False, True])
def test_an_edit_that_is_made_during_the_check_is_not_overwritten(shop, check_with, branch, alice, hidden):
    check_with(f"echo mine > {shlex.quote(str(shop))}/src/db.py")
    if hidden:
        git(shop, "update-index", "--assume-unchanged", "src/db.py")
    refusal(Conflict, alice, branch("work", {"src/db.py": "landed\n"}), shop)
    assert (shop / "src/db.py").read_text() == "mine\n"
    assert not list(shop.glob(".git/*.lock"))


def test_a_rebase_of_the_target_stops_it(shop, branch, alice):
    repositories.commit(shop, {"second.txt": ""})
    work = branch("work", {"new.txt": ""})
    git(shop, "-c", "sequence.editor=echo break >>", "rebase", "--interactive", "HEAD^")
    assert "rebase" in str(refusal(Conflict, alice, work, shop))


def test_a_commit_on_the_target_during_the_check_is_kept_and_checked_with_the_work(
    shop, user, check_with, branch, alice
):
    meanwhile = f"(cd {shlex.quote(str(shop))} && touch late && git add late && {GIT} commit -m Late)"
    check_with(f"git rev-parse HEAD >> ~/checked; test -f late || {meanwhile}")
    landed = land(alice, branch("work", {"new.txt": ""}))
    assert (user / "checked").read_text().split()[1:] == [landed.commit]
    assert {"late", "new.txt"} <= set(git(shop, "ls-tree", "--name-only", "main").split())


@pytest.mark.parametrize("is_bare", [False, True])
def test_a_clone_lands_in_the_repository_that_it_came_from(shop, user, check_with, person, is_bare):
    check_with(NO_BUG)
    origin = repositories.clone(shop, user / "shop.git", "--bare") if is_bare else shop
    first, second = (repositories.clone(origin, user / name) for name in ("first", "second"))
    for clone in (first, second):
        if is_bare:
            with chdir(clone):
                person.trust()
        repositories.commit(clone, {f"src/{clone.name}.py": ""})
        landed = land(person, clone)
        assert landed.checked
        assert landed.commit == git(origin, "rev-parse", "main") == git(clone, "rev-parse", "origin/main")
    assert (second / "src/first.py").exists()
    assert is_bare or (shop / "src/second.py").exists()


def test_teammates_learn_that_the_target_moved_and_whether_their_work_conflicts(shop, user, branch, connect):
    team = {}
    for name, folder in {
        "alice": branch("alice", {"src/db.py": "alice\n"}),
        "bob": branch("bob", {"README.md": "bob\n"}),
        "carol": repositories.clone(shop, user / "carol"),
        "stranger": repositories.create(user / "other", {"a": ""}),
    }.items():
        with chdir(folder):
            team[name] = connect(name)
    (user / "carol/src/db.py").write_text("not even committed\n")
    land(team["alice"], user / "alice")
    [to_bob], [to_carol] = team["bob"].read(), team["carol"].read()
    assert "alice landed work on main" in to_bob.body
    assert "Nothing that you have so far conflicts" in to_bob.body
    assert 'conflicts with it in "src/db.py"' in to_carol.body
    assert "git pull --no-rebase origin main" in to_carol.body
    assert team["stranger"].read() == team["alice"].read() == []


def test_the_guards_blame_nobody_for_the_files_that_a_landing_changes(shop, branch, plugin, alice, person):
    work = branch("work", {"src/db.py": "landed\n"})
    holder, bystander = (plugin().open(name, folder=str(shop)) for name in ("holder", "bystander"))
    holder.tool("peer_reserve", paths=["src/db.py"])
    assert not bystander.attempt("terminal", lambda: land(alice, work), command="make test")
    assert (shop / "src/db.py").read_text() == "landed\n"
    told = holder.turn() + bystander.turn()
    assert "alice landed work" in told
    assert "changed while" not in told
    assert person.recover(list=True) == []


def test_eight_branches_land_at_once_and_the_target_always_passes(shop, user, check_with, branch, run):
    check = 'test "$(ls src | grep -c flag)" -le 1'
    check_with(f"mkdir ~/busy; trap 'rmdir ~/busy' EXIT; {check}")  # It fails if two run at once.
    changes = [{f"src/own{number}.py": ""} for number in range(3)]
    changes += [{f"src/flag{number}": ""} for number in range(2)]
    changes += [{"src/db.py": f"{number}\n"} for number in range(3)]
    folders = [branch(f"work{number}", files) for number, files in enumerate(changes)]
    start = git(shop, "rev-parse", "main")
    landers = [run.start("land", "--json", "--as", folder.name, cwd=folder) for folder in folders]
    results = [json.loads(lander.stdout.read()) for lander in landers]
    outcomes = [(result["state"], lander.wait()) for result, lander in zip(results, landers, strict=True)]
    assert outcomes[:3] == [("landed", 0)] * 3
    assert sorted(outcomes[3:5]) == [("check_failed", 1), ("landed", 0)]
    assert sorted(outcomes[5:]) == [("conflict", 3), ("conflict", 3), ("landed", 0)]
    visited = git(shop, "reflog", "--format=%H", "main").split()
    assert set(visited[: visited.index(start)]) == {result["commit"] for result in results} - {None}
    assert git(shop, "status", "--porcelain") == ""
    for commit in visited:
        assert git(shop, "ls-tree", "--name-only", commit, "src/").count("flag") <= 1
