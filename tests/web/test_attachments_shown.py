"""The control room lists the files that a message carries."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow


def test_each_files_name_and_size_are_shown_as_text(visit, alice, bob, tmp_path):
    (tmp_path / "a&amp;b.txt").write_bytes(bytes(2048))
    alice.send("bob", "the report", attach=tmp_path / "a&amp;b.txt")
    letter = visit("conversations").locator(".letter", has_text="the report")
    expect(letter.get_by_label("Attachments")).to_have_text("a&amp;b.txt 2.0 KiB")
