"""What each real host's model is told of a peer in its checkout."""

import pytest

from .helpers import every_host, outcome

pytestmark = pytest.mark.slow


def test_a_read_does_not_count_for_a_write_in_the_same_reply(host, model, plugin, shop):
    window = host.cli(model)
    plugin().open("backend").write("src/db.py", "one\ntwo\nTHEIR WORK\n")
    replace = window.shell("echo mine > src/db.py")
    # The command in between gives the read time to end, where a host runs calls side by side.
    calls = window.read("src/db.py") + window.shell("git status") + replace
    assert "backend changed src/db.py" in outcome(window, calls, "all at once")
    assert "THEIR WORK" in (shop / "src/db.py").read_text()

    outcome(window, replace, "replace it after all")
    assert (shop / "src/db.py").read_text() == "mine\n"


@every_host
def test_a_stale_write_is_stopped_until_the_file_is_read(host, model, plugin, shop):
    window = host.cli(model)
    outcome(window, window.read("src/db.py"), "look first")
    peer = plugin().open("backend")
    peer.write("src/db.py", "one\ntwo\nTHEIR WORK\n")
    assert "backend holds nothing yet" in window.turn("who is new?").latest

    by_shell = window.shell("echo mine > src/db.py")
    assert "+THEIR WORK" in outcome(window, by_shell, "try the shell")
    assert "until you have read the file" in outcome(window, by_shell, "try that again")

    peer.write("src/db.py", "one\ntwo\nMORE WORK\n")
    stale = window.write("src/db.py", "mine\n")
    for prompt in ("write it", "repeat it"):
        said = outcome(window, stale, prompt)
        # Claude Code has a check of its own, which comes before any hook.
        assert "backend changed src/db.py" in said or (host.name == "claude" and "modified since" in said)
        assert "MORE WORK" in (shop / "src/db.py").read_text()

    outcome(window, window.read("src/db.py"), "look again")
    outcome(window, stale if host.WRITE_REPLACES else by_shell, "replace it after all")
    assert (shop / "src/db.py").read_text() == "mine\n"
