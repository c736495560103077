"""A token uploads and downloads attachments, and names no path on the server."""

import hashlib
import os
from base64 import b64encode
from pathlib import Path

import pytest

import tenfour
from tests.rig.server import Server

from .helpers import TOKEN

CONTENT = os.urandom((1 << 20) + 1)
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def dial(person, closing):
    return lambda url, name: closing.enter_context(tenfour.Client(url, person.token_create(name).token))


@pytest.fixture
def file(tmp_path):
    (tmp_path / "data.bin").write_bytes(CONTENT)
    return tmp_path / "data.bin"


@pytest.mark.parametrize("transport", ["http", "ws", "nats"])
def test_files_go_to_a_server_and_come_back(request, run, dial, bob, file, transport):
    if transport == "nats":
        url = Server(
            run, "--nats", f"{request.getfixturevalue('broker').url}/box", bind=None, TENFOUR_TOKEN=TOKEN
        ).nats
    else:
        url = Server(run, TENFOUR_TOKEN=TOKEN).url.replace("http", transport, 1)
    client = dial(url, "ci")
    asked = client.ask("bob", "check it", attach=file, wait=False)
    assert Path(bob.read()[0].attachments[0].path).read_bytes() == CONTENT
    file.write_bytes(CONTENT[::-1])
    bob.answer(asked.id, "checked", attach=file)
    assert [(each.name, each.path) for each in client.read()[0].attachments] == [("data.bin", None)]
    assert Path(client.save(asked.id, to="saved")[0].path).read_bytes() == CONTENT[::-1]


def test_a_token_reaches_no_file_but_those_of_its_own_mail(run, dial, alice, bob, file):
    client = dial(Server(run, TENFOUR_TOKEN=TOKEN).url, "ci")
    call = client._transport.call
    private = alice.send("bob", "private", attach=file)
    own = alice.send("ci", "no files")
    for reference in (str(file), f"{SHA256}/data.bin"):
        with pytest.raises(tenfour.Invalid, match="reads no path"):
            call("send", {"to": "ci", "text": "mine", "attach": [reference]})
    for message in (private, own):
        with pytest.raises(tenfour.NotFound):
            call("attachment_download", {"id": message.id, "sha256": SHA256})
    with pytest.raises(tenfour.Refused):
        call("save", {"id": own.id})
    assert call("attachment_upload", {"sha256": SHA256, "size": len(CONTENT)}) == 0


def test_an_upload_goes_on_after_the_server_was_killed_and_must_match_its_hash(run, dial, bob):
    server = Server(run, TENFOUR_TOKEN=TOKEN)
    client = dial(server.url, "ci")

    def upload(offset, data):
        part = {"offset": offset, "data": b64encode(data).decode()}
        return client._call_with_retries("attachment_upload", sha256=SHA256, size=len(CONTENT), **part)

    def send():
        client._transport.call("send", {"to": "bob", "text": "here", "attach": [f"{SHA256}/../a.bin"]})

    upload(0, CONTENT[::-1])
    with pytest.raises(tenfour.Invalid, match="Upload it again"):
        send()
    upload(0, CONTENT[:1_000])
    server.kill()
    server.start()
    assert upload(0, CONTENT[:1_000]) == 1_000
    upload(1_000, CONTENT[1_000:])
    send()
    [attached] = bob.read()[0].attachments
    assert (attached.name, Path(attached.path).read_bytes()) == (".._a.bin", CONTENT)
