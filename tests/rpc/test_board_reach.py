"""What a token reaches of the board, against a real server."""

import pytest

import tenfour
from tests.rig.server import Server


@pytest.fixture
def dial(shop, run, person, closing):
    url = Server(run).url

    def dial(**grant):
        return closing.enter_context(tenfour.Client(url, person.token_create("ci", **grant).token))

    return dial


def test_a_token_that_does_not_name_the_projects_channel_sees_no_task(dial, alice):
    task, client = alice.task_add("The secret plan"), dial(allow=True)
    for call in (client.task_list, client.task_claim, lambda: client.task_add("Mine")):
        with pytest.raises(tenfour.Refused, match="does not reach"):
            call()
    for call in (client.show, client.answer, client.cancel):
        with pytest.raises(tenfour.NotFound):
            call(task.id)
    assert client.history(search="secret") == []
    assert task.id not in [each.subject for each in client.feed()]


def test_a_token_only_reads_the_board_until_it_is_allowed(dial, alice, connect):
    task, client = alice.task_add("Fix"), dial(channels=["here.shop"])
    assert [each.id for each in client.task_list()] == [task.id]
    for call in (client.task_claim, lambda: client.task_add("Mine"), lambda: client.answer(task.id, "x")):
        with pytest.raises(tenfour.Refused, match="once it is allowed"):
            call()
    connect("ci").task_claim()
    with pytest.raises(tenfour.Refused, match="once it is allowed"):
        client.answer(task.id, "x")


def test_an_allowed_token_works_from_the_board(dial, alice):
    client = dial(channels=["here.shop"], allow=True)
    first = client.task_add("First", files=["src/db.py"])
    second = client.task_add("Second", after=[first.id])
    client.answer(client.task_claim().id, "done")
    assert alice.task_claim().id == second.id
    assert [each.text for each in client.show(second.id).answers] == ["done"]
