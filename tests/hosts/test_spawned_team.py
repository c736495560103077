"""Real hosts that `spawn` started get their first task as mail, and work as a team."""

import json
import shlex

import pytest

from tests.rig import repositories
from tests.rig.model import call
from tests.rig.repositories import git
from tests.rig.terminal import Terminal

pytestmark = pytest.mark.slow


@pytest.fixture
def spawn(home, shop, closing):
    """Types `tenfour spawn` in a tmux window of the test's own server, and shows the window that it opens."""

    def spawn(host, model, name, task):
        with (home / "config.toml").open("a") as settings:
            command = json.dumps([*host.command, *host.flags(model)])
            settings.write(f"[crew.workers.{host.name}]\ncommand = {command}\n")
        terminal = closing.enter_context(Terminal(host.environment(model), shop))
        spawning = shlex.join(["tenfour", "spawn", host.name, task, "--name", name, "--worktree"])
        terminal.type(f"tmux set -g remain-on-exit on && {spawning} && tmux next-window")
        return terminal

    return spawn


def saw(terminal, model, text):
    return terminal.wait(lambda: [each for each in model.requests if text in each.latest], repr(text), 120)[0]


def test_two_spawned_hosts_take_tasks_share_a_note_and_land(set_up, spawn, new_model, shop, person):
    repositories.commit(shop, {".tenfour/config.toml": '[project]\ncheck = "! grep -r BUG src"\n'})
    person.trust()
    server = person.task_add("Write the server", files=["src/server.py"])
    client = person.task_add("Write the client", after=[server.id], files=["src/client.py"])
    claude, pi = set_up("claude"), set_up("pi")
    first, second = new_model(), new_model()

    def finish(file, content, task):
        return (
            f"echo {content} > src/{file} && git add src && git commit -qm 'Add {file}' && tenfour land "
            f"&& tenfour answer {task.id} 'It is in src/{file}' && echo finished-$((1+1))"
        )

    first.on("Start on the board", call("Bash", command="tenfour task claim"))
    first.on("Write the server", call("Bash", command="tenfour note set port 8123 && echo noted-$((1+1))"))
    first.on("noted-2", call("Bash", command=finish("server.py", "8123", server)))
    second.on("Start on the board", call("bash", command="tenfour task claim --wait"))
    second.on("Write the client", call("bash", command="tenfour note get port"))
    second.on("8123", call("bash", command=finish("client.py", "8123", client)))

    backend = spawn(claude, first, "backend", "Start on the board")
    saw(backend, first, "Write the server")
    frontend = spawn(pi, second, "frontend", "Start on the board")
    assert "The project's check passed" in saw(backend, first, "finished-2").latest
    assert "The project's check passed" in saw(frontend, second, "finished-2").latest

    assert "It is in src/server.py" in saw(frontend, second, "Write the client").latest
    tasks = [(each.state, each.owner) for each in person.task_list(all=True)]
    assert tasks == [("completed", "backend"), ("completed", "frontend")]
    assert (shop / "src/server.py").read_text() == (shop / "src/client.py").read_text() == "8123\n"
    assert git(shop, "status", "--porcelain") == ""


@pytest.mark.parametrize("name", ["hermes", "codex"])
def test_the_first_task_starts_a_turn_whose_commands_have_the_worktrees_environment(
    set_up, spawn, model, person, name
):
    host = set_up(name)
    if name == "codex":  # The user trusts the hooks once. Later windows share this one's environment.
        window = host.cli(model)
        model.on("Count the files", window.shell("echo path=$PYTHONPATH"))
        window.quit()
    else:
        model.on("Count the files", call("terminal", command="echo path=$PYTHONPATH"))
    terminal = spawn(host, model, "helper", "Count the files")
    assert "helper.environment" in saw(terminal, model, "path=").latest
    [helper] = (each for each in person.who() if each.name == "helper")
    assert (helper.host, helper.branch) == (name, "tenfour/helper")
