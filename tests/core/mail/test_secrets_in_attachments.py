"""A model's tool sends no secret, although it may send a log or a screenshot that git ignores."""

import os
from pathlib import Path

import pytest

import tenfour
from tenfour.core.mail import attachment_files
from tests.rig.needs import need_posix
from tests.rig.repositories import git, write

from .test_attachments import stored, tool

PASSWORD = "plum-otter-94-lantern"


@pytest.fixture
def attach(shop, alice, bob):
    write(shop, {".gitignore": ".env\nout/\nsecrets/\nlocal.json\n", ".env": f"DB_PASSWORD='{PASSWORD}'\r\n"})

    def attach(path):
        tool(alice, "peer_send_message", target="bob", message="here", attach=[path])
        return [file.name for message in bob.read() for file in message.attachments]

    return attach


@pytest.mark.parametrize("path", ["out/run.log", "out/Page.PNG", "out/junit.xml", ".env.example", "new.py"])
def test_sources_and_the_results_of_a_build_are_sent(attach, shop, path):
    write(shop, {path: "token: 12345\n"})
    assert attach(path) == [Path(path).name]


@pytest.mark.parametrize(
    "path", [".env", "app/.ENV.production", "tls.key", "local.json", "out/settings.py", "secrets/codes.png"]
)
def test_a_file_that_may_be_private_is_refused(attach, shop, home, path):
    write(shop, {path: "x"})
    with pytest.raises(tenfour.Refused, match="tenfour send --attach"):
        attach(path)
    assert stored(home) == []


def test_a_repository_inside_an_ignored_folder_counts_as_ignored(attach, shop):
    write(shop, {"out/inner/notes.md": "x"})
    git(shop / "out/inner", "init")
    with pytest.raises(tenfour.Refused, match="ignored by git"):
        attach("out/inner/notes.md")


def test_a_file_that_git_crypt_protects_is_refused(attach, shop):
    write(shop, {".gitattributes": "prod.yaml filter=git-crypt\n", "prod.yaml": "x"})
    with pytest.raises(tenfour.Refused, match="git-crypt"):
        attach("prod.yaml")


@pytest.mark.parametrize(
    "secret", [PASSWORD, "ghp_" + "a1" * 18, "-----BEGIN RSA PRIVATE KEY-----", "from-a-variable"]
)
def test_a_log_that_shows_a_secret_is_refused(attach, shop, home, monkeypatch, secret):
    monkeypatch.setenv("SHOP_API_KEY", "from-a-variable")
    write(shop, {"out/run.log": f"connecting with {secret}\n"})
    with pytest.raises(tenfour.Refused, match="a key or a password"):
        attach("out/run.log")
    assert stored(home) == []


def test_the_file_that_was_opened_is_the_one_that_is_checked(attach, shop, user, monkeypatch):
    need_posix("Making a link needs a privilege on Windows.")
    write(user, {"elsewhere/guide.md": "private"})
    open_regular = attachment_files.open_regular

    def open_while_a_link_is_there(path):
        os.rename("docs", "aside")
        os.symlink(user / "elsewhere", "docs")
        file = open_regular(path)
        os.unlink("docs")
        os.rename("aside", "docs")
        return file

    monkeypatch.setattr(attachment_files, "open_regular", open_while_a_link_is_there)
    with pytest.raises(tenfour.Refused, match="files of your project"):
        attach("docs/guide.md")


def test_a_program_or_a_command_may_send_any_file(attach, alice):
    assert [file.name for file in alice.send("bob", "here", attach=".env").attachments] == [".env"]


@pytest.mark.slow
def test_code_from_a_tool_leaves_out_a_secret_that_git_does_not_ignore(shop, alice, bob):
    write(shop, {".env.production": "A=1\n", "new.py": ""})
    assert "Left out: .env.production" in tool(alice, "peer_request", target="bob", message="Fix", code=True)
    names = os.listdir(bob.read()[0].worktree)
    assert ("new.py" in names, ".env.production" in names) == (True, False)
