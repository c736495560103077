"""Fills a home through the real `tenfour`, and keeps it as this release's fixture.

It runs in namespaces of its own (see `__main__.py`), so that nothing of the machine gets into the store.
"""

import json
import os
import shutil
import socket
import subprocess
import time
import zlib
from contextlib import closing, suppress
from pathlib import Path

import apsw

from tests.rig import background, repositories
from tests.rig.command import Command
from tests.rig.plugin import Plugin, WireError
from tests.rig.sealed import PROJECT, sealed_environment
from tests.rig.waiting import eventually
from tests.rig.web import Answer, Web, openai_events

from . import releases

PLACE = Path("/srv")
CONFIG = """\
[retention]
days = 365

[work]
stuck_after = "30d"

[crew.workers.scribe]
command = ["sh", "-c", "cat >/dev/null; echo Notes >notes.md; echo done"]

[crew.workers.critic]
command = ["sh", "-c", "cat >/dev/null; echo ship"]
"""


def mail(run):
    def send(to, text, *words, status=0):
        return run.json("--as", "alice", "send", to, text, *words, status=status)["id"]

    run("--as", "bob", "me", "--role", "Keeps the database", "--can", "sql", "--status", "Migrating")
    run("--as", "carol", "me", "--policy", "hold")
    run("--as", "dave", "me", "--policy", "refuse")
    ids = {"delivered": send("bob", "tenant_id replaced account_id", "--key", "news")}
    run("--as", "bob", "read")
    ids["reply"] = run.json("--as", "bob", "send", "alice", "ten-four", "--reply-to", ids["delivered"])["id"]
    ids["taken"] = send("bob", "taken and never confirmed")
    run.script("import tenfour; tenfour.connect('bob').take()").wait()
    ids["queued"] = send("bob", "Grüße ✓\nin two lines")
    ids["held"] = send("carol", "held for the person")
    ids["refused"] = send("dave", "refused", status=3)
    run.script("import tenfour; tenfour.connect('olga').close()").wait()  # A shell agent would be active.
    ids["unreachable"] = send("olga", "now or never", "--now", status=3)
    ids["expired"] = send("bob", "short-lived", "--ttl", "1ms")
    run("--as", "alice", "cancel", withdrawn := send("bob", "withdrawn"))
    for name in ("alice", "bob"):
        run("--as", name, "join", "team")
    return ids | {"withdrawn": withdrawn, "post": send("team", "a post")}


def requests(run):
    def ask(text, *words):
        return run.json("--as", "alice", "ask", "frank", text, "--no-wait", *words)["id"]

    run("--as", "frank", "me")
    (schema := run.user / "schema.json").write_text('{"type": "integer"}')
    ids = {
        "queued": ask("How many tables?", "--schema", schema),
        "expired": ask("Late?", "--deadline", "1ms"),
    }
    for state in ("accepted", "in_progress", "completed", "failed", "refused"):
        ids[state] = ask(f"To be {state}")
        run(
            "--as",
            "frank",
            "answer",
            ids[state],
            *[f"It is {state}"] * (state != "accepted"),
            "--state",
            state,
        )
    run("--as", "alice", "cancel", cancelled := ask("To be cancelled"))
    return ids | {"cancelled": cancelled}


def sessions(run):
    plugin = Plugin(run)
    plugin.open("backend", conversation="first")
    with suppress(WireError):
        plugin.open(chat="irc:#lobby", title="The lobby", route={"to": "#lobby"})
    plugin.kill()
    run("chat", "add", "lobby", "#lobby")


def runs(run, shop):
    web = run.enter_context(Web())
    web.on("/v1/chat/completions", Answer(openai_events("Two ", "greetings")))
    model = json.dumps({"local": {"base_url": f"{web.url}/v1", "model": "small"}})
    ids = {"completed": run.json("run", "tour", TENFOUR_LLM_PROVIDERS=model)["id"]}
    ids["forked"] = run.json("replay", "fork", ids["completed"], "--at-step", "last")["id"]
    ids["python"] = run.json("run", "count")["id"]
    ids["failed"] = run.json("run", "fragile", status=1)["id"]
    ids["waiting"] = run.json("run", "risky", status=1)["id"]
    run("run", "--resume", ids["waiting"], status=3)
    run("--as", "erin", "me")
    driver = run.start("run", "sign_off")
    run("--as", "erin", "read", "--wait", "--peek")
    driver.kill()
    driver.wait()
    ids["interrupted"] = run.json("replay", "list")[0]["id"]
    code = run.json("crew", "work", "crew", cwd=shop, status=3)["approve"]
    return ids | {"crew": run.json("crew", "work", "crew", "--approve", code, cwd=shop, status=1)["id"]}


def duties(run):
    run("agent", "add", "sage", "--host", "critic", "--role", "Approves of everything", "--can", "review")
    run("--as", "alice", "ask", "sage", "Is it good?")
    run("schedule", "add", "leap-day", "0 9 29 2 *", "run", "tour", "--zone", "Europe/Paris")
    run("schedule", "add", "reminder", "@yearly", "send", "owner", "A year has gone by")
    run("schedule", "run", "reminder")
    eventually(lambda: [f for f in run.json("schedule", "show", "reminder")["firings"] if f["output"]])
    run("flow", "allow", "tour")


def link(run, far):
    """With a second home, over a real connection."""
    run("--as", "alice", "create", "ops", "--secret", releases.SECRET)
    ticket = run.json("--as", "alice", "invite", "ops")["ticket"]
    far("--as", "grace", "join", ticket)
    far("--as", "grace", "send", "ops", "a post from afar")
    [post] = run.json("--as", "alice", "read", "ops", "--wait", "--peek")
    sent = run.json("--as", "alice", "send", post["from"], "forwarded")["id"]
    eventually(lambda: run.json("show", sent)["receipts"][0]["state"] == "forwarded")
    far("stop")
    return ticket, {"forwarded": sent, "from afar": post["id"]}


def fill(run, far, folder):
    home = run.user / ".tenfour"
    home.mkdir(0o700)
    (home / "config.toml").write_text(CONFIG)
    shutil.copytree(Path(__file__).with_name("flows"), home / "flows", ignore=lambda *_: ["__pycache__"])
    shop = repositories.create(PLACE / "shop", {"README.md": "A shop\n"})
    for setting in (["user.name", "Owner"], ["user.email", "owner@example.com"]):
        repositories.git(shop, "config", *setting)
    notes = {"mail": mail(run), "requests": requests(run), "runs": runs(run, shop)}
    sessions(run)
    duties(run)
    notes["ticket"], crossed = link(run, far)
    notes["mail"] |= crossed
    run("--as", "bob", "reserve", "src/**/*.sql", "--ttl", "3650d", "--reason", "Migrating", cwd=shop)
    notes["token"] = run.json("token", "create", "ci", "--flows", "tour")["token"]
    run("pause")
    run("stop")
    run("backup", kept := PLACE / "kept")
    shutil.copytree(kept, folder / "home", ignore=shutil.ignore_patterns("flows", "setup"))
    with closing(apsw.Connection(str(folder / "home/tenfour.db"))) as db:
        db.execute("UPDATE machine SET file_id = NULL")  # So that it opens as a home, and not as a backup.
    run("replay", "export", notes["runs"]["completed"], folder / "run.json")
    return notes | {
        "time": time.time(),
        "migrations": releases.migrations(),
        "digests": releases.digests(folder),
    }


def require_anonymous(folder, *words):
    kept = [file.read_bytes() for file in folder.rglob("*") if file.is_file()]
    with closing(apsw.Connection(str(shutil.copy(folder / "home/tenfour.db", PLACE)))) as db:
        packed = db.execute("SELECT data FROM run_entries WHERE typeof(data) = 'blob'").fetchall()
    assert packed, "No entry is large enough to be compressed."
    everything = b"".join([*kept, *(zlib.decompress(data) for (data,) in packed)])
    assert not (found := [word for word in words if word.encode() in everything]), f"The store holds {found}."


def record(folder):
    telling = [str(PROJECT), f"{Path.home()}/", f"{socket.gethostname()}-"]
    socket.sethostname("example")
    subprocess.run(["mount", "-t", "tmpfs", "none", PLACE], check=True)
    for words in ("link set lo up", "address add 192.0.2.1/32 dev lo"):
        subprocess.run(["ip", *words.split()], check=True)
    os.environ.clear()
    os.environ.update(sealed_environment(PLACE / "owner"))
    os.chdir("/")  # A run goes on in the folder where it began, and every machine has this one.
    draft = PLACE / "draft"
    try:
        with Command(PLACE / "owner") as run, Command(PLACE / "far") as far:
            notes = fill(run, far, draft)
    finally:
        background.end_all_under(PLACE)
    for used in ("owner", "shop"):  # The tests will not have them either.
        shutil.rmtree(PLACE / used)
    (draft / "notes.json").write_text(json.dumps(notes, indent=1) + "\n")
    with releases.Release(draft, PLACE / "copy") as release:
        answers = [json.dumps([*question, release.ask(*question)]) for question in questions(release)]
    (draft / "answers.jsonl").write_text("\n".join(answers) + "\n")
    require_anonymous(draft, *telling)
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(draft, folder, copy_function=shutil.copyfile)


def questions(release):
    """Whatever can be read of a home without changing it."""
    yield "feed", {"after": 0, "limit": len(release.person.feed(limit=9_999)) - 1}  # The last is our own.
    yield "who", {"all": True}
    yield "history", {"all": True, "limit": 999}
    for name in ("status", "channels", "held", "reservations", "replay_list", "crew_status", "flow_allow"):
        yield name, {}
    for name in ("chat_list", "pairing_list", "schedule_list", "token_list"):
        yield name, {}
    yield "schedule_show", {"name": "reminder"}
    yield from (("show", {"id": each}) for each in [*release.mail.values(), *release.requests.values()])
    yield from (("replay_inspect", {"run": each, "verbose": True}) for each in release.runs.values())
