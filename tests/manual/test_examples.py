"""Each page's examples are run, with a real Claude Code, a real broker and several homes."""

import json
import os
import shutil
import subprocess

import pytest

from tests.rig import repositories
from tests.rig.certificates import self_signed
from tests.rig.claude import Claude
from tests.rig.model import call, say
from tests.rig.nats import free_ports
from tests.rig.needs import need_host, need_program
from tests.rig.plugin import WireError
from tests.rig.sealed import PROJECT
from tests.rig.web import Answer, Web, openai_events

from .pages import PAGES, Block, blocks
from .reader import follow

pytestmark = pytest.mark.slow

# What a reader must see on the way, beyond each command's success. A page with examples needs an entry.
SEEN = {
    "tutorial": [
        "backend: Not yet.",
        "backend reserved pay.py",
        "Landed refunds on main",
        "backend: Refunds are on main.",
    ],
    "README": ["The migration is complete.", "alice: tenant_id replaced account_id", "\nqueued"],
    "getting-started": [
        "claude: wired, and it answers",
        ": Are the tests passing?",
        "config.toml",
        "tenfour.service",
    ],
    "hosts": ["claude: add Tenfour", "ops: queued"],
    "mail": ["bob: queued", "bob: delivered", "The deploy is frozen.", "Yes"],
    "watching": ["STATE", "There is no activity"],
    "teams": ["backend: queued", "backend answered", "frontend changed the note", "Landed refunds on main"],
    "files": ["new tokens", "Released", "pre-commit"],
    "flows": ["HELLO, ADA!", "Output: 2", "First notes", "Longer"],
    "crews": ["create mode 100644 cart.py", "Answer: ok", "HELLO, WORLD!"],
    "machines": ["the deploy is frozen", "keeps 1 copy", "workers:", "is handed off"],
    "programs": ["got: ping", "Working on: resize", '"Hello, world!"', "Hello, Ada!", "run.completed"],
    "protocol": ["Tester"],
}
NOTES = [{"title": "First notes"}, {"title": "Longer notes"}]
PLAN = {
    "name": "cart",
    "interfaces": "None.",
    "tasks": [{"id": "cart", "goal": "Write cart.py", "files": ["cart.py"], "check": "test -f cart.py"}],
}


@pytest.fixture
def machines(tmp_path):
    """The first is `desk`, where the reader is in a repository that has the examples."""
    shutil.copytree(PROJECT / "examples", tmp_path / "desk/shop/examples")
    repositories.git(tmp_path / "desk/shop", "init")
    repositories.commit(tmp_path / "desk/shop", {})
    return tmp_path


@pytest.fixture
def read(machines, model, closing):
    model.on("Plan this brief", say(json.dumps(PLAN)))
    model.on("Review this work", say("ship"))
    model.on("Write cart.py", call("Bash", command="touch cart.py"))
    claude = closing.enter_context(Claude(machines / "desk", cwd=machines / "desk/shop"))
    environment = claude.environment(model)
    environment["PATH"] += os.pathsep + os.path.dirname(need_program("nats-server"))

    ollama = closing.enter_context(Web())
    ollama.on("/v1/chat/completions", *(Answer(openai_events(json.dumps(each))) for each in NOTES))
    self_signed(machines)
    server, broker = free_ports(2)
    stand_ins = {
        "http://127.0.0.1:11434": ollama.url,
        "127.0.0.1:8104": f"127.0.0.1:{server}",
        "-p 4222": f"-p {broker}",
        "broker.example.com:4222": f"127.0.0.1:{broker}",
        "127.0.0.1:4222": f"127.0.0.1:{broker}",
        "/etc/nats": machines,
    }

    def read(page):
        if any(block.language == "ts" for block in page):
            install_the_typescript_client(machines / "desk/shop/node_modules", environment)
        return follow(page, machines, environment, stand_ins)

    return read


def install_the_typescript_client(modules, environment):
    client = shutil.copytree(PROJECT / "clients/typescript", modules / "tenfour-client")
    subprocess.run(
        [need_host("typescript") / "node_modules/.bin/tsc"], cwd=client, env=environment, check=True
    )


@pytest.mark.parametrize("page", [page for page in PAGES if any(not each.excuse for each in blocks(page))])
def test_a_reader_can_follow_the_page(page, read, plugin, machines):
    if page == "hosts":  # As Hermes's gateway does when someone speaks in a chat.
        with pytest.raises(WireError, match="off in this chat"):
            plugin(HOME=str(machines / "desk")).open(chat="irc:#ops", title="#ops", route={})
    printed = read(blocks(page))
    assert [text for text in SEEN[page] if text not in printed] == [], printed


def test_the_example_cluster_has_valid_settings():
    settings = PROJECT / "examples/nats-cluster.conf"
    subprocess.run([need_program("nats-server"), "-t", "-c", settings], env={}, check=True)


@pytest.mark.parametrize(
    ("language", "source"),
    [
        ("sh", "tenfour send nobody hello\ntrue\n"),
        ("sh", "true  # exits 3\n"),
        ("python", "raise SystemExit(1)\n"),
        ("toml", "[wake]\nlimt = 3\n"),
        ("yaml", "name: stepless\n"),
        ("conf", "jetstraem {}\n"),
        ("", "unlabelled\n"),
    ],
)
def test_a_wrong_example_fails(read, language, source):
    with pytest.raises(AssertionError, match=r"last block below failed|nothing runs"):
        read([Block(language, source, 1, "", ""), Block("sh", "true\n", 2, "", "")])
