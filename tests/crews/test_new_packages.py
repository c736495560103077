"""A task that adds a workspace or a dependency."""

import json
import sys

import pytest

from tenfour.crews.packages import project_packages
from tests.rig import repositories
from tests.rig.needs import need_posix, need_program
from tests.rig.repositories import git

from .helpers import subjects, task


@pytest.mark.slow
def test_a_new_workspace_is_linked_for_its_check_and_for_later_tasks(flow, workers, shop, person):
    node = need_program("node")
    repositories.commit(shop, {"package.json": '\ufeff{"workspaces": ["./packages/*"]}'})
    manifest = """echo '{"name": "@shop/tax", "bin": "cli"}' > package.json; echo '#!/bin/sh' > cli"""
    workers.will("a", f"mkdir -p packages/tax; cd packages/tax; {manifest}; echo exports.n=7 | tee index.js")
    workers.will("b", f"""{node} -p 'require("@shop/tax").n' | tee b""")
    first = task("a", "packages/tax", check=f"{node} -r @shop/tax -e 0; node_modules/.bin/tax")
    result = person.run(flow(first, task("b", "b", check="grep 7 b", depends_on=["a"])))
    changed = git(".", "diff", "--name-only", "HEAD", f"tenfour/{result.id}").split()
    assert changed == ["b", "packages/tax/cli", "packages/tax/index.js", "packages/tax/package.json"]
    assert not (shop / "node_modules").exists()


def test_no_workspace_link_is_outside_the_checkout_or_leads_out_of_it(user):
    need_posix("symlinks")
    manifests = {
        "top": {"workspaces": {"packages": ["p/*", "!p/left-out", "../outside", "/"]}},
        "top/p/good": {"name": "good", "bin": {"go": "package.json", "../../up": "package.json"}},
        "top/p/left-out": {},
        "top/p/escapes": {"name": "../../escaped"},
        "outside": {"name": "outside"},
    }
    repositories.write(user, {f"{name}/package.json": json.dumps(each) for name, each in manifests.items()})
    links = project_packages.missing_workspace_links(str(user / "top"))
    assert dict(links) == {"node_modules/good": "p/good", "node_modules/.bin/go": "p/good/package.json"}
    (user / "top/node_modules").symlink_to(user / "outside")
    assert project_packages.missing_workspace_links(str(user / "top")) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("manifest", "text", "uses", "command"),
    [
        ("package.json", '{"dependencies": {"left.pad": "^1"}}', "require('left.pad/fp')", "npm install"),
        ("pyproject.toml", '[project]\ndependencies = ["PyYAML>=6"]', "import yaml", "pip install -e ."),
        (
            "requirements.txt",
            "# Dates\r\npython-dateutil\r\n",
            "import dateutil",
            "pip install -r requirements.txt",
        ),
    ],
    ids=["npm", "pyproject", "requirements"],
)
def test_a_new_dependency_blocks_the_task_at_once_and_says_what_to_add(
    flow, workers, shop, user, person, manifest, text, uses, command
):
    repositories.write(user, {"new/a": uses, f"new/{manifest}": text})
    workers.will("a", "cp $HOME/new/* .; echo done")
    program = need_program("node") if manifest == "package.json" else f"{sys.executable} -S"
    result = person.run(flow(task("a", f"a {manifest}", check=f"test -e a; {program} a")), fail_on="never")
    assert f"Put `setup: {command}` at the top of the plan" in result.reason.splitlines()[0]
    assert len(workers.prompts("a")) == 1


@pytest.mark.slow
def test_an_import_that_no_new_dependency_explains_goes_back_to_its_author(flow, workers, shop, person):
    workers.will("a", "echo PyYAML > requirements.txt; echo import ml | tee a", "echo pass | tee a")
    person.run(flow(task("a", "a requirements.txt", check=f"test -e a; {sys.executable} -S a")))
    assert "No module named 'ml'" in workers.prompts("a")[1]


@pytest.mark.slow
def test_a_check_may_need_a_tool_that_its_task_adds_and_setup_installs(flow, workers, shop, person):
    workers.will("a", "echo ruff | tee requirements.txt")
    step = task("a", "requirements.txt", check=f"{sys.executable} -SBm ruff") | {"goal": "Add ruff"}
    result = person.run(flow(step, setup="test ! -e requirements.txt || touch ruff.py"))
    assert subjects(result.id) == ["a"]
