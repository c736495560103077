"""What a command does to a peer's files is seen, told to both, and can be undone."""

import os
import subprocess
import time
from functools import partial

import pytest

import tenfour
from tenfour.config import limits
from tenfour.core.files import copies, observed_calls
from tenfour.guards.observing import authors, observer, versions
from tenfour.guards.observing.watched_files import change_time, stamp_of, wait_for_file_clock
from tests.rig import repositories
from tests.rig.waiting import eventually

pytestmark = pytest.mark.slow

WORK = "one\nthe owner's work\ntwo\n"


def script(window, commands):
    """Run commands as a script would, so that the guard cannot read them."""
    action = partial(subprocess.run, ["bash", "-c", commands], check=True)
    assert not window.attempt("terminal", action, command="./script")


def begin(window, call, tool="terminal", **arguments):
    arguments = arguments or {"command": "./script"}
    assert not window.call("before_tool", call=call, tool=tool, arguments=arguments, folder=os.getcwd())


def test_an_overwrite_is_told_to_both_and_undone_without_touching_git(backend, frontend, shop, run, person):
    backend.write("src/db.py", WORK)
    git_before = repositories.contents(shop / ".git")
    script(frontend, "echo clobbered > src/db.py")
    assert (shop / "src/db.py").read_text() == "clobbered\n"

    [change] = run.json("recover", "--list")
    assert (change["path"], change["owner"], change["by"]) == (f"{shop}/src/db.py", "backend", "frontend")
    told = frontend.collect()
    assert "src/db.py (changed), which belongs to backend" in told
    assert f"tenfour recover --id {change['id']}" in told
    stopped = backend.write("README.md")
    assert all(part in stopped for part in ("frontend", "-the owner's work", "+clobbered", change["id"]))
    assert not backend.write("README.md")
    assert change["id"] in [event.subject for event in person.feed(kind="edit")]

    assert "Recovered" in frontend.tool("peer_reserve", action="recover")
    assert (shop / "src/db.py").read_text() == WORK
    assert repositories.contents(shop / ".git") == git_before
    assert "frontend undid a change to src/db.py" in backend.collect()
    assert "undone already" in run("recover", "--id", change["id"], status=3).stderr


def test_recovering_keeps_later_work_and_can_itself_be_undone(backend, frontend, shop, run):
    file = shop / "src/db.py"
    backend.write(file, WORK)
    script(frontend, "echo clobbered > src/db.py")
    file.write_text("clobbered\nwritten since\n")
    [recovered] = run.json("recover", "src")
    assert file.read_text() == f"{WORK}written since\n"
    run("recover", "--id", recovered["undo_id"])
    assert file.read_text() == "clobbered\nwritten since\n"


def test_a_recovery_that_conflicts_keeps_both_versions(backend, frontend, shop, run):
    backend.write("src/db.py", WORK)
    backend.write("logo.png", "\0mine")
    script(frontend, r"echo clobbered > src/db.py; printf '\0theirs' > logo.png")
    repositories.write(shop, {"src/db.py": "rewritten\n", "logo.png": "\0newest"})
    said = run("recover", status=3).stderr
    assert "conflict markers" in said
    assert all(part in (shop / "src/db.py").read_text() for part in (WORK, "rewritten\n"))
    assert (shop / "logo.png").read_text() == "\0newest"
    with open(said.split("The earlier version is in ")[1].split()[0].rstrip(".")) as earlier:
        assert earlier.read() == "\0mine"


def test_every_kind_of_change_under_a_reservation_is_undone(backend, frontend, shop, person):
    def state():
        files = [path for path in shop.rglob("*") if ".git" not in path.parts and not path.is_dir()]
        return {path: (path.lstat().st_mode, path.read_bytes()) for path in files}

    repositories.commit(shop, {".gitignore": ".env\n"})
    repositories.write(shop, {"src/auth/.env": "secret", os.fsdecode(b"src/auth/caf\xe9"): "latin"})
    backend.tool("peer_reserve", paths=["src/auth", "**/*.md", "later.txt"])
    before = state()
    for commands in (
        "rm -r src/auth",
        "mkdir src/auth/new && echo x | tee src/auth/new/a.py docs/b.md later.txt",
        "chmod +x src/auth/login.py",
        "ln -sf ../db.py src/auth/login.py",
        "rm -r src/auth && echo file > src/auth",
        "mv docs/guide.md docs/moved.md",
    ):
        script(frontend, commands)
        assert "belongs to backend" in frontend.collect(), commands
        person.recover()
        assert state() == before, commands


def test_caches_unchanged_content_and_committed_work_are_not_reported(backend, frontend, shop, person):
    repositories.commit(shop, {".gitignore": "build/\n*.log\n"})
    repositories.write(shop, {"src/auth/build/a": "", "src/auth/__pycache__/a.pyc": ""})
    backend.tool("peer_reserve", paths=["src/auth"])
    backend.write("README.md")
    repositories.git(shop, "commit", "-am", "By the user")
    script(
        frontend,
        "cd src/auth; rm -r build __pycache__; echo x > a.log; touch login.py; date > ../../README.md",
    )
    assert person.recover(list=True) == []


def test_a_command_that_overwrites_and_then_commits_is_still_undone(backend, frontend, shop, person):
    backend.write("src/db.py", WORK)
    script(frontend, "echo clobbered > src/db.py && git commit -qam mine")
    person.recover()
    assert (shop / "src/db.py").read_text() == WORK


@pytest.mark.parametrize("later_commits", [0, 1])
def test_work_that_a_peers_script_commits_stays_watched(backend, frontend, shop, person, later_commits):
    backend.write("src/db.py", WORK)
    assert not frontend.shell("echo commit -qam everything | xargs git")
    for _ in range(later_commits):
        repositories.commit(shop, {"other.txt": "by the user"})
    assert not frontend.shell(f"git reset -q --hard HEAD~{1 + later_commits}")
    assert "src/db.py (changed), which belongs to backend" in frontend.collect()
    told = backend.collect()
    assert told.count("changes files you had edited: src/db.py") == 1
    assert "-the owner's work" in told
    person.recover()
    assert (shop / "src/db.py").read_text() == WORK


def test_the_owners_next_commit_ends_the_watch_on_what_a_peer_committed(backend, frontend, person):
    backend.write("src/db.py", WORK)
    script(frontend, "git commit -qam everything")
    begin(frontend, "long")
    assert not backend.shell("git commit -q --allow-empty -m mine")
    frontend.call("after_tool", call="long")
    assert "backend: the commit" in frontend.shell("git reset --hard HEAD~2")
    script(frontend, "echo later > src/db.py")
    assert person.recover(list=True) == []


def test_work_is_protected_again_when_its_commit_is_undone(backend, frontend, shop, person):
    backend.write("src/db.py", WORK)
    assert not backend.shell("git commit -qam draft")
    script(frontend, "true")
    assert not backend.shell("git reset -q HEAD~")
    script(frontend, "echo clobbered > src/db.py")
    person.recover()
    assert (shop / "src/db.py").read_text() == WORK


@pytest.mark.parametrize(
    "command",
    [
        "cd '../shop ui' && sort -o src/db.py README.md",
        'find "../shop ui/src" -name db.py -delete',
        'for each in ../shop*/; do find "$each" -name db.py -delete; done',
        "git worktree list --porcelain | sed -n 's/^worktree //p' | xargs -I{} git -C {} reset -q --hard",
    ],
)
def test_a_command_that_names_a_peers_worktree_is_observed_there(frontend, plugin, shop, user, run, command):
    worktree = user / "shop ui"
    repositories.git(shop, "worktree", "add", "-b", "ui", str(worktree))
    owner = plugin().open("backend", folder=str(worktree))
    owner.write("src/db.py", WORK)
    assert not frontend.shell(command)
    assert "belongs to backend" in frontend.collect()
    assert "-the owner's work" in owner.collect()
    run("recover", cwd=worktree)
    assert (worktree / "src/db.py").read_text() == WORK


@pytest.mark.parametrize("command", ["find . -name db.py -delete", "find . -delete"])
def test_a_peers_worktree_inside_the_checkout_is_observed_unnamed(frontend, plugin, shop, person, command):
    worktree = repositories.worktree(shop, shop / "trees/ui")
    owner = plugin().open("backend", folder=str(worktree))
    owner.write("src/db.py", WORK)
    assert not frontend.shell(command)
    assert "src/db.py (deleted), which belongs to backend" in frontend.collect()
    assert "-the owner's work" in owner.collect()
    person.recover()
    assert (worktree / "src/db.py").read_text() == WORK


def test_a_background_command_is_followed_into_a_worktree_inside_the_checkout(frontend, plugin, shop):
    worktree = repositories.worktree(shop, shop / "trees/ui")
    owner = plugin().open("backend", folder=str(worktree))
    owner.write("src/db.py", WORK)
    frontend.report(working=True)
    begin(frontend, "unfinished")
    with subprocess.Popen(["bash", "-c", "read; find . -name db.py -delete"], stdin=subprocess.PIPE) as job:
        frontend.report(working=False)
        job.communicate(b"\n")
    assert "your background command" in frontend.collect()
    assert "-the owner's work" in owner.collect()


def test_a_checkout_is_not_named_by_its_programs_or_by_a_worktree_inside_it(shop):
    nested = shop / "trees/ui"
    repositories.git(shop, "worktree", "add", str(nested))
    named = partial(authors.checkouts_named, folder=nested.as_posix(), roots=[shop.as_posix()])
    assert not named(f"../../.venv/bin/pytest src/db.py {nested.as_posix()} '\0/' {'x' * 5000}")
    assert named("make -C ../..") == {shop.as_posix()}


def test_a_checkout_is_not_named_by_a_glob_that_misses_it(shop, user):
    named = partial(authors.checkouts_named, folder=f"{user.as_posix()}/ui", roots=[shop.as_posix()])
    assert not named("python -c 'print(2 * 3 / 4, 5 ** 6)' /* */ ../*.txt src/* ../*/.venv/bin/pytest")


def test_nobody_is_blamed_for_what_the_user_or_the_owner_wrote(backend, frontend, shop, person):
    backend.write("src/db.py", WORK)
    script(frontend, "true")
    (shop / "src/db.py").write_text("between two commands\n")
    script(frontend, "true")
    frontend.attempt("terminal", partial((shop / "src/db.py").write_text, "during a reader\n"), command="ls")
    begin(frontend, "long")
    assert not backend.write("src/db.py", "by the owner\n")
    frontend.call("after_tool", call="long")
    assert person.recover(list=True) == []
    assert "db.py" not in frontend.collect().partition("What peers wrote")[2]
    assert [change.cause for change in person.recover(all=True)] == ["own", "unknown", "unknown"]


def test_what_is_saved_right_before_or_after_a_command_is_not_its_work(backend, frontend, shop, person):
    """A whole hook can fit into one tick of the clock that gives files their times."""

    def save(name):
        (shop / name).write_text("the user's\n")
        return change_time(stamp_of(str(shop / name)))

    backend.write("src/db.py", WORK)
    for number in range(100):
        times = [save(f"before-{number}")]
        begin(frontend, "quick")
        frontend.call("after_tool", call="quick")
        times.append(save(f"after-{number}"))
        with person._hub.read() as tx:
            calls = observed_calls.in_checkout(tx, observer.scope_of(str(shop)))
        assert not any(authors.possible(calls, "", changed) for changed in times)


def test_a_change_under_two_agents_commands_is_put_down_to_neither(backend, frontend, shop, person):
    backend.write("src/db.py", WORK)
    begin(backend, "long")
    script(frontend, "echo whose > src/db.py")
    backend.call("after_tool", call="long")
    assert [(change.by, change.cause) for change in person.recover(list=True)] == [(None, "overlap")]
    assert "it is not known who did it" in frontend.collect()
    assert "may be your own change" in backend.collect()
    person.recover()
    assert (shop / "src/db.py").read_text() == WORK


def test_a_background_command_is_caught_at_a_later_hook_and_only_while_it_runs(
    backend, frontend, shop, person, run
):
    backend.write("src/db.py", WORK)
    begin(frontend, "1", command="./script", background=True)
    with subprocess.Popen(["bash", "-c", "read; echo late > src/db.py"], stdin=subprocess.PIPE) as job:
        frontend.call("after_tool", call="1")
        job.communicate(b"\n")
    assert "your background command" in frontend.collect()
    assert "+late" in backend.collect()
    person.recover()
    assert (shop / "src/db.py").read_text() == WORK
    (shop / "src/db.py").write_text("the user's\n")
    script(frontend, "true")
    assert [change.cause for change in person.recover(list=True)] == ["recovery", "background"]


def test_a_call_whose_end_is_never_reported_is_caught_when_its_turn_or_host_ends(backend, frontend, shop):
    backend.write("src/db.py", WORK)
    frontend.report(working=True)
    begin(frontend, "failed")
    (shop / "src/db.py").write_text("by a failed call\n")
    frontend.report(working=False)
    assert "+by a failed call" in backend.collect()
    begin(frontend, "killed")
    (shop / "src/db.py").write_text("by a killed call\n")
    frontend.plugin.kill()
    assert "+by a killed call" in backend.write("README.md")


def test_the_report_is_in_the_result_despite_parallel_calls_and_waiting_mail(backend, frontend, alice):
    backend.write("src/db.py", WORK)
    for _ in range(3):
        alice.send("frontend", "x" * 7_000)
    begin(frontend, "first")
    begin(frontend, "second")
    frontend.call("after_tool", call="first")
    assert frontend.call("collect")["mark"]
    os.unlink("src/db.py")
    frontend.call("after_tool", call="second")
    assert "src/db.py (deleted)" in frontend.call("collect")["text"]


def test_work_done_by_a_script_is_protected_even_after_its_author_has_gone(backend, plugin, shop, person):
    script(backend, "echo scripted > src/new.py")
    frontend = plugin().open("frontend")
    assert "backend: src/new.py" in frontend.shell("git clean -fd")
    backend.plugin.kill()
    assert not frontend.shell("git clean -qfd")
    assert "src/new.py (deleted), which belongs to backend" in frontend.collect()
    person.recover("src/new.py")
    assert (shop / "src/new.py").read_text() == "scripted\n"


def test_work_stays_protected_when_its_folder_is_renamed(backend, frontend, shop, person):
    backend.write("src/auth/login.py", WORK)
    script(backend, "sleep 0.05; mv src/auth src/login")
    script(frontend, "git clean -qfd")
    person.recover()
    assert (shop / "src/login/login.py").read_text() == WORK


def test_a_lone_agents_script_edits_reach_the_feed_and_nothing_is_copied(backend, person, home):
    script(backend, "echo scripted > src/new.py")
    eventually(lambda: [event.action for event in person.feed(kind="edit")] == ["edited src/new.py"])
    assert not (home / copies.FOLDER).exists()


def test_files_outside_git_are_protected_too(plugin, user, monkeypatch, person):
    (user / "plain").mkdir()
    monkeypatch.chdir(user / "plain")
    backend, frontend = plugin().open("backend"), plugin().open("frontend")
    backend.write("a.txt", "edited")
    script(backend, "printf scripted > b.txt")
    script(frontend, "rm a.txt b.txt")
    person.recover()
    assert [(user / "plain" / name).read_text() for name in ("a.txt", "b.txt")] == ["edited", "scripted"]


def test_a_file_over_the_size_limit_is_never_passed_in_silence(backend, frontend, shop, run):
    (shop / "big.bin").write_bytes(bytes(limits.COPY_BYTES + 1))
    backend.tool("peer_reserve", paths=["big.bin"])
    script(frontend, "true")
    assert "Tenfour has no copy of big.bin" in backend.collect()
    script(frontend, "echo small > big.bin")
    assert "had no copy of big.bin" in frontend.collect()
    assert "no copy" in run("recover", status=3).stderr
    assert (shop / "big.bin").read_text() == "small\n"


def test_work_comes_back_when_what_replaced_it_is_over_the_size_limit(backend, frontend, shop, person):
    backend.write("src/db.py", WORK)
    script(frontend, f"head -c {limits.COPY_BYTES + 1} /dev/zero > src/db.py")
    [recovered] = person.recover()
    assert (shop / "src/db.py").read_text() == WORK
    person.recover(id=recovered.undo_id)
    assert (shop / "src/db.py").read_bytes() == bytes(limits.COPY_BYTES + 1)


def test_copies_are_private_and_go_with_retention(backend, frontend, home, advance):
    backend.write("src/db.py", WORK)
    script(frontend, "echo clobbered > src/db.py")
    folder = home / copies.FOLDER
    assert {path.stat().st_mode & 0o077 for path in [folder, *folder.iterdir()]} == {0}
    backend.plugin.kill()  # A live agent's work stays watched.
    for days, kept in ((29, 1), (2, 0)):
        advance(days * 86_400)
        with tenfour.connect() as connection:
            assert len(connection.recover(list=True)) == kept
        assert len(list(folder.iterdir())) == 2 * kept


@pytest.mark.parametrize(
    ("old", "new", "current", "undone"),
    [
        (b"a\nb\n", b"x\nb\n", b"x\nB\n", b"a\nB\n"),
        (b"a\r\nb\r\n", b"b\r\n", b"b\r\nc", b"a\r\nb\r\nc"),
        (b"a", b"x\n", b"x\ny\n", b"a\ny\n"),
        (b"a\n", b"a\nx\n", b"w\na\nx\n", b"w\na\n"),
    ],
)
def test_undoing_keeps_a_change_to_a_neighbouring_line(old, new, current, undone):
    assert versions.undo(old, new, current) == (undone, True)


def test_only_a_command_that_plainly_reads_is_not_observed():
    assert authors.only_reads("cd src && git diff --stat | head -5; ls; git worktree list")
    writers = [
        "",
        "ls > a",
        "cat $(make)",
        "ls; make",
        "git diff --output=a",
        "ls & make",
        "catalog",
        "ls\nmake",
    ]
    assert [command for command in writers if authors.only_reads(command)] == []


@pytest.mark.parametrize(
    "commands",
    [
        "rm -r src; echo file > src",
        "rm -r src; mkdir -p ../other/auth; echo theirs > ../other/auth/login.py; ln -s ../other src",
        "cd src/auth; rm login.py; mkdir -p login.py/deep; echo x > login.py/deep/a",
    ],
)
def test_what_a_command_put_in_the_way_is_kept_and_cleared(backend, frontend, shop, person, commands):
    def state():
        return {
            path: data
            for path, data in repositories.contents(shop).items()
            if data and ".git" not in path.parts
        }

    backend.write("src/auth/login.py", WORK)
    script(frontend, commands)
    damaged = state()
    [recovered] = person.recover()
    assert (shop / "src/auth/login.py").read_text() == WORK
    assert not (shop / "src").is_symlink()
    person.recover(id=recovered.undo_id)
    assert state() == damaged
    assert (shop / "src").is_symlink() == ("ln -s" in commands)


def test_what_was_put_in_the_way_since_is_left_alone(backend, frontend, shop, run):
    backend.write("src/db.py", WORK)
    script(frontend, "rm -r src")
    wait_for_file_clock(time.time_ns())
    (shop / "src").write_text("written since\n")
    assert "The earlier version is in" in run("recover", status=3).stderr
    assert (shop / "src").read_text() == "written since\n"


def test_a_command_that_leaves_a_file_as_it_was_gains_no_share_in_it(backend, frontend, person):
    backend.write("src/db.py", WORK)
    script(frontend, "chmod -R u+w src; cp src/db.py .git/same; mv .git/same src/db.py")
    script(backend, "true")
    assert "backend: src/db.py" in frontend.shell("git commit -qam everything")
    script(backend, "echo more >> src/db.py")
    assert person.recover(list=True) == []


@pytest.mark.parametrize("command", ["mv ../built src", "ln -s ../built src"])
def test_a_folder_that_is_swapped_for_an_older_one_is_undone(backend, frontend, shop, user, person, command):
    repositories.write(user, {"built/auth/login.py": "older\n"})
    backend.write("src/auth/login.py", WORK)
    script(frontend, f"rm -r src; {command}")
    assert "which belongs to backend" in frontend.collect()
    person.recover()
    assert (shop / "src/auth/login.py").read_text() == WORK
