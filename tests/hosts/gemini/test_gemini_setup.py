import json

import pytest

from tenfour.hosts.gemini import settings_files

MINE = """{
  // My own.
  "hooks": {
    "BeforeTool": [
      {"hooks": [{"type": "command", "command": "true"}]} // Keep this.
    ]
  }
}
"""


@pytest.fixture
def file(user):
    (user / ".gemini").mkdir(parents=True)
    (user / ".gemini/settings.json").write_text(MINE)
    return user / ".gemini/settings.json"


def test_setup_keeps_comments_and_is_removed_exactly_after_an_edit(file, run):
    run("setup", "gemini")
    assert "]}, // Keep this." in file.read_text()
    assert "gemini: wired, and it answers" in run("doctor").stdout
    file.write_text("// Later.\n" + file.read_text())
    run("setup", "gemini", "--remove")
    assert file.read_text() == "// Later.\n" + MINE


def test_doctor_says_when_hooks_are_off(file, run):
    file.write_text('{"hooksConfig": {"enabled": false}} // Off.')
    run("setup", "gemini")
    assert "turns hooksConfig off" in run("doctor", status=1).stdout


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({}, None),
        ({"a/b2": "TRUST_FOLDER"}, None),
        ({"a": "TRUST_FOLDER"}, True),
        ({"a/other": "TRUST_PARENT"}, True),
        ({"a": "TRUST_FOLDER", "a/b": "DO_NOT_TRUST"}, False),
    ],
)
def test_the_longest_rule_decides_whether_a_folder_is_trusted(file, tmp_path, rules, expected):
    trusted = {str(tmp_path / path): level for path, level in rules.items()}
    file.with_name("trustedFolders.json").write_text(json.dumps(trusted))
    assert settings_files.trust_in(tmp_path / "a/b") is expected
