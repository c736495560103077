import pytest

import tenfour


@pytest.fixture
def shell(plugin):
    """The environment of a shell inside a host's session."""
    return {"TENFOUR_HOST": plugin().open("backend").plugin.token}


def test_the_caller_is_the_flag_the_session_the_environment_or_the_user(run, shell):
    def caller(*words, **env):
        return run.json("me", *words, **env)["name"]

    assert caller("--as", "flag", TENFOUR_AS="env", **shell) == "flag"
    assert caller(TENFOUR_AS="env", **shell) == "backend"
    assert caller(TENFOUR_AS="env", WALKIE_ID="walkie") == "env"
    assert caller(WALKIE_ID="walkie") == "walkie"
    assert caller() == caller(TENFOUR_HOST="deadhost") == "owner"


@pytest.mark.parametrize(
    "words",
    [
        ["held"],
        ["resume"],
        ["--as", "Owner", "me"],
        ["--as", "other", "held"],
        ["history", "--all"],
        ["me", "--policy", "accept"],
    ],
    ids=" ".join,
)
def test_a_sessions_shell_cannot_do_what_is_for_the_user(run, shell, words):
    run("me", "--policy", "hold", **shell)
    assert "for the user" in run(*words, status=3, **shell).stderr
    run(*words)


def test_among_several_sessions_a_shell_belongs_to_the_one_running_a_command(run, plugin):
    host = plugin()
    _, two = host.open("one"), host.open("two")
    assert "--as" in run("me", status=2, TENFOUR_HOST=host.token).stderr
    two.call("before_tool", call="1", tool="terminal", arguments={"command": "sh script"}, folder="/")
    assert run.json("me", TENFOUR_HOST=host.token)["name"] == "two"


def test_home_overrides_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("TENFOUR_HOME", str(tmp_path / "unused"))
    with tenfour.connect("alice", home=tmp_path / "given") as alice:
        assert alice.status().home == str(tmp_path / "given")
    assert not (tmp_path / "unused").exists()
