"""Names within projects, and the channel that reaches a project's agents."""

import json
import os
import subprocess

import pytest

from tenfour.config.environment import WORKER
from tenfour.core import tokens
from tenfour.core.agents import addresses, identity
from tenfour.core.mail import channels
from tenfour.errors import Invalid, NotFound
from tests.flows.helpers import step
from tests.rig import repositories


@pytest.fixture
def blog(shop, user):
    return repositories.create(user / "blog", {"post.md": "hello"})


@pytest.fixture
def join(connect):
    """Connects in a folder, which stays the current one."""

    def join(folder, name=None):
        os.chdir(folder)
        return connect(name)

    return join


@pytest.fixture
def backends(join, shop, blog):
    return join(shop, "backend"), join(blog, "backend")


def bodies(agent):
    return [message.body for message in agent.read()]


def test_a_bare_name_means_the_one_in_your_own_project(backends, join, shop, blog):
    join(shop, "frontend").send("backend", "shop's")
    join(blog, "writer").ask("@Backend", "blog's", wait=False)
    assert list(map(bodies, backends)) == [["shop's"], ["blog's"]]


def test_every_address_in_who_works_from_everywhere(backends, join, shop, blog, user):
    for folder in (shop, blog, user):
        sender = join(folder)
        listed = sorted(agent.name for agent in sender.who() if agent.name.startswith("backend"))
        assert listed == ["backend.blog", "backend.shop"]
        for name in listed:
            sender.send(name, name)
            assert bodies(join(folder, name)) == [name]


def test_a_name_is_one_agent_in_all_worktrees_and_clones(backends, join, shop, user):
    folders = repositories.worktree(shop, user / "tree"), repositories.clone(shop, user / "copy")
    assert {join(folder, "backend").me().id for folder in folders} == {backends[0].me().id}


def test_an_ambiguous_name_lists_the_choices(backends, join, user):
    with pytest.raises(Invalid, match=r"Write backend\.blog or backend\.shop"):
        join(user).send("backend", "who?")
    with pytest.raises(Invalid, match=r"Write backend\.blog or backend\.shop"):
        join(user, "backend")


def test_a_name_that_one_project_uses_works_from_anywhere(join, shop, blog, user):
    join(shop, "backend")
    join(blog, "writer").send("backend", "hello")
    assert bodies(join(user, "backend")) == ["hello"]


def test_a_name_from_outside_any_repository_is_one_agent_everywhere(join, shop, blog, user):
    assert len({join(folder, "bot").me().id for folder in (user, shop, blog)}) == 1


def test_an_agent_that_changes_folder_stays_in_its_project(backends, join, shop, blog):
    frontend = join(shop, "frontend")
    os.chdir(blog)
    frontend.send("backend", "direct")
    frontend.send("#here", "post")
    assert list(map(bodies, backends)) == [["direct", "post"], []]


def test_a_reply_never_goes_to_a_namesake_that_came_later(join, shop, blog):
    writer = join(blog, "writer")
    sent = join(shop, "backend").send("writer", "hello")
    join(blog, "backend")
    assert writer.read()[0].sender == "backend.shop"
    with pytest.raises(Invalid, match=r"backend\.blog or backend\.shop"):
        writer.send("backend", "hi", reply_to=sent.id)


def test_stored_names_keep_meaning_the_agent_that_had_the_name_first(backends):
    first = backends[0].me().id
    with backends[0]._hub.write() as tx:
        assert addresses.resolve(tx, "@backend").agent_id == first  # A schedule's target.
        assert tokens.agent_of(tx, tokens.Grant("backend")) == first
        assert identity.name_on_links(tx, first) == "backend"


def test_a_new_token_is_for_the_agent_of_its_project(backends, join, blog):
    assert join(blog).token_create("backend").agent == "backend.blog"


def test_a_rename_takes_no_inbox_from_another_project(join, shop, blog):
    join(shop, "backend").close()
    join(shop).send("backend", "shop's")
    renamed = join(blog, "writer")
    assert (renamed.me(name="backend").name, bodies(renamed)) == ("backend.blog", [])
    assert renamed.me(name="backend").name == "backend.blog"
    assert renamed.me(name="api").name == "api"
    assert bodies(join(shop, "backend")) == ["shop's"]


def test_a_long_name_still_gets_an_address_of_its_own(join, shop, blog):
    agents = [join(folder, "x" * 64) for folder in (shop, blog)]
    assert [agent.me().name for agent in agents] == ["x" * 59 + ".shop", "x" * 59 + ".blog"]


def test_a_flow_writes_to_the_agents_of_its_project(backends, join, blog):
    steps = [step(f"s{n}", "send", {"to": to, "text": "hi"}) for n, to in enumerate(["backend", "#here"])]
    (blog / "tell.yaml").write_text(json.dumps({"name": "tell", "version": "1.0.0", "steps": steps}))
    assert join(blog).run("tell.yaml").state == "completed"
    assert list(map(bodies, backends)) == [[], ["hi", "hi"]]


@pytest.mark.parametrize("stored", [False, True])
def test_two_hosts_can_be_launched_under_one_name(shop, blog, plugin, join, user, stored):
    if stored:
        join(user, "backend").close()
    first = plugin(TENFOUR_AS="backend").open(folder=str(shop))
    second = plugin(TENFOUR_AS="backend").open(folder=str(blog))
    assert "You are backend.blog " in second.turn()
    assert "You are backend.shop " in first.turn()


@pytest.mark.slow
def test_a_worker_keeps_its_name_in_another_projects_folder(join, shop, blog, run):
    join(shop, "backend")
    assert "You are backend." in run("me", cwd=blog, TENFOUR_AS="backend", **{WORKER: "1"}).stdout
    assert [agent.name for agent in join(shop).who() if "backend" in agent.name] == ["backend"]


def test_here_reaches_the_projects_agents_with_no_joining(backends, join, shop, user):
    tester = join(repositories.worktree(shop, user / "tree"), "tester")
    sent = join(shop, "frontend").send("#here", "hello")
    assert sorted(receipt.to for receipt in sent.receipts) == ["backend.shop", "tester"]
    assert [message.body for message in tester.history()] == bodies(tester) == ["hello"]
    assert list(map(bodies, backends)) == [["hello"], []]


def test_here_works_in_a_plain_folder(alice, bob):
    alice.send("here", "hello")
    assert bodies(bob) == ["hello"]


def test_the_user_who_posts_here_gets_the_replies(join, shop):
    backend, user = join(shop, "backend"), join(shop)
    user.send("#here", "status?")
    backend.send(backend.read()[0].to, "fine")
    assert bodies(user) == ["fine"]


def test_a_request_here_goes_to_whoever_accepts_it(backends, join, shop):
    asked = join(shop, "frontend").ask("#here", "help?", wait=False)
    assert backends[0].answer(asked.id, "yes").state == "completed"


def test_a_short_mention_wakes_only_the_agent_of_that_project(backends, join, shop):
    frontend = join(shop, "frontend")
    for agent in (*backends, frontend):
        agent.join("ops")
    frontend.send("#ops", "@backend look")
    with frontend._hub.read() as tx:
        assert tx.column("SELECT agent_id FROM deliveries WHERE wake") == [backends[0].me().id]


def test_a_stored_channel_called_here_keeps_working(backends, join, shop):
    with backends[1]._hub.write() as tx:
        channels.join(tx, backends[1]._me, "here")
    frontend = join(shop, "frontend")
    frontend.send("#here", "as before")
    frontend.send("#here.shop", "the project")
    assert list(map(bodies, backends)) == [["the project"], ["as before"]]


def test_a_projects_channel_is_neither_left_nor_linked(join, shop):
    backend = join(shop, "backend")
    assert backend.join("here").name == "#here.shop"
    for call in (backend.leave, backend.invite, lambda name: backend.create(name, secret="s" * 30)):
        for name in ("here", "here.shop"):
            with pytest.raises(Invalid, match="project"):
                call(name)
    with pytest.raises(NotFound):
        backend.send("#here.nowhere", "hello")


def test_sending_and_reading_start_no_process(backends, join, shop, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    frontend = join(shop / "src", "frontend")
    frontend.send("backend", "one"), frontend.send("#here", "two")
    assert bodies(backends[0]) == ["one", "two"]


@pytest.mark.slow
def test_a_shell_agent_is_told_to_reply_under_its_own_address(backends, join, shop, run):
    asked = join(shop, "frontend").ask("backend", "ready?", wait=False)
    assert f"tenfour answer {asked.id} TEXT --as backend.shop" in run("--as", "backend", "read").stdout


def test_a_name_that_makes_a_new_agent_beside_its_namesake_says_so_once(join, shop, blog, run):
    join(shop, "backend")
    first, second = (run("--as", "backend", "read", cwd=blog).stderr for _ in range(2))
    assert "You are backend.blog, a new agent" in first
    assert "backend.shop" in first
    assert "new agent" not in second
