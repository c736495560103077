import pytest

import tenfour
from tenfour.config.settings import Settings
from tenfour.links.p2p import endpoints


@pytest.mark.parametrize(
    ("typed", "relays"),
    [
        ("", []),
        ("[]", []),
        ("HTTPS://Relay.Example:443, Public", ["https://relay.example/", "public"]),
        ('["http://[::1]:3340/"]', ["http://[::1]:3340/"]),
        ("http://[::1]", ["http://[::1]/"]),
    ],
)
def test_a_relay_has_one_spelling(home, monkeypatch, typed, relays):
    monkeypatch.setenv("TENFOUR_NETWORK_RELAYS", typed)
    assert Settings(home)["network.relays"] == relays


@pytest.mark.parametrize(
    "typed", ["relay.example", "https://relay.example:99999", "https://me@relay.example"]
)
def test_what_is_no_relay_is_refused(home, monkeypatch, typed):
    monkeypatch.setenv("TENFOUR_NETWORK_RELAYS", typed)
    with pytest.raises(tenfour.Invalid, match="not a relay's address"):
        Settings(home)


def test_the_default_is_irohs_own_relays_and_the_local_network():
    assert Settings()["network.lan"] is True
    public = endpoints.relay_urls(Settings()["network.relays"])
    assert public
    assert all(url.startswith("https://") and ".iroh." in url for url in public)


@pytest.mark.parametrize("line", ['relays = ["https://relay.example"]', "lan = true"])
def test_a_projects_file_may_not_choose_the_network(home, user, line):
    (folder := user / "clone" / ".tenfour").mkdir(parents=True)
    (folder / "config.toml").write_text(f"[network]\n{line}\n")
    with pytest.raises(tenfour.Invalid, match="a project's file may not set network"):
        Settings(home, folder.parent)
