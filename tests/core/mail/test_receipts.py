"""A receipt's reason is stored as a code, also for what an earlier release stored as a sentence."""

from contextlib import closing
from typing import get_args

import apsw

from tenfour.core.mail import receipts
from tenfour.core.states import ReceiptReason
from tenfour.store.database import Store
from tests.released import releases

RELEASED_SENTENCES = {
    "it waits until the person there allows your machine, with `tenfour pairing allow`": "held_machine",
    "their policy holds mail until the person releases it with `tenfour held`": "held_policy",
    "released by the person": "released",
    "refused by the person": "refused_by_user",
    "offline; send without --now, and it waits for them": "offline",
    "their policy refuses mail": "policy_refuses",
    "their inbox is at the limit of 100,000 unread; try again once they read": "too_many_unread",
    "its time ran out before it was read": "timed_out",
    "they have left the channel": "left_channel",
    "their machine was not heard from for as long as the channel keeps history": "not_heard_from",
    "their machine was revoked": "machine_revoked",
    "its channel was given another secret": "secret_changed",
    "taken back by its sender": "withdrawn_by_sender",
    "the request was cancelled": "request_cancelled",
    "reassigned": "reassigned",
    "reassigned to bob@laptop-0123abcd": "reassigned",
    "it ended, and its parent has a copy": "subagent_ended",
    "its launch failed": "launch_failed",
    "its worker has ended": "worker_ended",
    "in the prompt of its launch": "in_launch_prompt",
    "its first 7,412 characters, with the call that fetches the rest": "cut",
    "a sentence that {has} no code": "other",
    "": None,
}


def test_every_reason_has_a_sentence():
    assert all(receipts.explain(reason, "1") for reason in get_args(ReceiptReason))


def test_each_released_sentence_becomes_a_code_that_says_the_same(user):
    home = releases.copy_home(releases.FOLDERS[0], user / "release")
    home.chmod(0o700)
    with closing(apsw.Connection(str(home / "tenfour.db"))) as db:
        for sentence in RELEASED_SENTENCES:
            db.execute(
                """INSERT INTO agents (id, name, named) VALUES ('x' || ?1, 'x' || ?1, 1);
                   INSERT INTO deliveries (seq, agent_id, state, detail, wake, settled)
                   SELECT min(seq), 'x' || ?1, 'refused', ?1, 0, 1 FROM messages""",
                [sentence, sentence],
            )
    with closing(Store(home)) as store, store.read() as tx:
        for sentence, code in RELEASED_SENTENCES.items():
            row = tx.one("SELECT reason, reason_value FROM deliveries WHERE agent_id = 'x' || ?", sentence)
            assert (row[0], receipts.explain(*row)) == (code, sentence.replace("the person", "the user"))


def test_a_stored_reason_is_shown_in_the_current_wording(alice, bob, monkeypatch):
    bob.me(policy="refuse")
    refused = alice.send("bob", "hello")
    monkeypatch.setitem(receipts._SENTENCES, "policy_refuses", "they take no mail")
    assert alice.show(refused.id).receipts[0].detail == "they take no mail"
