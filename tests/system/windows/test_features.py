"""One pass through each part that starts processes or opens ports. Their own tests need Linux."""

import json
import sys

import tenfour
from tests.rig.needs import need_no_wine
from tests.rig.repositories import git
from tests.rig.waiting import eventually
from tests.system.test_programs import flow


def test_the_demo_plays(run):
    need_no_wine("sh")
    assert "reserved" in run("demo").stdout


def test_a_worker_is_launched_checked_and_merged(run, shop, home):
    worker = [sys.executable, "-c", "open('src/new.py', 'w').write('new'); print('done')"]
    run("me")
    (home / "config.toml").write_text(f"[crew.workers.script]\ncommand = {json.dumps(worker)}\n")
    check = [sys.executable, "-c", "import socket; open('src/new.py')"]  # `socket` needs SYSTEMROOT.
    result = run.json(
        "run", flow({"id": "a", "goal": "Add", "agent": "script", "files": ["src/new.py"], "check": check})
    )
    assert (result["output"], git(".", "show", f"tenfour/{result['id']}:src/new.py")) == ("done", "new")


def test_a_server_takes_mail(run, bob):
    server = run.start(
        "serve", "--bind", "127.0.0.1:0", "--json", TENFOUR_TOKEN="a-token-for-this-test-alone"
    )
    with tenfour.Client(
        json.loads(server.stdout.readline())["url"], token="a-token-for-this-test-alone"
    ) as client:
        client.send("bob", "hello")
    assert [message.body for message in bob.read()] == ["hello"]


def test_two_homes_link_and_talk(run, user):
    there = {"TENFOUR_HOME": str(user / "there")}
    run("--as", "alice", "create", "ops")
    run("join", run.json("invite", "ops")["ticket"], **there)
    run("--as", "bob", "join", "ops", **there)
    run("--as", "alice", "send", "ops", "hello")
    eventually(lambda: "hello" in run("--as", "bob", "read", "--wait", "--timeout", "10", **there).stdout)
    run("stop"), run("stop", **there)


def test_a_backup_is_a_home(run, alice, user):
    alice.send("alice", "kept")
    run("backup", "copy")
    assert "kept" in run("--as", "alice", "read", TENFOUR_HOME=str(user / "copy")).stdout


def test_setup_writes_hooks_in_each_hosts_shell_and_takes_them_out(run, user):
    for host, file, start in (
        ("claude", "settings.json", "test -x "),
        ("codex", "hooks.json", "if ((Test-Path"),
    ):
        (user / f".{host}").mkdir()
        run("setup", host)
        [[hook]] = [
            group["hooks"] for group in json.loads((user / f".{host}" / file).read_bytes())["hooks"]["Stop"]
        ]
        assert (hook["command"].startswith(start), "\\" in hook["command"]) == (True, False)
        run("setup", host, "--remove")
        assert not (user / f".{host}" / file).exists()
