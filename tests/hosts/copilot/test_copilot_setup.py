"""Setup and doctor for Copilot CLI, which need only its settings."""

import pytest

from tests.rig.repositories import write

SETTINGS = {
    "settings.json": '// mine\n{"banner": "never"}\n',
    "mcp-config.json": '{\n  // mine\n  "mcpServers": {\n    "other": {"command": "x"},\n  },\n}\n',
}


@pytest.fixture
def folder(user):
    write(user / ".copilot", SETTINGS)
    return user / ".copilot"


def files_in(folder):
    return {
        each.relative_to(folder).as_posix(): each.read_text() for each in folder.rglob("*") if each.is_file()
    }


def test_setup_turns_nothing_on_and_is_removed_exactly(run, folder):
    run("setup", "copilot")
    written = files_in(folder)
    assert written["settings.json"] == SETTINGS["settings.json"]
    assert all(words in written["mcp-config.json"] for words in ("// mine", '"other"', '"tenfour"'))
    run("setup", "copilot", "--remove")
    assert files_in(folder) == SETTINGS


def test_doctor_proves_the_hooks_and_names_the_setting_that_stops_them(run, folder):
    run("setup", "copilot")
    assert "copilot: wired, and it answers" in run("doctor").stdout
    (folder / "settings.json").write_text('{"disableAllHooks": true, // for now\n}')
    assert "sets disableAllHooks" in run("doctor", status=1).stdout
