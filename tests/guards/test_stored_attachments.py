"""A model may read and copy the path of an attachment, and cannot change what other readers get."""

from pathlib import Path


def test_a_call_that_would_change_a_stored_attachment_is_blocked(backend, alice, shop):
    (shop / "run.log").write_text("kept\n")
    path = alice.send("backend", "see", attach=shop / "run.log").attachments[0].path
    assert "tenfour save" in backend.write(path)
    assert "tenfour save" in backend.shell(f"sed -i s/kept/lost/ {path}")
    assert not backend.shell(f"cp {path} copy.log")
    assert Path(path).read_text() == "kept\n"
