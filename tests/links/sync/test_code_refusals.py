"""Code is not sent to a machine that cannot take it."""

import pytest

import tenfour
from tenfour.core.actions import code_sending
from tenfour.core.agents import machines
from tenfour.core.mail.attached import shared_code
from tenfour.teams import code_requests, request_worktrees
from tests.links.test_transfers import fetch_all


@pytest.mark.slow
def test_a_machine_that_is_not_allowed_cannot_fill_the_disk_with_worktrees(mesh, trio, shop, monkeypatch):
    ann, ben, _ = trio
    ann._caller = ann._caller._replace(fixed_folder=str(shop))
    monkeypatch.setattr(code_sending, "REPLY_SECONDS", 0)

    def ask():
        asked = ann.ask(ben.address, "Fix it", code=True, wait=False)
        fetch_all(mesh)
        code_requests.unpack_for(ben._caller, asked.id)
        mesh.settle()
        return ann.show(asked.id)

    assert ask().state == "queued"
    with ben.machine.write() as tx:
        used = shared_code.worktree_bytes_from(tx, ann.machine.key)
    monkeypatch.setattr(request_worktrees, "UNALLOWED_BYTES", used * 3 // 2)
    refused = ask()
    assert (refused.state, "pairing allow" in refused.answer) == ("failed", True)
    with ben.machine.write() as tx:
        machines.set_allowed(tx, ann.machine.key, True)
    assert ask().state == "queued"


def test_no_code_is_sent_to_the_released_version(mesh, shop, monkeypatch):
    new, old = mesh.machine(), mesh.machine()
    ann, ben = new.join("ann", created=True), old.join("ben")
    monkeypatch.setattr(machines, "FEATURES", ())  # A roster of 0.1.0 lists none.
    mesh.connect(new, old).settle()
    ann._caller = ann._caller._replace(fixed_folder=str(shop))
    for target in (f"ben@{old.label}", "#ops"):
        with pytest.raises(tenfour.Refused, match="too old to take code"):
            ann.ask(target, "Fix it", code=True, wait=False)
    mesh.settle()
    assert [each for each in ben.history() if each.kind == "request"] == []
