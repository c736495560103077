"""A model's tool sends no secret, although it may send a log or a screenshot that git ignores."""

import os
from pathlib import Path

import pytest

import tenfour
from tenfour.core.mail.attached import attachment_files
from tests.rig.needs import need_posix
from tests.rig.repositories import git, write

from .test_attachments import stored, tool

PASSWORD = "plum-otter-94-lantern"
BODY = "MIIEowIBAAKCAQEA" + "q7Zr" * 12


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
    "secret",
    [
        PASSWORD,
        "from-a-variable",
        "ghp_" + "a1" * 18,
        "\x1b[32mghp_" + "a1" * 18,
        "sk-ant-api03-" + "Zq_7-" * 19,
        "sk-" + "Zq7" * 16,
        "AKIA" + "Q7" * 8,
        "tf_" + "7e" * 32,
        f"-----BEGIN RSA PRIVATE KEY-----\n{BODY}",
        f'"-----BEGIN PRIVATE KEY-----\\n{BODY}"',
        f"-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,7E\n\n{BODY}",
        f"-----BEGIN PGP PRIVATE KEY BLOCK-----\n\n{BODY}",
    ],
)
def test_a_log_that_shows_a_secret_is_refused(attach, shop, home, monkeypatch, secret):
    monkeypatch.setenv("SHOP_API_KEY", "from-a-variable")
    write(shop, {"out/run.log": f"connecting with {secret}\n"})
    with pytest.raises(tenfour.Refused, match="a key or a password"):
        attach("out/run.log")
    assert stored(home) == []


@pytest.mark.parametrize("secret", [PASSWORD, "ghp_" + "a1" * 18])
def test_a_secret_is_found_in_a_log_that_powershell_saved(attach, shop, secret):
    (shop / "run.log").write_text(f"connecting with {secret}\n", "utf-16")
    with pytest.raises(tenfour.Refused, match="a key or a password"):
        attach("run.log")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_the_secrets_of_an_app_in_a_subfolder_count_however_they_were_saved(attach, shop, encoding):
    write(shop, {"apps/web/run.log": "connecting with quince123456789\n"})
    (shop / "apps/web/.env").write_text("API_TOKEN=quince123456789\n# Café\n", encoding)
    with pytest.raises(tenfour.Refused, match="a key or a password"):
        attach("apps/web/run.log")


@pytest.mark.parametrize(
    "text",
    [
        'if line == "-----BEGIN RSA PRIVATE KEY-----":',
        "-----BEGIN PRIVATE KEY-----\n...\n-----END PRIVATE KEY-----",
        "aws_access_key_id = AKIAIOSFODNN7EXAMPLE",
        "export OPENAI_API_KEY=sk-" + "X" * 48,
        'client = Client("sk-test-1234567890abcdef")',
        "tf_keras_conv2d_transpose(hf_hub_download_llama2, npm_package_config_http2, ASIA_PACIFIC_REGION_2)",
        "task-" + "7e" * 20,
    ],
)
def test_a_file_that_only_mentions_a_key_is_sent(attach, shop, text):
    write(shop, {"notes.md": text})
    assert attach("notes.md") == ["notes.md"]


def test_an_example_whose_defaults_were_copied_to_the_real_file_is_sent(attach, shop):
    defaults = (
        "DATABASE_URL=postgres://postgres:postgres@localhost:5432/shop\nAPI_KEY=your-api-key-here\n"
        "APP_SECRET=change-me-in-production\nSSH_KEY=~/.ssh/id_ed25519\nGH_TOKEN=${GITHUB_TOKEN}\n"
    )
    write(shop, {".env": defaults, ".env.example": defaults})
    assert attach(".env.example") == [".env.example"]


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
