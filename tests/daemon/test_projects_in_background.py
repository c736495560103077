"""Residents, schedules and tokens, in a home with two projects."""

import pytest

import tenfour
from tenfour.errors import Refused
from tests.rig import repositories
from tests.rig.server import Server


@pytest.fixture
def blog(shop, user):
    return repositories.create(user / "blog", {"post.md": "hello"})


def test_each_project_has_its_own_resident_which_is_told_one_way_to_reply(run, workers, shop, blog):
    for folder in (shop, blog):
        run("agent", "add", "sage", "--host", "script", cwd=folder)
    workers.says("sage.blog", "from the blog")
    assert run.json("ask", "sage", "Where?", "--timeout", "60", cwd=blog)["answer"] == "from the blog"
    [prompt] = workers.prompts("sage.blog")
    assert ("you need no tool" in prompt, "answer with" in prompt) == (True, False)


def test_a_schedule_stores_the_address_that_its_project_means(run, shop, blog):
    for folder in (shop, blog):
        run("--as", "backend", "me", cwd=folder)
    for name, typed, stored in [("one", "backend", "@backend.blog"), ("all", "#here", "#here.blog")]:
        added = run.json("schedule", "add", name, "0 0 1 1 *", "send", typed, "hi", cwd=blog)
        assert added["target"] == stored


def test_a_server_acts_as_the_agent_of_its_project(run, shop, blog):
    run("--as", "backend", "me")
    server = Server(run, "--as", "backend", cwd=blog, TENFOUR_TOKEN="t" * 32)
    with tenfour.Client(server.url, "t" * 32) as client:
        assert client.me().name == "backend.blog"


def test_a_token_needs_the_projects_channel_for_its_notes_and_approval_to_write(run, shop, person, closing):
    person.note_set("api", "one")
    url = Server(run).url
    stranger, reader = (
        closing.enter_context(tenfour.Client(url, person.token_create(name, channels=channels).token))
        for name, channels in [("stranger", []), ("reader", ["here.shop"])]
    )
    assert reader.note_get("api").text == "one"
    for call in (
        stranger.note_list,
        lambda: stranger.send("#here", "hi"),
        lambda: reader.note_set("api", "two"),
    ):
        with pytest.raises(Refused):
            call()
