import pytest

from tenfour.config.settings import Settings
from tenfour.errors import Invalid


@pytest.fixture
def project(user, home):
    home.mkdir(0o700)
    (user / "shop/.tenfour").mkdir(parents=True)
    (user / "shop/src").mkdir()
    return user / "shop"


def test_the_environment_beats_the_project_which_beats_the_home(run, home, project):
    (home / "config.toml").write_text('[wake]\nlimit = 1\nwindow = "1m"\nsettle = 1\n')
    (project / ".tenfour/config.toml").write_text('[wake]\nlimit = 2\nwindow = "2m"\n')
    shown = run.json("config", "show", cwd=project / "src", TENFOUR_WAKE_LIMIT="3")
    assert [(choice["value"], choice["source"]) for choice in shown[:4]] == [
        (3, "TENFOUR_WAKE_LIMIT"),
        (120, str(project / ".tenfour/config.toml")),
        (1, str(home / "config.toml")),
        (900, "default"),
    ]


@pytest.mark.parametrize("text", ['[home]\nagent = "x"', "[retention]\ndays = 1", "[work]\nstuck_after = 1"])
def test_a_project_may_not_grant_access_or_rule_the_whole_home(run, home, project, text):
    (project / ".tenfour/config.toml").write_text(text)
    assert "may not set" in run("config", "validate", cwd=project, status=2).stderr
    (project / ".tenfour/config.toml").rename(home / "config.toml")
    assert run.json("config", "validate", cwd=project) == {"valid": True}


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf[wake]\nlimit = 7\n",
        b"\r\n[wake]\r\n\r\nlimit = 7\r\n",
        b'[Wake]\nLIMIT = "7"',
        b"wake.limit=7",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(home, project, saved):
    (home / "config.toml").write_bytes(saved)
    assert Settings(home, project)["wake.limit"] == 7


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (b"[wake]\nlimt = 7", "Did you mean wake.limit"),
        (b"[wake]\nlimit = 0", "whole number"),
        (b"[wake]\nlimit = true", "whole number"),
        (b'[wake]\nwindow = "soon"', "not a duration"),
        (b"[wake]\nlimit = 1\nLimit = 2", "set twice"),
        (b"[wake\nlimit = 7", "line 1"),
        (b'[home]\nagent = "my phone"', "not a valid name"),
        ("[wake]".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(home, project, saved, cause):
    (home / "config.toml").write_bytes(saved)
    with pytest.raises(Invalid, match=f"config.toml.*{cause}"):
        Settings(home, project)
