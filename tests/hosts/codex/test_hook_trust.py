"""Codex records its trust in a hook by the hook's position, which taking ours out must not disturb."""

import json

import pytest

from tests.rig.repositories import write

pytestmark = pytest.mark.slow


def marking(name):
    return {"type": "command", "command": f"touch ran-{name}"}


def hooks_that_run(codex, model):
    """`codex exec` passes over a hook that is not trusted."""
    codex.run("exec", "go on", model=model)
    return sorted(path.name.removeprefix("ran-") for path in codex.cwd.glob("ran-*"))


@pytest.mark.parametrize("scope", [[], ["--project"]], ids=["user", "project"])
def test_removal_leaves_the_users_hooks_as_trusted_as_they_were(set_up, run, model, shop, scope):
    codex = set_up("codex")
    run("setup", "codex", *scope, cwd=shop)
    file = (shop / ".codex" if scope else codex.folder) / "hooks.json"
    settings = json.loads(file.read_text())
    settings["hooks"]["UserPromptSubmit"].append({"hooks": [marking("after")]})
    settings["hooks"]["SessionStart"][0]["hooks"].append(marking("in-our-group"))
    file.write_text(json.dumps(settings))
    codex.cli(model, trust=True).quit()
    settings["hooks"]["UserPromptSubmit"].append({"hooks": [marking("never-trusted")]})
    file.write_text(json.dumps(settings))

    run("setup", "codex", "--remove", *scope, cwd=shop)
    assert "tenfour" not in file.read_text()
    assert hooks_that_run(codex, model) == ["after", "in-our-group"]


def test_replacing_an_outdated_hook_of_ours_moves_only_that_files_records(run, user):
    outdated = {"type": "command", "command": "old # tenfour"}
    hooks = {"hooks": {"Stop": [{"hooks": [outdated]}, {"hooks": [marking("after")]}]}}

    def records(ours, theirs):
        return (
            f'[hooks.state."{user}/.codex/hooks.json:stop:{ours}:0"]\r\ntrusted_hash = "ours"\r\n'
            f"[hooks.state.'{user}/.codex/hooks.json:stop:{theirs}:0']  # Mine.\r\nenabled = false\r\n"
            '[hooks.state."/elsewhere/hooks.json:stop:1:0"]\r\ntrusted_hash = "other"\r\n'
        )

    write(user, {".codex/hooks.json": json.dumps(hooks), ".codex/config.toml": records(0, 1)})
    run("setup", "codex")
    assert (user / ".codex/config.toml").read_bytes().decode().startswith(records(1, 0))
