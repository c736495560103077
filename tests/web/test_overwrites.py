"""The control room shows what changed under a peer's command."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow


def test_an_overwrite_is_shown_with_its_undo_until_it_is_undone(visit, shop, plugin, person):
    backend, frontend = plugin().open("backend"), plugin().open("frontend")
    backend.write("src/db.py")
    frontend.attempt("terminal", (shop / "src/db.py").unlink, command="./script")
    [change] = person.recover(list=True)
    card = visit("files").get_by_label("Changed under a peer's command")
    for words in ("src/db.py", "backend", "frontend", f"tenfour recover --id {change.id}"):
        expect(card).to_contain_text(words)
    person.recover()
    expect(card).to_contain_text("undone")
