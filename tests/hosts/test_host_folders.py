"""A host's facts live only in its folder, so adding a host means adding one folder."""

import ast
import json
import shutil
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

import tenfour
from tenfour.config import host_facts
from tests.rig.repositories import write

SOURCE = Path(tenfour.__file__).parent

NEW_HOST = """
from pathlib import Path

from tenfour.hosts.host_spec import Host
from tenfour.hosts.setup import install_items

HOST = Host(
    "acme",
    guarded_tools={},
    settings_folder=lambda: Path.home() / ".acme",
    install_items=lambda scope: [install_items.mcp_server(Path.home() / ".acme/mcp.json", "servers", "acme")],
)
"""
SHOW_ENVIRONMENT = "from tenfour.config import environment; print(*environment.outside_sessions())"


def one_word_strings(file):
    values = [node.value for node in ast.walk(ast.parse(file.read_bytes())) if isinstance(node, ast.Constant)]
    return {value for value in values if isinstance(value, str) and " " not in value}


@pytest.mark.slow
def test_no_code_outside_a_hosts_folder_holds_its_name_or_its_variables():
    found = []
    for file in SOURCE.rglob("*.py"):
        patterns = []
        for host in host_facts.of_all():
            if not file.is_relative_to(SOURCE / "hosts" / host.name):
                patterns += [host.name, f"tenfour.hosts.{host.name}*", *host.session_variables]
        for word in one_word_strings(file):
            if any(fnmatchcase(word, pattern) for pattern in patterns):
                found.append(f"{file.relative_to(SOURCE)}: {word}")
    assert found == []


def test_a_new_folder_is_a_host_that_can_be_set_up_and_whose_variables_are_kept_back(run, user, tmp_path):
    copy = shutil.copytree(SOURCE, tmp_path / "source/tenfour")
    facts = {"title": "Acme", "order": 9, "session_variables": ["ACME_SESSION_*"]}
    write(copy / "hosts/acme", {"facts.json": json.dumps(facts), "__init__.py": NEW_HOST})
    (user / ".acme").mkdir()

    run("setup", "acme", PYTHONPATH=str(copy.parent))
    assert "tenfour" in json.loads((user / ".acme/mcp.json").read_text())["servers"]
    script = run.script(SHOW_ENVIRONMENT, PYTHONPATH=str(copy.parent), ACME_SESSION_ID="1", ACME_MODEL="2")
    assert [name for name in script.stdout.read().split() if name.startswith("ACME")] == ["ACME_MODEL"]
