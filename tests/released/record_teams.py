"""Fills a home with what version 0.2.0 added: projects, their work, and more ways to reach other machines.

Each function returns what the tests need to know, which `record.py` puts in the fixture's notes.
"""

import json
import os
import shutil
import subprocess
from functools import partial

from tests.rig import repositories, sealed
from tests.rig.plugin import Plugin
from tests.rig.repositories import commit, git, write
from tests.rig.server import Server
from tests.rig.terminal import Terminal
from tests.rig.waiting import eventually
from tests.rig.web import Answer, Web, openai_events

from . import releases

PLAN = {
    "name": "menu",
    "interfaces": "",
    "tasks": [{"id": "notes", "goal": "Write the notes", "files": ["notes.md"], "check": "test -s notes.md"}],
}
WORKERS = f"""
[crew.workers.planner]
command = ["sh", "-c", "cat >/dev/null; echo \\"$0\\"", {json.dumps(json.dumps(PLAN))}]

[crew.workers.cook]
command = ["sh", "-c", "cat >/dev/null; mkdir lib; echo Secret >lib/sauce.txt; echo Soup >soup.md; echo done"]
"""
PROJECT_FILES = {
    "README.md": "A cafe\n",
    ".gitignore": "lib/\n",
    ".tenfour/config.toml": '[project]\ncheck = "test -s README.md"\n',
}
# This git stops a landing after it has written the files, and before it moves the branch.
PAUSING_GIT = """#!/bin/sh
case "$*" in *update-ref*) touch ~/paused; sleep 600;; esac
exec {git} "$@"
"""


def restore(run):
    """Restore the home from a backup that has an open task and a run. Do this first: it suspends a lot."""
    run("--as", "ivan", "join", "jobs")
    task = run.json("--as", "judy", "ask", "jobs", "Perhaps done already", "--no-wait")["id"]
    run("run", "fragile", status=1)
    home = run.user / ".tenfour"
    run("backup", backup := run.user / "backup")
    shutil.rmtree(home)
    backup.rename(home)
    run("read")
    return task


def create_project(run, name):
    project = repositories.create(run.user / name, PROJECT_FILES)
    git(project, "config", "user.name", "Owner")
    git(project, "config", "user.email", "owner@example.com")
    return project


def board(run, cafe):
    def add(text, *words):
        return run.json("--as", "José", "task", "add", text, *words, cwd=cafe)["id"]

    ids = {"completed": add("Define payments")}
    run("--as", "后端", "task", "claim", cwd=cafe)
    run("--as", "后端", "answer", ids["completed"], "Call pay(amount)", cwd=cafe)
    ids["claimed"] = add("Add refunds", "--files", "refunds.py")
    run("--as", "后端", "task", "claim", cwd=cafe)
    ids["ready"] = add("Build checkout", "--after", ids["completed"], "--files", "checkout.py")
    ids["waiting"] = add("Test checkout", "--after", ids["ready"])
    run("--as", "José", "send", "#here", "Starting the checkout", cwd=cafe)
    return ids


def project_notes(run, cafe):
    run("--as", "José", "note", "set", "payments", "pay(amount)", cwd=cafe)
    run("--as", "后端", "note", "get", "payments", cwd=cafe)
    run("--as", "后端", "note", "set", "payments", "pay(amount, währung)", cwd=cafe)
    run("--as", "José", "note", "get", "payments", cwd=cafe)
    run("--as", "José", "note", "set", "old", "No longer true", cwd=cafe)
    run("--as", "José", "note", "remove", "old", cwd=cafe)


def namesakes(run, cafe):
    """Give one name to an agent in each of two projects."""
    blog = repositories.create(run.user / "blog", {"index.md": "A blog\n"})
    for project in (cafe, blog):
        run("--as", "writer", "me", "--role", f"Writes for the {project.name}", cwd=project)


def overwrite(run, cafe):
    """In a host, one agent commits and another's script overwrites its next edit. Return the change's id."""
    plugin = Plugin(run)
    baker, waiter = (plugin.open(name, folder=str(cafe)) for name in ("baker", "waiter"))
    baker.turn("Write the menu")
    baker.write("menu.txt", "Bread\n")
    baker.shell("git add menu.txt && git commit --quiet --message 'Add the menu'")
    baker.write("menu.txt", "Bread\nCake\n")
    waiter.attempt("terminal", partial(write, cafe, {"menu.txt": "Nothing\n"}), command="./script")
    [change] = run.json("recover", "--list", cwd=cafe)
    plugin.kill()
    return change["id"]


def crews(run, cafe):
    """Leave a plan that waits for the user, and a run whose task left a file that git ignores."""
    run("trust", cwd=cafe)
    step = {"id": "soup", "goal": "Cook", "agent": "cook", "files": ["soup.md"], "check": "test -s soup.md"}
    write(run.user, {"soup.json": json.dumps({"name": "soup", "steps": [step]})})
    kept = run.json("run", run.user / "soup.json", cwd=cafe)["id"]
    workers = ["--planner", "planner", "--worker", "scribe", "--reviewer", "critic"]
    run("crew", "plan", "Write a menu", *workers, cwd=cafe)
    return kept


def added_flow(run):
    flow = {"name": "cheer", "steps": [{"id": "say", "uses": "shell", "with": {"run": ["echo", "Cheers"]}}]}
    kit = repositories.create(run.user / "kit", {"flows/cheer.json": json.dumps(flow)})
    run("flow", "add", kit, "--approve", run.json("flow", "add", kit, status=3)["approve"])


def attachments(run, far):
    """Attach a file to a message and to an answer here, and to a message from the other machine."""
    for user in (run.user, far.user):
        (user / releases.ATTACHED_NAME).write_bytes(releases.attached("far" if user is far.user else "here"))
    attach = ["--attach", run.user / releases.ATTACHED_NAME]
    ids = {"message": run.json("--as", "judy", "send", "kim", "The logo", *attach)["id"]}
    ids["answer"] = run.json("--as", "kim", "ask", "judy", "Which logo?", "--no-wait")["id"]
    run("--as", "judy", "answer", ids["answer"], "This one", *attach)
    attach = ["--attach", far.user / releases.ATTACHED_NAME]
    ids["from afar"] = far.json("--as", "grace", "send", address(far, "kim"), "Our logo", *attach)["id"]
    eventually(lambda: [m for m in run.json("--as", "kim", "read", "--peek") if m["id"] == ids["from afar"]])
    run("--as", "kim", "save", ids["from afar"], "--to", run.user / "saved")
    return ids


def address(run, name):
    """Wait until a home has heard of an agent on the other machine, and return its address."""
    return eventually(lambda: [a["name"] for a in run.json("who") if a["name"].startswith(f"{name}@")])[0]


def code_requests(run, far, cafe):
    """Leave a request with code open in each direction, with unfinished work in the one that came here."""
    site = repositories.create(far.user / "site", {"index.html": "<h1>Helo</h1>\n"})
    asked = far.json("--as", "grace", "ask", address(far, "lee"), "Fix it", "--code", "--no-wait", cwd=site)
    mail = eventually(lambda: [m for m in run.json("--as", "lee", "read") if m["worktree"]])
    write(run.user / mail[0]["worktree"], {"index.html": "<h1>Hello</h1>\n"})
    sent = run.json("--as", "José", "ask", "后端", "Review it", "--code", "--no-wait", cwd=cafe)
    run("--as", "后端", "read", cwd=cafe)
    run("--as", "lee", "ask", address(run, "grace"), "Look at it", "--code", "--no-wait", cwd=cafe)
    return {"from afar": asked["id"], "here": sent["id"]}


def across_the_link(run, far, cafe):
    for name in ("kim", "lee"):
        run("--as", name, "join", "ops")
    notes = {"attachments": attachments(run, far), "code": code_requests(run, far, cafe)}
    clone = repositories.clone(cafe, far.user / "cafe")
    run("--as", "lee", "reserve", "prices.txt", "--ttl", "3650d", cwd=cafe)
    far("--as", "grace", "reserve", "prices.txt", "--ttl", "3650d", "--reason", "Raising them", cwd=clone)
    eventually(lambda: "prices.txt" in run("--as", "lee", "read", "--peek").stdout)
    return notes


def approval(run, far):
    """Link a channel that has admitted the other machine, and takes no more without approval."""
    run("--as", "kim", "create", "staff", "--secret", f"{releases.SECRET}-staff")
    far("--as", "grace", "join", run.json("--as", "kim", "invite", "staff")["ticket"])
    far("--as", "grace", "send", "staff", "A post for the staff")
    run("--as", "kim", "read", "staff", "--wait", "--peek")
    run("pairing", "require", "staff")


def answer_with_nobody_there(run, far):
    """Stop the other machine, and then answer a request of its. Return the request's id."""
    id = far.json("--as", "grace", "ask", address(far, "kim"), "Are you open?", "--no-wait")["id"]
    eventually(lambda: [m for m in run.json("--as", "kim", "read", "--peek") if m["id"] == id])
    far("stop")
    run("--as", "kim", "answer", id, "Until five")
    return id


def rare_mail(run):
    """Store a message that the user typed, one that a `watch` command sent, and a declined task."""
    for name in ("mia", "noah"):
        run("--as", name, "join", "chores")
    with Terminal(sealed.sealed_environment(run.user), "/") as terminal:
        terminal.type("tenfour send mia 'Typed by the user'")
        eventually(lambda: run.json("--as", "mia", "read", "--peek"))
    run("--as", "noah", "send", "mia", "Sent by a command", TENFOUR_CHAIN="noah")
    task = run.json("--as", "judy", "ask", "chores", "Sweep", "--no-wait")["id"]
    run("--as", "noah", "answer", task, "Not today", "--state", "refused")


def served(run, far):
    """Serve a run, hold a token's mail to a resident, and take over a run from the other home."""
    token = run.json("token", "create", "bot", "--channels", "alerts")["token"]
    run("--as", "mia", "join", "alerts")
    web = run.enter_context(Web())
    web.on("/v1/chat/completions", Answer(openai_events("Two ", "greetings")))
    model = json.dumps({"local": {"base_url": f"{web.url}/v1", "model": "small"}})
    flows = ["--flows", "fragile", "--flows", "tour"]
    server = Server(run, *flows, TENFOUR_TOKEN=releases.SECRET, TENFOUR_LLM_PROVIDERS=model)
    far("run", "tour", "--remote", server.url, TENFOUR_TOKEN=releases.SECRET)
    post = "import sys, tenfour; tenfour.Client(*sys.argv[1:]).send('sage', 'The build failed')"
    assert run.script(post, server.url, token).wait() == 0
    shutil.copytree(run.user / ".tenfour/flows", far.user / ".tenfour/flows")
    handed = far.json("run", "fragile", status=1)["id"]
    far("handoff", handed, server.url, TENFOUR_TOKEN=releases.SECRET)
    eventually(lambda: run.json("replay", "inspect", handed)["state"] == "failed")
    server.kill()
    return {"channel token": token, "handed off": handed}


def search_index(run):
    """Mail is indexed in batches, or when the home is pruned."""
    script = "from tenfour.api import housekeeping as h; import tenfour; h._prune(tenfour.connect()._hub)"
    assert run.script(script).wait() == 0


def begin_landing(run, cafe):
    """Start a landing that stops halfway, as one does that is killed."""
    work = repositories.worktree(cafe, run.user / "work")
    commit(work, {"hours.txt": "9 to 5\n"}, "Add the hours")
    write(run.user, {"bin/git": PAUSING_GIT.format(git=shutil.which("git"))})
    (run.user / "bin/git").chmod(0o755)
    path = os.pathsep.join([str(run.user / "bin"), sealed.PATH])
    run.start("--as", "José", "land", cwd=work, stdout=subprocess.DEVNULL, PATH=path)
    eventually((run.user / "paused").exists)
