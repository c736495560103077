import json
import tomllib

import pytest

from tests.rig.repositories import contents, write

THEIR_HOOK = {"hooks": [{"type": "command", "command": "notify-send done"}]}
SETTINGS = {
    ".claude/settings.json": '{\n\t"hooks": {"Stop": [' + json.dumps(THEIR_HOOK) + '], "SessionEnd": []},\n'
    '\t"model": "m"\n}',
    ".claude.json": '\ufeff{\r\n  "theme": "dark",\r\n  "mcpServers": {}\r\n}\r\n',
    ".codex/config.toml": '# Mine.\nmodel = "m"  # fast\n\n[mcp_servers.other]\ncommand = "x"\n\n'
    "[tui]\nanimations = false",
    ".pi/agent/settings.json": "{}",
    ".hermes/config.yaml": "model: m\n",
}


@pytest.fixture
def settings(user):
    """Returns a function that gives every file of the hosts."""
    write(user, SETTINGS)
    return lambda: {
        path: data
        for path, data in contents(user).items()
        if data is not False and ".tenfour" not in path.parts
    }


def changed(run, *words, **options):
    return [
        outcome["host"] for outcome in run.json("setup", *words, **options)["hosts"] if outcome["changes"]
    ]


def test_setup_finds_every_host_changes_nothing_twice_and_is_undone_byte_for_byte(run, settings, user):
    before = settings()
    assert str(user / ".codex/hooks.json") in run("setup", "--dry-run").stdout
    assert settings() == before
    assert changed(run) == ["hermes", "claude", "codex", "pi"]
    after = settings()
    assert json.loads(after[user / ".claude/settings.json"])["hooks"]["Stop"][0] == THEIR_HOOK
    toml = after[user / ".codex/config.toml"].decode()
    assert all(line in toml for line in SETTINGS[".codex/config.toml"].splitlines())
    assert set(tomllib.loads(toml)["mcp_servers"]) == {"other", "tenfour"}
    assert "trust" not in toml
    assert changed(run) == []
    assert settings() == after
    assert len(changed(run, "--remove")) == 4
    assert settings() == before
    assert changed(run, "--remove") == []


def test_after_the_user_edits_only_ours_is_taken_out(run, settings, user):
    run("setup")
    claude, codex = user / ".claude/settings.json", user / ".codex/config.toml"
    claude.write_text(claude.read_text().replace('"m"', '"newer"'))
    codex.write_text(
        codex.read_text().replace(
            "[mcp_servers.tenfour]\n",
            "# Added later.\n[later]\nx = 1\n\n[mcp_servers.tenfour]\nenabled = true\n",
        )
    )
    assert changed(run) == []
    run("setup", "--remove")
    assert json.loads(claude.read_text()) == {"hooks": {"Stop": [THEIR_HOOK]}, "model": "newer"}
    assert "tenfour" not in codex.read_text()
    assert all(
        kept in codex.read_text() for kept in ("# Mine.", "# Added later.", "x = 1", "[mcp_servers.other]")
    )


def test_a_linked_file_stays_a_link(run, settings, user):
    link = user / ".claude/settings.json"
    link.rename(target := user / "dotfiles.json")
    link.symlink_to(target)
    run("setup", "claude")
    assert (link.is_symlink(), "# tenfour" in target.read_text()) == (True, True)
    run("setup", "claude", "--remove")
    assert (link.is_symlink(), target.read_text()) == (True, SETTINGS[".claude/settings.json"])


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (".claude.json", "{// a comment\n}"),
        (".claude/settings.json", '{"hooks": []}'),
        (".codex/config.toml", "[unclosed"),
        (".codex/config.toml", "mcp_servers = 1"),
    ],
)
def test_a_file_that_cannot_be_parsed_is_named_and_its_host_is_left_alone(run, settings, user, file, text):
    (user / file).write_text(text)
    host = file.split("/")[0].removesuffix(".json")

    def its_files():
        return {path: data for path, data in settings().items() if host in str(path.relative_to(user))}

    before = its_files()
    done = run("setup", status=2)
    assert str(user / file) in done.stderr
    assert its_files() == before
    assert "pi: write" in done.stdout


def test_a_project_is_set_up_without_touching_the_users_settings(run, settings, shop):
    before = settings()
    assert changed(run, "--project", cwd=shop / "src") == ["claude", "codex", "pi"]
    assert all(path.is_relative_to(shop) for path, _ in settings().items() ^ before.items())
    assert "claude (this project): wired" in run("doctor", status=1).stdout  # `codex` is not on PATH.
    run("setup", "--project", "--remove")
    assert settings() == before


@pytest.mark.parametrize(
    "text",
    [
        'mcp_servers.a.command = "x"\nmodel = "m"\n',
        'mcp_servers = {a = {command = "x"}}\nmodel = "m"\n',
        'model = "m"\r\n[mcp_servers.tenfour]\r\ncommand = "mine"\r\n# About the TUI.\r\n[tui]\r\n',
    ],
)
def test_toml_of_any_layout_keeps_its_meaning(run, settings, user, text):
    file = user / ".codex/config.toml"
    file.write_bytes(text.encode())
    run("setup", "codex")
    after = tomllib.loads(file.read_text())
    assert (after["model"], "--host" in after["mcp_servers"]["tenfour"]["args"]) == ("m", True)
    assert ("# About" in file.read_text()) == ("# About" in text)
    run("setup", "codex", "--remove")
    assert file.read_bytes() == text.encode()


def test_a_hook_that_the_user_put_in_our_group_stays(run, settings, user):
    file, theirs = user / ".claude/settings.json", {"type": "prompt", "prompt": "Is it safe? \uffff"}
    run("setup", "claude")
    edited = json.loads(file.read_text())
    edited["hooks"]["PreToolUse"][0]["hooks"].append(theirs)
    file.write_text(json.dumps(edited, ensure_ascii=False))
    assert changed(run, "claude") == []
    run("setup", "claude", "--remove")
    assert json.loads(file.read_text())["hooks"]["PreToolUse"] == [{"hooks": [theirs]}]


def test_a_setup_that_fails_halfway_says_what_it_changed_and_what_it_could_not(run, user):
    (user / ".claude").mkdir(exist_ok=True)
    (user / "store").touch()  # No folder, so that not even root can write there.
    (user / ".claude.json").symlink_to("store/claude.json")
    [outcome] = run.json("setup", "claude", status=2)["hosts"]
    assert ["settings.json" in change for change in outcome["changes"]] == [True]
    assert f"in {user}/.claude.json (" in outcome["error"]
