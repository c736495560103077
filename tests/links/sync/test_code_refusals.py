"""Code is not sent to a machine that cannot take it."""

import pytest

import tenfour
from tenfour.core.agents import machines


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
