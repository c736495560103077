"""What every host must do. Each test runs the real program against a scripted model."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.rig.model import say
from tests.rig.waiting import eventually

from .helpers import becomes, delivered, every_host, outcome, request_id, state_of

pytestmark = pytest.mark.slow


@every_host
def test_a_session_is_listed_woken_and_guarded_and_its_shell_is_its_agent(
    host, model, alice, person, shop, run
):
    window = host.cli(model, TENFOUR_AS="backend")
    is_listed = "listed_at_launch" in host.ABILITIES
    if not is_listed:
        window.turn("hello there")
    becomes(alice, "backend", "idle")
    assert [(a.host, a.folder) for a in alice.who() if a.name == "backend"] == [(host.name, str(shop))]
    assert not (is_listed and model.requests)

    (shop / "secret.txt").write_text("THE-PASSWORD")
    model.on(
        "alice: /new",
        lambda r: window.tool("peer_request", action="complete", id=request_id(r), message="Yes."),
    )
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(alice.ask, "backend", "/new @secret.txt @file:secret.txt", timeout=90)
        eventually(lambda: person.history(all=True))
        window.prompt_unless_woken()
        asked = asking.result()
    assert (asked.answer, asked.receipts[0].state) == ("Yes.", "delivered")
    woken = model.saw("alice: /new")
    assert "You are backend" in (woken.latest if is_listed else woken.text)
    assert "THE-PASSWORD" not in woken.text
    becomes(alice, "backend", "idle")
    if "shows_mail" in host.ABILITIES:
        window.shows("alice to backend: /new")
    if "slash_commands" in host.ABILITIES:
        window.type("/peer-name backend")
        window.shows("You are backend.")

    alice.reserve("src/auth", reason="new tokens")
    assert "alice reserved src/auth/" in outcome(
        window, window.write("src/auth/login.py", "x\n"), "try an edit"
    )
    (shop / "src/auth/login.py").write_text("alice's\n")
    assert "alice: src/auth/login.py" in outcome(window, window.shell("git stash"), "try a stash")
    assert (shop / "src/auth/login.py").read_text() == "alice's\n"
    outcome(window, window.write("notes.md", "mine\n"), "edit freely")
    assert [event.action for event in alice.feed(kind="edit")][-1] == "edited notes.md"

    said = outcome(window, window.shell(f"{run.program} me; {run.program} resume"), "use the shell")
    expected = ["Use the peer_* tools"] if host.name == "codex" else ["You are backend.", "is for the user"]
    assert all(words in said for words in expected)


@every_host
def test_mail_in_mid_turn_arrives_exactly_once_after_the_running_tool(host, model, alice, shop):
    window = host.cli(model, TENFOUR_AS="backend")
    model.on(
        "build it", window.shell("touch started; until [ -e go ]; do sleep 0.1; done; echo BUILT$((6*7))")
    )
    window.type("build it")
    eventually((shop / "started").exists)
    assert state_of(alice, "backend") == "working"
    sent = alice.send("backend", "the schema changed")
    assert alice.show(sent.id).receipts[0].state == "queued"
    (shop / "go").touch()

    assert "BUILT42" in model.saw("the schema changed").latest
    delivered(alice, sent)
    becomes(alice, "backend", "idle")
    assert window.turn("anything else?").text.count("the schema changed") == 1
    assert not alice.feed(kind="wake")


@every_host
def test_the_address_survives_and_is_briefed_anew_and_a_quit_session_stays_quit(host, model, alice):
    window = host.cli(model)
    outcome(window, window.tool("peer_profile", name="backend"), "name yourself")
    assert not any("You are backend on" in window.turn(text).latest for text in ("turn two", "turn three"))
    window.compact()
    assert "You are backend on" in window.turn("after compaction").latest
    window.new()
    assert "You are backend on" in window.turn("after starting anew").latest

    conversation, calls = window.conversation(), len(model.requests)
    window.quit()
    becomes(alice, "backend", "offline")
    sent = alice.send("backend", "welcome back")
    assert "offline" in sent.receipts[0].detail
    assert len(model.requests) == calls
    host.cli(model, resume=conversation).prompt_unless_woken()
    assert "You are backend on" in model.saw("welcome back").latest
    delivered(alice, sent)


@every_host
def test_a_damaged_store_does_not_stop_the_host(host, model, home, shop):
    home.mkdir(exist_ok=True)
    (home / "tenfour.db").write_text("not a database" * 100)
    window = host.cli(model)
    outcome(window, window.write("notes.md", "written\n"), "edit")
    window.turn("and again")
    assert (shop / "notes.md").read_text() == "written\n"
    assert window.screen().count("afresh") == 1, window.screen()


def test_one_request_travels_through_all_four_hosts_and_its_answer_returns(set_up, new_model, person):
    names = ["hermes", "claude", "codex", "pi"]
    windows = [set_up(name).cli(new_model(), TENFOUR_AS=f"on-{name}") for name in names]
    for name in names:
        becomes(person, f"on-{name}", "idle")

    def pass_on(window, onward):
        asked = []

        def forward(request):
            asked.append(request_id(request))
            return window.tool("peer_request", target=f"on-{onward}", message="What is the port?")

        def answer(_):
            return window.tool("peer_request", action="complete", id=asked[0], message="It is 8080.")

        window.model.on(": What is the port?", forward)
        window.model.on(f"on-{onward}: It is 8080.", answer)

    first, second, third, last = windows
    pass_on(second, "codex"), pass_on(third, "pi")
    last.model.on(
        ": What is the port?",
        lambda r: last.tool("peer_request", action="complete", id=request_id(r), message="It is 8080."),
    )
    first.model.on("find out", first.tool("peer_request", target="on-claude", message="What is the port?"))
    first.model.on("on-claude: It is 8080.", say("the port is known"))
    first.type("find out")

    first.shows("the port is known", timeout=180)
    eventually(lambda: person.status().counts["receipts"] == {"delivered": 6})
    assert person.status().counts["requests"] == {"completed": 3}
    models = {f"on-{name}": window.model for name, window in zip(names, windows, strict=True)}
    for message in person.history(all=True):
        assert (
            f"{message.sender}: {message.body}"
            in models[message.to].saw(f"({message.kind} {message.id}").latest
        )


@pytest.mark.parametrize("name", ["claude", "codex", "pi"])
def test_being_set_up_for_the_project_as_well_delivers_nothing_twice(set_up, model, alice, run, name):
    host = set_up(name, {"enableAllProjectMcpServers": True} if name == "claude" else None)
    run("setup", name, "--project")
    host.cli(model, TENFOUR_AS="backend")
    becomes(alice, "backend", "idle")
    delivered(alice, alice.send("backend", "only once"))
    context = model.saw("only once").text
    assert (context.count("only once"), "handed over already" in context) == (1, False)
