import json

import pytest

from tests.rig import repositories
from tests.rig.needs import need_posix


@pytest.fixture
def check_with(shop, person):
    """Commits the project's check on main, and trusts it."""

    def check_with(command, files=None):
        need_posix("a shell script as the check")
        settings = {".tenfour/config.toml": f"[project]\ncheck = {json.dumps(command)}\n"}
        repositories.commit(shop, settings | (files or {}))
        person.trust()

    return check_with


@pytest.fixture
def branch(shop, user):
    """Makes a worktree on a branch of that name, with one commit."""

    def branch(name, files):
        folder = repositories.worktree(shop, user / name)
        repositories.commit(folder, files, f"Work of {name}")
        return folder

    return branch
