"""What becomes of the held mail and the tokens of a store from before they had codes and channels."""

import shutil
from contextlib import closing

import apsw
import pytest

from tests.released import releases

FIRST_RELEASE = releases.FOLDERS[0]


@pytest.fixture
def folder(user):
    return shutil.copytree(FIRST_RELEASE, user / "release")


def test_an_old_token_names_no_channel_and_is_not_allowed(folder, home):
    with releases.Release(folder, home) as old:
        [token] = old.person.token_list()
        assert (token.channels, token.allowed, token.suspended) == ([], False, False)


def test_mail_that_was_held_for_a_machine_is_released_when_that_is_allowed(folder, home):
    with closing(apsw.Connection(str(folder / "home/tenfour.db"))) as db:
        [(seq, label)] = db.execute(
            """SELECT seq, label FROM messages JOIN machines ON origin = machines.key
               WHERE body = 'a post from afar'"""
        )
        db.execute("UPDATE machines SET allowed = 0; DELETE FROM deliveries WHERE seq = ?", [seq])
        db.execute(
            """INSERT INTO deliveries (seq, agent_id, state, detail, wake)
               SELECT ?, id, 'held', ?, 0 FROM agents WHERE name = 'sage'""",
            [seq, "it waits until the person there allows your machine, with `tenfour pairing allow`"],
        )
    with releases.Release(folder, home) as old:
        assert len(old.person.held()) == 2
        old.person.pairing_allow(label)
        assert [message.body for message in old.person.held()] == ["held for the person"]
