"""Containers and CI give git its settings through variables."""

import os
import shutil

import pytest

from tenfour.errors import TenfourError
from tenfour.git import git_cli
from tests.rig.needs import need_posix


@pytest.mark.parametrize(
    "variables",
    [
        {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "safe.directory", "GIT_CONFIG_VALUE_0": "*"},
        {"GIT_CONFIG_PARAMETERS": "'safe.directory'='*'"},  # `git -c` sets this for its hooks.
    ],
    ids=["count", "parameters"],
)
def test_another_users_checkout_is_read_once_it_is_declared_safe(shop, user, monkeypatch, variables):
    need_posix("a script in git's place")
    # Only root could give the checkout away, so git's own switch for tests says that it is another's.
    wrapper = user / "bin/git"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\nGIT_TEST_ASSUME_DIFFERENT_OWNER=1 exec {shutil.which("git")} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{wrapper.parent}:{os.environ['PATH']}")
    (shop / "README.md").write_text("changed")
    with pytest.raises(TenfourError, match="dubious ownership"):
        git_cli.uncommitted(str(shop))

    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert list(git_cli.uncommitted(str(shop))) == ["README.md"]


def test_a_setting_in_a_variable_names_the_hooks_but_runs_none(shop, user, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
    monkeypatch.setenv("GIT_CONFIG_KEY_0", "core.hooksPath")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", str(user))
    assert git_cli.hooks_folder(str(shop)) == user.as_posix()
    assert git_cli.run_for_line(str(shop), "config", "core.hooksPath") in ("/dev/null", "nul")
