"""`replay inspect --step`, with no step named."""

from tests.rig.sealed import sealed_environment
from tests.rig.terminal import Terminal
from tests.rig.web import Answer

from ..helpers import echo, step


def test_a_terminal_shows_one_step_at_a_time(run, user, closing, connect, flow, web, settings):
    settings(f'[llm.providers]\nlocal = {{base_url = "{web.url}/v1", model = "small"}}')
    web.on("/v1/chat/completions", Answer({"error": {"message": "Too many tokens for this model"}}, 400))
    ask = step("ask", "llm.complete", {"provider": "local", "prompt": "Sum up {{ steps.read.output }}"})
    failed = connect().run(flow(echo("read", "the text"), ask), fail_on="never")

    terminal = closing.enter_context(Terminal(sealed_environment(user), user))
    terminal.type(f"tenfour replay inspect {failed.id} --step; echo status $?")
    terminal.shows("Step 1 of 2.")
    assert "1. read: completed" in terminal.screen()
    assert "2. ask: failed" not in terminal.screen()
    terminal.press("Enter")
    terminal.shows("Step 2 of 2.")
    shown = terminal.screen().partition("2. ask: failed")[2]
    for part in ("model: small", "user: Sum up the text", "Too many tokens for this model"):
        assert part in shown
    terminal.type("b")
    terminal.wait(lambda: terminal.screen().count("Step 1 of 2.") == 2, "the first step again")
    terminal.type("q")
    terminal.shows("status 0")


def test_without_a_terminal_every_step_is_printed(run, person, flow):
    done = person.run(flow(echo("a", 1), echo("b", 2)))
    shown = run("replay", "inspect", done.id, "--step").stdout
    assert "1. a: completed" in shown
    assert shown == run("replay", "inspect", done.id, "--verbose").stdout
