import pytest
from ruamel.yaml import YAML

CONFIGS = {
    "none": "",
    "comments only": "# Nothing yet.\n",
    "plain": "# Mine.\nmodel:\n  default: 'm1'  # fast\n\ntoolsets:\n- web\nverbose: no\nempty: null\n",
    "other plugins": "plugins:\n  enabled:\n    - other  # keep\nmodel: m1\n",
    "crlf": "model: m1\r\nplugins:\r\n  enabled: [other]\r\n",
    "wide": "model:\n    default: m1\n    name: café\n",
}


@pytest.fixture
def config(user):
    (user / ".hermes").mkdir()
    return user / ".hermes/config.yaml"


def changes(run, *flags, **env):
    return run.json("setup", "hermes", *flags, **env)["hosts"][0]["changes"]


def enabled(config):
    return YAML().load(config)["plugins"]["enabled"]


@pytest.mark.parametrize("text", CONFIGS.values(), ids=CONFIGS)
def test_setup_is_idempotent_and_remove_undoes_it(run, config, text):
    config.write_bytes(text.encode())
    assert changes(run)
    assert "tenfour" in enabled(config)
    assert not changes(run)
    run("doctor")
    assert changes(run, "--remove")
    assert config.read_bytes() == text.encode()
    assert not (config.parent / "plugins/tenfour").exists()


def test_a_disabled_plugin_is_enabled_in_a_linked_file_with_a_byte_order_mark(run, config, user):
    target = user / "dotfiles.yaml"
    target.write_bytes(b"\xef\xbb\xbfplugins:\n  enabled:\n  disabled: [tenfour, other]\n")
    target.chmod(0o640)
    config.symlink_to(target)
    run("setup")
    assert config.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o640
    assert YAML().load(target) == {"plugins": {"enabled": ["tenfour"], "disabled": ["other"]}}


@pytest.mark.parametrize(
    "text",
    [
        "model: [unclosed",
        "- a list",
        "plugins:\n  enabled: other",
        "a: 1\na: 2",
        "plugins:\r  enabled:\r  - x\r",
        "a: &a [x]\nplugins: {enabled: *a}",
    ],
)
def test_a_config_that_cannot_be_read_is_left_alone(run, config, text):
    config.write_bytes(text.encode())
    assert str(config) in run("setup", "hermes", status=2).stderr
    assert config.read_bytes() == text.encode()
    assert not (config.parent / "plugins").exists()


def test_the_profile_is_the_named_the_given_or_the_sticky_one(run, config):
    profiles = {name: config.parent / "profiles" / name for name in ("named", "given", "sticky")}
    for folder in profiles.values():
        folder.mkdir(parents=True)
    (config.parent / "active_profile").write_text("sticky\n")
    assert str(profiles["named"]) in changes(run, "--profile", "Named")[0]
    assert str(profiles["given"]) in changes(run, HERMES_HOME=str(profiles["given"]))[0]
    assert str(profiles["sticky"]) in changes(run)[0]
    assert "Did you mean named" in run("setup", "hermes", "--profile", "namd", status=2).stderr
    assert not config.exists()


def test_without_hermes_nothing_is_created(run, user):
    assert "run it once" in run("setup", "hermes", status=2).stderr
    assert list(user.iterdir()) == []


def test_the_desktop_panel_is_installed_only_when_asked_and_removed_with_the_rest(run, config):
    panel = config.parent / "desktop-plugins/tenfour/plugin.js"
    assert changes(run)
    assert (config.parent / "plugins/tenfour/dashboard/manifest.json").exists()
    assert not panel.exists()
    assert len(changes(run, "--desktop")) == 1
    panel.write_text("// from an older Tenfour")
    assert "tenfour setup hermes" in run("doctor", status=1).stdout
    assert len(changes(run)) == 1
    run("doctor")
    changes(run, "--remove")
    assert not panel.parent.exists()
    assert "Only Hermes" in run("setup", "pi", "--desktop", status=2).stderr
