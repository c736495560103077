"""Fills a home through the real `tenfour`, and keeps it as this release's fixture.

It runs in namespaces of its own (see `__main__.py`), so that nothing of the machine gets into the store.
"""

import gzip
import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import time
import zlib
from contextlib import closing, suppress
from pathlib import Path

import apsw
from nacl.secret import Aead

from tenfour.core.home_wide import saved_environments
from tests.rig import background, repositories, sealed
from tests.rig.command import Command
from tests.rig.plugin import Plugin, WireError
from tests.rig.sealed import PROJECT, sealed_environment
from tests.rig.waiting import eventually
from tests.rig.web import Answer, Web, openai_events

from . import record_teams, releases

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
CHECKOUTS = ["cafe", "blog", "work", ".tenfour/code/repositories", ".tenfour/worktrees/requests"]
# Every other table must have a row in the fixture.
EMPTY_TABLES = {
    # These rows last only as long as a process does, or until the background process next looks.
    *("sessions", "waits", "tool_calls", "interrupts", "running_commands", "spawns"),
    *("errands", "outbox", "early_entries", "commit_queries", "codes", "wrong_codes"),
    # These count faults, or say what the user has been told of.
    *("drops", "stopped_loops", "full_inboxes", "notified_needs"),
    # Each test that opened the fixture would then connect to a broker or a relay.
    *("fleets", "link_relays"),
    # It takes a restore while a task is open across a link.
    "deferred_responses",
}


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
    run("schedule", "add", "leap-day", "0 9 29 2 *", "run", "tour", "--zone", "Europe/Paris", REGION="north")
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
    return ticket, {"forwarded": sent, "from afar": post["id"]}


def teams(run, far, cafe):
    notes = {"board": record_teams.board(run, cafe)}
    record_teams.project_notes(run, cafe)
    record_teams.namesakes(run, cafe)
    record_teams.added_flow(run)
    notes["kept files"] = record_teams.crews(run, cafe)
    notes |= record_teams.across_the_link(run, far, cafe)
    notes |= record_teams.served(run, far)
    record_teams.rare_mail(run)
    record_teams.approval(run, far)
    notes["answered offline"] = record_teams.answer_with_nobody_there(run, far)
    return notes | {"overwrite": record_teams.overwrite(run, cafe)}


def keep(run, folder):
    """Copy the home and the checkouts. All flow files but one are left out, since a run must need none."""
    home = run.user / ".tenfour"
    run("backup", kept := PLACE / "kept")
    shutil.rmtree(kept / "flows")
    shutil.copytree(kept, folder / "home")
    repositories.write(folder / "home", {"flows/greeting.yaml": (home / "flows/greeting.yaml").read_text()})
    shutil.copytree(home / "environments", folder / "home/environments")  # A backup leaves these out.
    with closing(apsw.Connection(str(folder / "home/tenfour.db"))) as db:
        db.execute("UPDATE machine SET file_id = NULL")  # So that it opens as a home, and not as a backup.
    with tarfile.open(folder / releases.REPOSITORIES, "w:gz") as archive:
        for name in CHECKOUTS:
            archive.add(run.user / name, name, filter=lambda file: None if ".sample" in file.name else file)


def fill(run, far, folder):
    home = run.user / ".tenfour"
    home.mkdir(0o700)
    (home / "config.toml").write_text(CONFIG + record_teams.WORKERS)
    shutil.copytree(Path(__file__).with_name("flows"), home / "flows", ignore=lambda *_: ["__pycache__"])
    shop = repositories.create(PLACE / "shop", {"README.md": "A shop\n"})
    for setting in (["user.name", "Owner"], ["user.email", "owner@example.com"]):
        repositories.git(shop, "config", *setting)
    notes = {"frozen task": record_teams.restore(run)}
    notes |= {"mail": mail(run), "requests": requests(run), "runs": runs(run, shop)}
    sessions(run)
    duties(run)
    notes["ticket"], crossed = link(run, far)
    notes["mail"] |= crossed
    run("--as", "bob", "reserve", "src/**/*.sql", "--ttl", "3650d", "--reason", "Migrating", cwd=shop)
    notes["token"] = run.json("token", "create", "ci", "--flows", "tour")["token"]
    cafe = record_teams.create_project(run, "cafe")
    notes |= teams(run, far, cafe)
    record_teams.search_index(run)
    run("pause")
    run("stop")
    record_teams.begin_landing(run, cafe)
    keep(run, folder)
    run("replay", "export", notes["runs"]["completed"], folder / "run.json")
    return notes | {
        "time": time.time(),
        "days": 0.1,  # It is opened this much later: pruning is due, but no claim has lapsed.
        "migrations": releases.migrations(),
        "digests": releases.digests(folder),
    }


def open_copy(folder):
    return closing(apsw.Connection(str(shutil.copy(folder / "home/tenfour.db", PLACE))))


def require_rows(folder):
    with open_copy(folder) as db:
        tables = db.execute("SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = 'table'").get
        empty = {table for table in tables if not db.execute(f"SELECT count(*) FROM {table}").get}
    missing = sorted(empty - EMPTY_TABLES)
    assert not missing, f"Put rows in {missing}, or say in EMPTY_TABLES why the fixture has none."


def require_anonymous(folder, *words):
    kept = [file.read_bytes() for file in folder.rglob("*") if file.is_file()]
    kept.append(gzip.decompress((folder / releases.REPOSITORIES).read_bytes()))
    with open_copy(folder) as db:
        for (key,) in db.execute("SELECT key FROM environments"):
            file = folder / "home" / saved_environments.FOLDER / hashlib.sha256(key).hexdigest()
            if file.exists():  # The restore left one behind.
                kept.append(Aead(key).decrypt(file.read_bytes()))
        packed = db.execute("SELECT data FROM run_entries WHERE typeof(data) = 'blob'").fetchall()
    assert packed, "No entry is large enough to be compressed."
    everything = b"".join([*kept, *(zlib.decompress(data) for (data,) in packed)])
    assert not (found := [word for word in words if word.encode() in everything]), f"The store holds {found}."


def move_python():
    """Run commands by a path that says nothing of this machine, since saved environments hold it."""
    (PLACE / "python").symlink_to(sys.prefix)
    script = sealed.TENFOUR.read_text().partition("\n")[2]
    repositories.write(PLACE, {"bin/tenfour": f"#!{PLACE}/python/bin/python\n{script}"})
    Command.program = PLACE / "bin/tenfour"
    Command.program.chmod(0o755)
    sealed.PATH = sealed.PATH.replace(str(sealed.TENFOUR.parent), str(Command.program.parent))
    sys.executable = f"{PLACE}/python/bin/python"


def record(folder):
    telling = [str(PROJECT), sys.prefix, f"{Path.home()}/", f"{socket.gethostname()}-"]
    socket.sethostname("example")
    subprocess.run(["mount", "-t", "tmpfs", "none", PLACE], check=True)
    for words in ("link set lo up", "address add 192.0.2.1/32 dev lo"):
        subprocess.run(["ip", *words.split()], check=True)
    move_python()
    os.environ.clear()
    os.environ.update(sealed_environment(PLACE / "owner"))
    os.chdir("/")  # A run goes on in the folder where it began, and every machine has this one.
    draft = PLACE / "draft"
    try:
        with Command(PLACE / "owner") as run, Command(PLACE / "far") as far:
            notes = fill(run, far, draft)
    finally:
        background.end_all_under(PLACE)
    for used in ("owner", "far", "shop"):  # The tests will not have them either.
        shutil.rmtree(PLACE / used)
    (draft / "notes.json").write_text(json.dumps(notes, indent=1) + "\n")
    with releases.Release(draft, PLACE / "copy") as release:
        answers = [json.dumps([*question, release.ask(*question)]) for question in questions(release)]
    (draft / "answers.jsonl").write_text("\n".join(answers) + "\n")
    require_anonymous(draft, *telling)
    require_rows(draft)
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(draft, folder, copy_function=shutil.copyfile)


def questions(release):
    """Whatever can be read of a home without changing it."""
    events = release.person.feed(limit=9_999)  # Opening the copy has added some.
    yield "feed", {"after": 0, "limit": sum(each.time.timestamp() < release.notes["time"] for each in events)}
    yield "tail", {"all": True, "after": 0, "limit": 999}
    yield "who", {"all": True}
    yield "history", {"all": True, "limit": 999}
    for name in ("status", "channels", "held", "reservations", "replay_list", "crew_status", "flow_allow"):
        yield name, {}
    for name in ("chat_list", "pairing_list", "schedule_list", "token_list"):
        yield name, {}
    yield "schedule_show", {"name": "reminder"}
    yield from (("show", {"id": each}) for each in [*release.mail.values(), *release.requests.values()])
    yield "show", {"id": release.notes["answered offline"]}
    for subject in ("board", "attachments"):
        yield from (("show", {"id": each}) for each in release.notes[subject].values())
    yield from (("replay_inspect", {"run": each, "verbose": True}) for each in release.runs.values())
