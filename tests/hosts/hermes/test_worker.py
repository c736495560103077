"""Real Hermes as a worker."""

import json
import shlex

import psutil
import pytest

from tests.rig.model import call, say

pytestmark = pytest.mark.slow

GOAL = "Look after the café's secret-recipe"


def run_goal(run, hermes, model, home, command, status=0, **env):
    home.mkdir(0o700, exist_ok=True)
    (home / "config.toml").write_text(f"[crew.workers.hermes]\ncommand = {json.dumps(command)}")
    flow = {"name": "test", "version": "1.0.0", "steps": [{"id": "a", "goal": GOAL, "agent": "hermes"}]}
    (hermes.home / "flow.json").write_text(json.dumps(flow))
    return run.json("run", "flow.json", status=status, **hermes.environment(model, **env))


def test_the_prompt_is_on_no_command_line(hermes, model, run, home):
    command_lines = []

    def look(request):
        for process in psutil.process_iter(["cmdline"]):
            command_lines.append(" ".join(process.info["cmdline"] or ()))
        return call("terminal", command='echo "path=[$PYTHONPATH]"')

    model.on(GOAL, look)
    model.on("path=[", say("Done."))
    result = run_goal(run, hermes, model, home, hermes.command, PYTHONPATH="/mine")
    assert result["output"] == "Done."
    assert [line for line in command_lines if f"{hermes.command[0]} chat" in line]
    assert not [line for line in command_lines if "secret-recipe" in line]
    assert "path=[/mine]" in model.saw("path=[").latest


def test_a_launcher_that_clears_pythonpath_works_or_is_told_what_to_do(hermes, model, run, home):
    launcher = ["sh", "-c", f'unset PYTHONPATH; exec {shlex.join(hermes.command)} "$@"', "hermes"]
    if "--query-file" in hermes.run("chat", "--help").stdout:
        assert run_goal(run, hermes, model, home, launcher)["output"] == "ok"
    else:
        assert "hermes update" in run_goal(run, hermes, model, home, launcher, status=1)["error"]["message"]
        assert not model.requests
