"""The DHT is used only by those who asked for it."""

import json
import sys

import pytest

from tenfour.config.settings import Settings
from tenfour.links.p2p import dht_choice


def pipx(package, asked):
    return {"pipx_metadata.json": json.dumps({"main_package": {"package": package, "package_or_url": asked}})}


def uv(requirements):
    return {"uv-receipt.toml": f"[tool]\nrequirements = [{requirements}]\n"}


@pytest.mark.parametrize(
    ("records", "setting", "choice"),
    [
        ({}, None, "not_asked_for"),
        ({}, '["public"]', "on"),
        (pipx("tenfour", "/src/tenfour[nats,dht]"), None, "on"),
        (pipx("tenfour", "/src/tenfour[nats,dht]"), "[]", "off"),
        (pipx("tenfour", "/src/dht/tenfour[nats]"), None, "not_asked_for"),
        (pipx("another", "another[dht]"), None, "not_asked_for"),
        (uv('{ name = "tenfour", extras = ["dht"] }'), None, "on"),
        (uv('{ name = "tenfour" }, { name = "libtorrent" }'), None, "not_asked_for"),
    ],
)
def test_an_importable_libtorrent_is_not_enough(home, user, monkeypatch, records, setting, choice):
    (prefix := user / "environment").mkdir()
    for name, text in {"libtorrent.py": "", **records}.items():
        (prefix / name).write_text(text)
    monkeypatch.syspath_prepend(prefix)
    monkeypatch.setattr(sys, "prefix", str(prefix))
    variables = {"TENFOUR_NETWORK_DHT": setting} if setting else {}
    assert dht_choice.of(Settings(home, variables=variables)) == choice
