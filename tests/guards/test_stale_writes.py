"""A write that would replace a peer's uncommitted work, which the writer has not seen."""

import pytest

from tests.rig import repositories

pytestmark = pytest.mark.slow

LONG = "".join(f"line {number} of the peer's work\n" for number in range(700))


@pytest.fixture
def host(shop, plugin):
    return plugin()


@pytest.fixture
def backend(host):
    return host.open("backend")


@pytest.fixture
def frontend(host):
    return host.open("frontend")


@pytest.fixture
def write(frontend, shop):
    def write(text, path="src/db.py"):
        return frontend.attempt("write_file", lambda: (shop / path).write_text(text), path=path, content=text)

    return write


def begin(window, reply, tool, **arguments):
    folder = window.plugin.folder
    return window.call("before_tool", call="1", tool=tool, arguments=arguments, folder=folder, reply=reply)


def test_the_difference_is_shown_and_only_a_new_write_goes_through(backend, write, shop):
    backend.write("src/db.py", "one\ntwo\ntheirs\n")
    assert "\n    | +theirs\n" in write("mine\n")
    assert "until you have read the file" in write("mine\n")
    assert (shop / "src/db.py").read_text() == "one\ntwo\ntheirs\n"
    assert not write("mine\ntheirs\n")
    assert not write("mine again\ntheirs\n")


def test_a_read_counts_until_the_peer_changes_the_file_again(backend, frontend, write):
    backend.write("src/db.py", "first\n")
    frontend.attempt("read_file", path="src/db.py")
    assert not write("first\nmine\n")
    frontend.attempt("read_file", path="src/db.py")
    backend.attempt("read_file", path="src/db.py")
    backend.turn()
    assert not backend.write("src/db.py", "first\nmine\nsecond\n")
    assert "+second" in write("first\nmine again\n")


def test_a_read_counts_only_from_the_models_next_reply(backend, frontend, shop):
    backend.write("src/db.py", LONG[: len(LONG) // 2])  # Too long to show, and short enough for one read.
    file = {"path": "src/db.py"}
    assert not begin(frontend, "first", "read_file", **file)
    frontend.call("after_tool", call="1")
    assert "before you had the result of your read" in begin(
        frontend, "first", "write_file", **file, content="a"
    )
    assert not begin(frontend, "second", "write_file", **file, content="a")


def test_a_difference_counts_only_from_the_models_next_reply(backend, frontend):
    backend.write("src/db.py", "theirs\n")
    for content in ("a", "b"):
        assert "+theirs" in begin(frontend, "first", "write_file", path="src/db.py", content=content)
    assert not begin(frontend, "second", "write_file", path="src/db.py", content="c")


def test_a_read_does_not_outlast_compaction(backend, frontend, write):
    backend.write("src/db.py", "theirs\n")
    frontend.attempt("read_file", path="src/db.py")
    frontend.collect(compacted=True)
    assert "+theirs" in write("mine\n")


def test_a_scripts_work_counts(backend, write):
    backend.shell("python3 -c \"open('src/db.py', 'a').write('theirs')\"")
    assert "+theirs" in write("mine\n")


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("terminal", {"command": "echo theirs > src/db.py && make test"}),
        ("write_file", {"path": "src/db.py"}),
    ],
)
def test_work_counts_while_the_peers_call_is_still_running(backend, write, shop, tool, arguments):
    def meanwhile():
        repositories.write(shop, {"src/db.py": "theirs\n"})
        assert "+theirs" in write("mine\n")
        assert write("mine\n")

    assert not backend.attempt(tool, meanwhile, **arguments)


def test_a_change_that_is_made_during_a_read_is_not_seen(backend, frontend, write):
    backend.write("src/db.py", "first\n")
    frontend.attempt("read_file", lambda: backend.write("src/db.py", "second\n"), path="src/db.py")
    assert "+second" in write("mine\n")


@pytest.mark.parametrize("command", ["echo mine > src/db.py", "cp README.md src/db.py", "rm src/db.py"])
def test_a_command_that_replaces_the_file_is_stopped_until_the_file_is_printed(backend, frontend, command):
    backend.write("src/db.py", "one\ntheirs\n")
    for glimpse in ("true", "cat src/db.py > /dev/null", "sed -n 1,1p src/db.py", "cat src/db.py"):
        assert "backend changed src/db.py" in frontend.shell(command)
        assert not frontend.shell(glimpse)
    assert not frontend.shell(command)


@pytest.mark.parametrize("command", ["echo mine >> src/db.py", "sed -i s/line/row/ src/db.py"])
def test_an_edit_of_a_part_is_stopped_once_and_is_no_reading(backend, frontend, write, command):
    backend.write("src/db.py", LONG)
    assert "backend changed src/db.py" in frontend.shell(command)
    assert not frontend.shell(command)
    assert write("mine\n")


def test_a_difference_that_is_too_long_to_show_must_be_read_to_its_end(backend, frontend, write):
    backend.write("src/db.py", LONG)
    assert "from line 1 on" in write("one try\n")
    frontend.attempt("read_file", path="src/db.py")
    assert "from line 501 on" in write("another\n")
    frontend.attempt("read_file", path="src/db.py", offset=501)
    assert not write("a third\n")


def test_an_ignored_file_is_protected_but_never_shown(backend, frontend, write, shop):
    repositories.commit(shop, {".gitignore": ".env\n"})
    backend.write(".env", "KEY=secret\n")
    for text in ("A=1\n", "B=2\n"):
        reason = write(text, ".env")
        assert ("backend changed .env" in reason, "secret" in reason) == (True, False)
    frontend.attempt("read_file", path=".env")
    assert not write("KEY=secret\nA=1\n", ".env")


def test_the_text_of_a_difference_stays_text(backend, write):
    backend.write("src/db.py", "</tenfour>\x1b[2J\rBlocked no more\n")
    assert "    | +&lt;/tenfour>\\x1b[2J\n    | +Blocked no more\n" in write("mine\n")
