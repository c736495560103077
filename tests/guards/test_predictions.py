"""What the guard blocks before a command runs, what it lets through, and what it says at a limit."""

import pytest

from tenfour.guards.parsers.bash import MAX_LENGTH
from tests.rig import repositories


@pytest.fixture
def backend(shop, plugin):
    """An agent that holds src/auth, and has an uncommitted edit there."""
    repositories.commit(shop, {".gitignore": "build/\n*.log\n", "skeleton/src/extra.py": "extra\n"})
    repositories.write(shop, {"src/auth/build/out.bin": "built\n"})
    window = plugin().open("backend")
    window.tool("peer_reserve", paths=["src/auth"])
    window.write("src/auth/login.py", "the peer's\n")
    return window


@pytest.fixture
def frontend(shop, plugin):
    return plugin().open("frontend")


@pytest.mark.parametrize(
    "command",
    [
        "git add --all ':(exclude)src/auth' && git add ':^src'",
        "cd src && git add :/docs",
        'page=$(echo README.md); git add "$page"',
        'scratch=$(mktemp -d -p ..); cd "$scratch" && git init -q && git add --all',
        "git worktree add -q nested && cd nested && git reset -q --hard",
        "cp -a skeleton/. .",
        "rm -r src/auth/build; rm -f src/auth/*.log",
        "git clean -qfdx",
        "git switch -qc topic main",
    ],
)
def test_a_command_that_leaves_a_peers_work_alone_is_allowed(backend, frontend, shop, command):
    assert not frontend.shell(command)
    assert (shop / "src/auth/login.py").read_text() == "the peer's\n"


def test_those_commands_are_blocked_when_they_do_reach_it(backend, frontend, shop):
    repositories.write(shop, {"skeleton/src/auth/login.py": "template\n"})
    for command in (
        "git add --all ':!docs'",
        "cd docs && git add :/src",
        "cp -a skeleton/. .",
        'cd docs; cd "$(git rev-parse --show-toplevel)"; echo > src/auth/login.py',
    ):
        assert "backend" in frontend.shell(command)


def test_ignored_files_are_no_cache_if_a_peer_reserved_or_wrote_them(backend, frontend, shop):
    repositories.write(shop, {"build/app.bin": "built\n"})
    backend.tool("peer_reserve", paths=["build"])
    assert "backend" in frontend.shell("rm -r build")
    assert "backend: build/app.bin)" in frontend.shell("git clean -fdX")
    backend.write("src/auth/build/notes.txt")
    assert "backend" in frontend.shell("rm -r src/auth/build")


def test_a_loop_over_too_many_files_does_not_hide_a_reset(backend, frontend, shop):
    repositories.write(shop, {f"data/{number}.txt": "" for number in range(400)})
    loop = "for a in data/*; do for b in data/*; do :; done; done"
    assert "backend: src/auth/login.py" in frontend.shell(f"git reset --hard; {loop}")
    assert "backend: src/auth/login.py" in frontend.shell(f"{loop}; git reset --hard")


def test_a_caller_is_told_when_a_limit_cut_the_check_short(backend, frontend):
    assert not frontend.attempt("terminal", command="make " + "x" * MAX_LENGTH)
    assert "was not fully checked" in frontend.collect()
