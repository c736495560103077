"""A check that is wrong, or whose environment fails, costs no launch and is never blamed on a worker."""

import sys

import pytest

from tenfour.crews.checks import CheckResult, PlannedWork, environment_fault
from tests.rig import repositories
from tests.rig.needs import need_program

from .helpers import subjects, task

pytestmark = pytest.mark.slow

PYTHON = f"{sys.executable} -B"


@pytest.mark.parametrize(
    "check",
    [
        f"{PYTHON} -m pytest -p no:cacheprovider tests/test_crat.py::test_total",
        f"true && {PYTHON} ./tests/test_crat.py",
        f"{PYTHON} -m unittest tests.test_crat",
        "sh tests/test_crat.py",
    ],
    ids=["pytest", "python", "unittest", "sh"],
)
def test_a_test_that_no_task_will_write_stops_the_run(flow, workers, shop, person, check):
    repositories.commit(shop, {"tests/test_cart.py": ""})
    result = person.run(flow(task("a", "src", check=check)), fail_on="never")
    assert "tests/test_crat.py is in no commit, and no task owns it" in result.reason
    assert workers.prompts("a") == []


@pytest.mark.parametrize(
    ("files", "check"),
    [
        ("app/tests/", "cd app && sh tests/new.sh"),
        ("app/", "mkdir out; cp app/tests/* out/a.test.sh || true; sh out/a.test.sh"),
    ],
)
def test_a_test_that_a_task_writes_or_the_check_builds_may_be_missing(
    flow, workers, shop, person, files, check
):
    repositories.commit(shop, {".gitignore": "out/\n", "app/main": ""})
    workers.will("a", "mkdir app/tests; echo true | tee app/tests/new.sh")
    assert subjects(person.run(flow(task("a", files, check=check))).id) == ["a"]


def test_a_mistyped_test_that_only_shows_after_the_work_is_not_sent_back(flow, workers, shop, person):
    workers.will("a", "touch a; echo done")
    result = person.run(flow(task("a", "a", check="test -e a; sh tests/typo.sh")), fail_on="never")
    assert ("tests/typo.sh is in no commit" in result.reason, len(workers.prompts("a"))) == (True, 1)


@pytest.mark.parametrize(
    ("check", "launches"), [("true && npm run unit | cat", 0), ("test -e a; npm run unit", 1)]
)
def test_a_missing_npm_script_in_a_compound_check_is_no_workers_fault(
    flow, workers, shop, person, check, launches
):
    need_program("npm")
    repositories.commit(shop, {"package.json": "{}", ".npmrc": "update-notifier=false\n"})
    workers.will("a", "touch a; echo done")
    result = person.run(flow(task("a", "a", check=check)), fail_on="never")
    assert ("no script named unit" in result.reason, len(workers.prompts("a"))) == (True, launches)


CART_TESTS = "import unittest\n\nclass Cart(unittest.TestCase):\n    def test_total(self): import total\n"
PYTEST = f"{PYTHON} -m pytest -p no:cacheprovider"


@pytest.mark.parametrize(
    ("check", "name", "launches"),
    [
        (f"{PYTEST} tests/test_cart.py::Cart::test_totl", "Cart::test_totl", 0),
        (f"cd tests && {PYTEST} test_cart.py::test_total", "test_total", 0),
        (f"test -e a; {PYTEST} tests/test_cart.py::Crat", "Crat", 1),
        (f"{PYTHON} -m unittest tests.test_cart.Cart.test_totl", "test_totl", 0),
    ],
    ids=["pytest", "without its class", "after the work", "unittest"],
)
def test_a_mistyped_name_of_a_test_is_no_workers_fault(flow, workers, shop, person, check, name, launches):
    repositories.commit(shop, {"tests/test_cart.py": CART_TESTS})
    workers.will("a", "touch a; echo done")
    result = person.run(flow(task("a", "a", check=check)), fail_on="never")
    assert f"tests/test_cart.py has no test {name}," in result.reason
    assert len(workers.prompts("a")) == launches


def test_a_test_that_a_task_is_to_add_to_its_own_file_may_be_missing(flow, workers, shop, person):
    repositories.commit(shop, {"test_cart.py": ""})
    workers.will("a", "echo 'def test_new(): pass' | tee test_cart.py")
    step = task("a", "test_cart.py", check=f"{PYTEST} test_cart.py::test_new")
    assert subjects(person.run(flow(step)).id) == ["a"]


@pytest.mark.parametrize(
    ("command", "output"),
    [  # As pnpm 12.31, and Yarn 1.22 and 4.19, print them.
        ("pnpm run test:unit", "Error: ERR_PNPM_NO_SCRIPT\n\n  \u00d7 Missing script: test:unit\n"),
        (
            "pnpm test:unit",
            'Error: ERR_PNPM_RECURSIVE_EXEC_FIRST_FAIL\n\n  \u00d7 Command "test:unit" not found\n',
        ),
        ("pnpm -r run test:unit", '  \u00d7 None of the packages has a "test:unit" script\n'),
        ("yarn test:unit", 'yarn run v1.22.22\nerror Command "test:unit" not found.\n'),
        ("yarn run test:unit", 'Usage Error: Couldn\'t find a script named "test:unit".\n'),
    ],
)
def test_a_missing_pnpm_or_yarn_script_is_the_plans_fault_unless_a_task_may_add_it(shop, command, output):
    def fault(*files):
        return environment_fault(CheckResult(command, 1, output), PlannedWork(str(shop), list(files), ""))

    assert "no script named test:unit" in fault("a.js")
    assert fault("package.json") is None


SERVICE = "test ! -e $HOME/down || { echo Connection refused; exit 1; }"


@pytest.mark.parametrize(
    ("project_check", "check"),
    [
        ("test ! -e $HOME/down", "test -e a"),
        (None, "test ! -e $HOME/down"),
        (None, f"{SERVICE}; test -e a"),
        (SERVICE, f"test -e a; {SERVICE}"),
    ],
    ids=["project", "passed-before", "new-error", "only-the-project-shows-it"],
)
def test_a_service_that_dies_blocks_the_task_and_costs_no_attempt(
    flow, workers, shop, user, person, project_check, check
):
    if project_check:
        repositories.commit(shop, {".tenfour/config.toml": f"[project]\ncheck = '{project_check}'\n"})
        person.trust()
    workers.will("a", "touch a $HOME/down; echo done")
    result = person.run(flow(task("a", "a", check=check)), fail_on="never")
    assert "the environment has changed" in result.reason
    (user / "down").unlink()
    person.run(resume=result.id)
    assert (subjects(result.id), len(workers.prompts("a"))) == (["a"], 1)


def test_a_connection_error_that_the_work_causes_goes_back_to_its_author(flow, workers, shop, person):
    workers.will("a", "echo 'echo Connection refused; false' > a; echo done", "echo true > a; echo done")
    person.run(flow(task("a", "a", check="test -e a; sh a")))
    assert "| Connection refused" in workers.prompts("a")[1]


@pytest.mark.parametrize(
    "keys",
    [
        {"check": ["{{ input.runner }}", "-q"]},
        {"check": "missing-runner", "if": "{{ input.runner != '' }}"},
        {"check": ["{{ item }}"], "for_each": ["true", "{{ input.runner }}"]},
    ],
    ids=["template", "condition", "item"],
)
def test_a_check_whose_values_are_known_is_tried_before_any_launch(flow, workers, shop, person, keys):
    schema = {"properties": {"runner": {"default": "missing-runner"}}}
    file = flow(task("a", "a"), task("b", "b", depends_on=["a"], **keys), input=schema)
    assert "missing-runner is not installed" in person.run(file, fail_on="never").reason
    assert workers.prompts("a") == []


def test_a_check_that_is_skipped_or_not_yet_known_stops_nothing(flow, workers, shop, person):
    workers.will("a", "touch a; echo true")
    workers.will("b", "touch b; echo done")
    file = flow(
        task("a", "a"),
        task("b", "b", check=["{{ steps.a.output | default('missing-runner') }}"]),
        task("c", "c", check="missing-runner") | {"if": "{{ 1 > 2 }}"},
        task("d", "d", check="missing-runner") | {"if": "{{ steps.a.output != 'true' }}"},
    )
    assert subjects(person.run(file).id) == ["a", "b"]
