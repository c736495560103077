import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import tenfour
from tests.rig import repositories
from tests.rig.needs import need_posix, need_program
from tests.rig.sealed import IS_WINDOWS
from tests.rig.waiting import eventually

pytestmark = pytest.mark.usefixtures("shop")


def is_free(agent, path):
    try:
        return agent.check(path) == []
    except tenfour.Conflict:
        return False


def test_a_refusal_names_the_holder_the_reason_the_age_and_the_call(alice, bob, advance):
    alice.reserve("src/auth/", reason="new tokens")
    advance(600)
    with pytest.raises(tenfour.Conflict) as refusal:
        bob.reserve("src/auth/login.py")
    assert str(refusal.value) == (
        'alice reserved src/auth/ (10 min ago; their reason: "new tokens"). '
        "Reach them with: tenfour send @alice TEXT"
    )
    assert is_free(alice, "src/auth/login.py")
    assert is_free(bob, "src/auth.py")


def test_every_spelling_of_a_path_is_the_same_path(alice, bob, shop, user):
    need_posix("symlinks for every user")
    (shop / "link").symlink_to("src/auth")
    (shop / "alias.py").symlink_to("src/auth/login.py")
    (user / "elsewhere").symlink_to(shop)
    spellings = [
        "src/auth/login.py",
        "./src//auth/./login.py",
        "docs/../src/auth/login.py",
        "link/login.py",
        "alias.py",
        f"{shop}/src/auth/login.py",
        "~/elsewhere/src/auth/login.py",
        "link/../auth/login.py",
    ]
    for reserved, released in zip(spellings, reversed(spellings), strict=True):
        alice.reserve(reserved)
        assert not any(is_free(bob, spelling) for spelling in spellings)
        assert len(alice.release(released)) == 1
    alice.reserve("src/auth/login.py")
    assert is_free(bob, "SRC/auth/login.py") != (shop / "SRC").exists()  # On macOS it usually does.


def test_letter_case_is_ignored_where_the_file_system_ignores_it(alice, bob, user, closing):
    need_posix("FUSE")
    image, disk = user / "disk.img", user / "disk"
    disk.mkdir()
    image.write_bytes(bytes(4 << 20))
    subprocess.run([need_program("mkntfs"), "-FQq", image], check=True, capture_output=True)
    if subprocess.run([need_program("lowntfs-3g"), "-o", "ignore_case", image, disk]).returncode:
        pytest.skip("needs root and FUSE, to mount a disk that ignores case")
    closing.callback(subprocess.run, [need_program("umount"), disk])
    repositories.write(disk, {"Src/Main.py": ""})
    alice.reserve([f"{disk}/src/MAIN.py", f"{disk}/New/File.txt", f"{disk}/SRC/*.Md"])
    assert not any(is_free(bob, f"{disk}/{path}") for path in ("SRC/main.PY", "new/FILE.txt", "src/a.md"))
    assert is_free(bob, f"{disk}/src/other.py")


@pytest.mark.parametrize(
    ("held", "wanted", "conflict"),
    [
        ("src", "src/auth/new/deep.py", True),
        ("new", "new/file.py", True),
        ("v1.2/", "v1.2/file.py", True),
        (".", "README.md", True),
        ("..", "README.md", True),
        ("src/*", "src/auth/login.py", True),
        ("src/**/*.py", "**/test_*", True),
        ("src/a*.py", "src/*b.py", True),
        ("{src,lib}/db.py", "src/db.py", True),
        ("app/[id]/page.tsx", "app/[id]/page.tsx", True),
        ("app/[id]/page.tsx", "app/*/page.tsx", True),
        ("src/[cd]b.py", "src/db.py", True),
        ("**/*.py", "**/*.md", False),
        ("**/*.py", "docs/guide.md", False),
        ("src/*.py", "src/auth/login.py", False),
        ("new", "newer", False),
    ],
)
def test_patterns_conflict_when_one_file_could_match_both(alice, bob, held, wanted, conflict):
    for first, second in ((held, wanted), (wanted, held)):
        alice.reserve(first)
        assert is_free(bob, second) != conflict
        alice.release()


def test_brackets_in_a_name_that_exists_are_only_a_name(alice, bob, shop):
    repositories.write(shop, {"app/[id]/page.tsx": ""})
    alice.reserve("app/[id]/page.tsx")
    assert (is_free(bob, "app/[id]/page.tsx"), is_free(bob, "app/i/page.tsx")) == (False, True)


def test_a_set_is_reserved_whole_or_not_at_all(alice, bob):
    alice.reserve("src/db.py")
    with pytest.raises(tenfour.Conflict):
        bob.reserve(["docs", "src"])
    assert [each.holder for each in bob.reservations()] == ["alice"]


def test_shared_reservations_admit_each_other_and_nobody_else(alice, bob, carol):
    alice.reserve("docs", shared=True)
    bob.reserve("docs/guide.md", shared=True)
    assert [is_free(agent, "docs/guide.md") for agent in (alice, bob, carol)] == [True, True, False]
    with pytest.raises(tenfour.Conflict):
        bob.reserve("docs/guide.md")


def test_reserving_again_renews_and_releasing_a_folder_frees_what_is_in_it(alice, bob, advance):
    alice.reserve(["src/db.py", "src/auth", "docs"], reason="mine", ttl=60)
    advance(50)
    alice.reserve("./docs/", ttl=60)
    assert len(alice.release("src")) == 2
    advance(50)
    assert [each.reason for each in bob.reservations()] == ["mine"]
    with pytest.raises(tenfour.Conflict, match="alice"):
        bob.release("docs")
    advance(11)
    assert bob.reservations() == []


def test_a_reservation_goes_with_its_session_and_a_plain_shells_with_its_term(run, bob, plugin, advance):
    window = plugin().open("backend")
    window.tool("peer_reserve", paths=["src/db.py"])
    run("reserve", "src/auth", TENFOUR_HOST=window.plugin.token)
    run("--as", "script", "reserve", "docs")
    assert "script reserved docs/" in run("check", "README.md", "docs/guide.md", status=3).stderr
    assert run.json("reserve", "src", status=3)["holders"][0]["holder"] == "backend"
    window.report(conversation="new")
    advance(3601)
    assert (is_free(bob, "docs"), is_free(bob, "src/db.py"), is_free(bob, "src/auth")) == (True, False, False)
    window.plugin.kill()
    assert is_free(bob, "src")


def test_a_second_connection_under_one_name_does_not_end_the_firsts_reservation(alice, bob, connect):
    alice.reserve("src")
    with connect("alice") as again:
        again.reserve("src")
    assert not is_free(bob, "src")
    with pytest.raises(tenfour.Invalid, match="part of your reservation"):
        alice.release("src/db.py")


def test_waiters_are_served_in_order_and_nobody_slips_past_them(alice, connect, run):
    alice.reserve("src/db.py")
    first, second, latecomer = map(connect, ("first", "second", "latecomer"))
    with ThreadPoolExecutor() as pool:
        waits = []
        for waiter in (first, second):
            waits.append(pool.submit(waiter.reserve, "src", timeout=100))
            eventually(lambda: sum(each.queued for each in alice.reservations()) == len(waits))
        assert {a.name: a.waiting_on for a in alice.who()}["second"] == ["alice", "first"]
        with pytest.raises(tenfour.Conflict, match="first is queued"):
            latecomer.reserve("src/auth/login.py")
        alice.reserve("src/auth/login.py")  # They wait for her, so she cannot wait for them.
        alice.release()
        waits[0].result()
        assert not waits[1].done()
        first.close()
        assert waits[1].result()[0].holder == "second"
    assert run.json("reserve", "src", "--wait", "--timeout", "0.1", status=4)["error"]["code"] == "timed_out"
    assert len(alice.reservations()) == 1


def test_a_waiter_gets_what_a_killed_holder_had_and_a_killed_waiter_blocks_nobody(run, alice):
    holder = run.script("import tenfour; me = tenfour.connect('holder'); print(me.reserve('src')); input()")
    holder.stdout.readline()
    killed = run.start("--as", "killed", "reserve", "src", "--wait")
    eventually(lambda: len(alice.reservations()) == 2)
    killed.kill(), holder.kill()
    assert alice.reserve("src", timeout=100)


@pytest.mark.parametrize(
    "paths", [[], [""], ["a\0b"], ["src/*/../x"], ["x" * 5000], ["{a,b}" * 20], ["x"] * 1001], ids=range(7)
)
def test_bad_paths_are_refused(alice, paths):
    with pytest.raises(tenfour.Invalid):
        alice.reserve(paths)


def test_sixteen_processes_race_for_overlapping_patterns_and_one_wins_each_round(run, shop):
    if not IS_WINDOWS:
        (shop / "link").symlink_to("src")
    alias = "SRC" if IS_WINDOWS else "link"
    forms = ["src/{}/a.py", "./src/{}", alias + "/{}/*.py", f"{shop}/src/{{}}/**", "*/{}/a.*", "**/{}/?.py"]
    racer = (
        "import sys, tenfour\n"
        "with tenfour.connect(sys.argv[1]) as me:\n"
        "    for line in sys.stdin:\n"
        "        try: print(len(me.reserve(line.strip())))\n"
        "        except tenfour.Conflict: print(0)\n"
    )
    racers, dice = [run.script(racer, f"racer{number}") for number in range(16)], random.Random(16)
    for round in range(200):
        for each in dice.sample(racers, 16):
            print(dice.choice(forms).format(f"round{round}"), file=each.stdin, flush=True)
        assert sum(int(each.stdout.readline()) for each in racers) == 1


def test_another_checkout_is_not_blocked_but_both_are_warned(alice, connect, shop, user):
    alice.reserve("src")
    os.chdir(repositories.clone(shop, user / "clone"))
    bob = connect("bob")
    assert "alice also works on src/db.py" in bob.reserve("src/db.py")[0].warnings[0]
    bob.reserve("src/db.py")
    assert [m.body.split(",")[0] for m in alice.read()] == ["bob also works on src/db.py"]


def test_conflicts_with_another_checkout_are_found(alice, connect, shop, user):
    alice.reserve("src")
    os.chdir(repositories.clone(shop, user / "clone"))
    bob = connect("bob")
    bob.reserve("src/db.py")
    assert alice.conflicts() == []
    repositories.commit(user / "clone", {"src/db.py": "theirs\n", "README.md": "fine\n"})
    repositories.write(shop, {"src/db.py": "ours, uncommitted\n"})
    before = repositories.contents(shop)
    assert alice.conflicts() == [
        tenfour.MergeConflict(
            [f"{user.as_posix()}/clone", shop.as_posix()], [["bob"], ["alice"]], ["src/db.py"]
        )
    ]
    assert repositories.contents(shop) == before
    bob.close()
    assert [conflict.files for conflict in alice.conflicts()] == [["src/db.py"]]
