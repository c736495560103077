"""Real Hermes sessions in one checkout."""

import pytest

from tests.hosts.helpers import becomes, name, outcome
from tests.rig.model import call, say
from tests.rig.sealed import PATH
from tests.rig.waiting import eventually

pytestmark = pytest.mark.slow


def test_a_peers_file_and_work_are_protected_until_it_is_killed(install, new_model, shop, alice):
    hermes = install(cwd=shop)
    backend, frontend = name(hermes.cli(new_model()), "backend"), hermes.cli(new_model())
    outcome(backend, call("peer_reserve", paths=["src/auth/"], reason="new tokens"), "reserve")
    # Later versions overwrite only a file that the model has just read.
    look = call("read_file", path="src/db.py")
    outcome(backend, look + call("write_file", path="src/db.py", content="uncommitted\n"), "edit")

    outcome(frontend, call("terminal", command="cd src/auth"), "move")
    edit = call("write_file", path="login.py", content="trampled\n")
    patch = "*** Begin Patch\n*** Add File: ../ok.py\n+x\n*** Delete File: login.py\n*** End Patch"
    nested = "from hermes_tools import write_file\nprint(write_file('login.py', 'trampled'))"
    for number, attempt in enumerate(
        [
            edit,
            call("patch", mode="patch", patch=patch),
            call("terminal", command="echo x > login.py"),
            call("execute_code", code=nested),
        ]
    ):
        assert "backend reserved src/auth/" in outcome(frontend, attempt, f"try {number}")
    assert "backend: src/db.py" in outcome(frontend, call("terminal", command="git stash"), "stash")
    assert (shop / "src/auth/login.py").read_text() == "one\ntwo\n"
    assert (shop / "src/db.py").read_text() == "uncommitted\n"

    backend.kill()
    becomes(alice, "backend", "offline")
    outcome(frontend, call("read_file", path="login.py") + edit, "once more")
    assert (shop / "src/auth/login.py").read_text() == "trampled\n"


def test_two_children_exchange_a_message_and_keep_out_of_each_others_files(install, model, shop, alice):
    window = name(install(cwd=shop).cli(model), "lead")

    def once(seen, reply):
        return lambda _: model.saw(seen) and reply

    model.on("split it", call("delegate_task", tasks=[{"goal": "first-child"}, {"goal": "second-child"}]))
    model.on("You are lead/1", call("peer_reserve", paths=["docs"]))
    model.on("Reserved ", call("peer_send_message", target="lead/2", message="docs are mine"))
    model.on("You are lead/2", once("to lead/2", call("write_file", path="docs/guide.md", content="x")))
    model.on("lead/1 reserved docs/", call("peer_send_message", target="lead/1", message="understood"))
    model.on("to lead/2", once("from lead/2 to lead/1", call("peer_read_inbox")))
    model.on("understood", say("agreed"))
    window.type("split it")

    assert "You are lead/2" in model.saw("lead/1: docs are mine").text
    assert "You are lead/1" in model.saw("lead/2: understood").text
    assert (shop / "docs/guide.md").read_text() == "one\ntwo\n"
    eventually(lambda: alice.reservations() == [] and [a.name for a in alice.who()] == ["alice", "lead"])


def test_paths_in_a_container_are_mapped_and_ssh_is_shown_as_unguarded(install, model, shop, alice):
    """No container starts and nothing is dialled: the block comes before the tool runs."""
    alice.reserve("src")
    # Hermes offers its file tools only if `docker version` succeeds.
    (shop.parent / "docker").write_text('#!/bin/sh\n[ "$1" = version ]\n')
    (shop.parent / "docker").chmod(0o755)
    docker = {"backend": "docker", "docker_volumes": [f"{shop}:/code:rw"]}
    window = name(
        install(cwd=shop, config={"terminal": docker}).cli(model, PATH=f"{shop.parent}:{PATH}"), "boxed"
    )
    assert "alice reserved src/" in outcome(
        window, call("write_file", path="/code/src/db.py", content="x"), "edit"
    )
    assert not any(agent.unguarded for agent in alice.who())

    name(install(cwd=shop, config={"terminal": {"backend": "ssh"}}).cli(model), "remote")
    assert [agent.name for agent in alice.who() if agent.unguarded] == ["remote"]
