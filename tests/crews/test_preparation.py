"""Workers, checks and reviewers run the worktree's code, on copies of the user's installed packages."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tenfour.crews.packages import environments
from tenfour.crews.preparation import PreparedWorktree
from tests.rig import projects, repositories
from tests.rig.needs import need_posix
from tests.rig.projects import CART, activated, run_sealed, snapshot
from tests.rig.repositories import git

from .helpers import on_branch, task

TOTAL = "import cart; print(cart.total())"
PIP = Path(find_spec("pip").origin).parent


@pytest.fixture
def prepare(shop, user, monkeypatch):
    """Prepares a worktree whose total is 2, and gives a function that runs a script in it."""

    def prepare(*patterns, name="tree", **variables):
        need_posix("symlinks and `sh`")
        folder = repositories.worktree(shop, user / "tree").rename(user / name)
        for variable, value in variables.items():
            monkeypatch.setenv(variable, value)
        PreparedWorktree(str(shop), str(folder), list(patterns))
        repositories.write(folder, {"src/cart/__init__.py": CART.format(2)})
        given = environments.variables(str(folder))
        return lambda script: run_sealed(user, "sh", "-ec", script, cwd=folder, **given).split()

    return prepare


def pointing_back(user, shop, environment):
    projects.python_project(shop)
    packages = projects.virtual_environment(user, environment)
    (packages / "cart.pth").write_text(f"{shop / 'src'}\n")
    script = environment / "bin/cart-total"
    script.write_text(f"#!{environment}/bin/python -I\n{TOTAL}\n")
    script.chmod(0o755)
    return packages


@pytest.mark.parametrize(
    "place", ["shop/.venv", "shop/.direnv/python", "shop/mine", "elsewhere", "shop", "."]
)
def test_an_active_environment_runs_the_worktrees_code_wherever_it_lives(prepare, user, shop, place):
    pointing_back(user, shop, environment := user / place)
    sh = prepare(**activated(environment))
    assert sh(f"python -Ic '{TOTAL}'; cart-total; {environment}/bin/python -c '{TOTAL}'") == ["2"] * 3


def test_an_environment_in_the_checkout_is_used_though_it_is_not_active(prepare, user, shop):
    pointing_back(user, shop, shop / ".venv")
    sh = prepare(name="a folder with spaces")
    assert sh("cart-total; .venv/bin/cart-total; . .venv/bin/activate; cart-total") == ["2"] * 3


def test_an_environment_that_is_only_on_path_is_copied(prepare, user, shop):
    pointing_back(user, shop, user / "env")
    assert prepare(PATH=activated(user / "env")["PATH"])("cart-total") == ["2"]


def test_a_login_shell_whose_profile_activates_the_users_environment_gets_the_copy(prepare, user, shop):
    pointing_back(user, shop, user / "env")
    (user / ".profile").write_text(f". {user}/env/bin/activate")
    assert prepare(**activated(user / "env"))("bash -lc cart-total") == ["2"]


def test_a_linked_environment_is_copied(prepare, user, shop):
    pointing_back(user, shop, user / "env")
    (shop / ".venv").symlink_to(user / "env")
    assert prepare()("touch .venv/mark; .venv/bin/cart-total") == ["2"]
    assert not (user / "env/mark").exists()


@pytest.mark.parametrize("line", ["../../../../shop/src", "{user}/alias/src"])
def test_a_path_file_may_be_relative_or_go_through_a_symlink(prepare, user, shop, line):
    packages = pointing_back(user, shop, user / "env")
    (user / "alias").symlink_to(shop)
    (packages / "cart.pth").write_text(line.format(user=user) + "\r\n")
    (packages / "cart.egg-link").write_text(line.format(user=user) + "\n../")
    sh = prepare(**activated(user / "env"))
    assert sh("cart-total; cat $VIRTUAL_ENV/lib/*/*/cart.egg-link") == ["2", str(user / "tree/src"), "../"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("builder", "more", "options"),
    [
        ("setuptools", '[tool.setuptools]\npackages = ["cart"]\npackage-dir = {cart = "src/cart"}', ["-e"]),
        ("setuptools", "", ["--config-settings", "editable_mode=strict", "-e"]),
        ("hatchling", "[tool.hatch.build]\ndev-mode-exact = true", ["-e"]),
        ("hatchling", "", []),
    ],
    ids=["finder", "link-tree", "redirector", "not-editable"],
)
def test_each_kind_of_install_leads_to_the_worktree(prepare, user, shop, builder, more, options):
    git(shop, "rm", "-rq", "src")
    projects.python_project(shop, builder, more)
    projects.virtual_environment(user, user / "env")
    projects.pip_install(user, user / "env", *options, shop)
    sh = prepare(**activated(user / "env"))
    assert sh(f"cart-total; python -Ic '{TOTAL}'") == ["2", "2"]
    if options:
        assert sh(f"{user}/env/bin/cart-total") == ["2"]


def test_pythonpath_leads_to_the_worktree_and_the_users_sitecustomize_still_runs(prepare, user, shop):
    projects.python_project(shop)
    repositories.write(user / "own", {"sitecustomize.py": "print('own')"})
    path = f"{projects.BASE_PYTHON.parent}:/usr/bin:/bin"
    sh = prepare(PYTHONPATH=f"{shop / 'src'}:{user / 'own'}", PATH=path)
    assert sh(f"python3 -c '{TOTAL}'") == ["own", "2"]


def test_an_editable_install_with_no_virtual_environment_leads_to_the_worktree(prepare, user, shop):
    projects.python_project(shop)
    packages = run_sealed(user, projects.BASE_PYTHON, "-c", "import site; print(site.USER_SITE)").strip()
    repositories.write(Path(packages), {"cart.pth": f"{shop / 'src'}\n"})
    sh = prepare(PATH=f"{projects.BASE_PYTHON.parent}:/usr/bin:/bin")
    assert sh(f"python3 -c '{TOTAL}'; {projects.BASE_PYTHON} -c '{TOTAL}'") == ["2", "2"]


@pytest.mark.slow
@pytest.mark.parametrize("is_virtual", [True, False])
def test_pip_leaves_the_users_packages_alone(prepare, user, shop, is_virtual):
    projects.python_project(shop)
    if is_virtual:
        packages, variables = projects.virtual_environment(user, user / "env"), activated(user / "env")
    else:
        found = run_sealed(user, projects.BASE_PYTHON, "-c", "import site; print(site.USER_SITE)")
        packages, variables = Path(found.strip()), {"PATH": f"{projects.BASE_PYTHON.parent}:/usr/bin:/bin"}
    install = f"pip install --quiet --no-index --no-compile --find-links {projects.wheels()}"
    run_sealed(user, sys.executable, "-m", *install.split(), "--target", packages, "zipp")
    (packages / "pip").symlink_to(PIP)
    before = snapshot(packages)
    sh = prepare(**variables)
    sh(f"PYTHONDONTWRITEBYTECODE=1 {install} --force-reinstall zipp")
    assert sh("python -B -c 'import zipp; print(zipp.__file__)'")[0].startswith(
        str(user / "tree.environment")
    )
    assert snapshot(packages) == before


def test_no_write_in_node_modules_reaches_the_users_files(prepare, user, shop):
    repositories.commit(shop, {".gitignore": "node_modules\n", "packages/a/index.js": "a"})
    repositories.write(user, {"linked/index.js": "mine", "store/node_modules/b/index.js": "mine"})
    repositories.write(user, {"store/node_modules/its-dependency/index.js": "beside"})
    repositories.write(
        shop, {"node_modules/c/index.js": "mine", "packages/a/node_modules/d/index.js": "mine"}
    )
    repositories.write(shop, {"node_modules/.bin/tool": f"NODE_PATH={shop}/node_modules"})
    links = {"a": shop / "packages/a", "b": user / "store/node_modules/b", "linked": "../../linked"}
    for name, target in links.items():
        (shop / "node_modules" / name).symlink_to(target)
    before = snapshot(shop, user / "linked", user / "store")
    sh = prepare()
    files = "node_modules/*/index.js packages/a/node_modules/d/index.js"
    assert sh(f"for f in {files}; do echo 2 >> $f; done; cat {files}") == ["a2", *["mine2"] * 4]
    assert sh("cat packages/a/index.js node_modules/b/../its-dependency/index.js") == ["a2", "beside"]
    assert sh("cat node_modules/.bin/tool") == [f"NODE_PATH={user}/tree/node_modules"]
    assert snapshot(shop, user / "linked", user / "store") == before


def test_local_settings_and_named_files_are_copied_and_nothing_else(prepare, user, shop):
    include = "\ufeff# Certificates\r\n*.pem\r\n\r\nnotes.txt\r\n"
    repositories.commit(shop, {".gitignore": ".env*\n*.pem\ndata/\ndist/\n", ".worktreeinclude": include})
    copied = [".env", "data/keys/a.pem", "data/seed.sql", "docs/.env.local", "local.cfg"]
    others = [".env.production", "data/big.bin", "dist/old.js", "notes.txt"]
    repositories.write(shop, dict.fromkeys(copied + others, "x"))
    prepare("data/seed.sql", "./local.cfg", "missing")
    assert [name for name in copied + others if (user / "tree" / name).exists()] == copied


def test_a_committed_symlink_does_not_lead_a_copy_out_of_the_worktree(user, shop):
    need_posix("symlinks")
    repositories.write(shop, {"docs/.env": "secret"})
    folder = repositories.worktree(shop, user / "tree")
    (folder / "docs").rename(user / "outside")
    (folder / "docs").symlink_to(user / "outside")
    PreparedWorktree(str(shop), str(folder), [])
    assert os.listdir(user / "outside") == ["guide.md"]


@pytest.mark.slow
def test_the_worker_the_check_and_the_reviewer_all_run_the_workers_code(run, flow, workers, user, shop):
    pointing_back(user, shop, user / "env")
    workers.will("a", "sed -i s/1/2/ src/cart/__init__.py; cart-total")
    workers.will("a-review", 'cart-total > "$HOME/reviewed"; echo \'{"verdict": "ship", "reasons": ""}\'')
    file = flow(task("a", "src", check='test "$(cart-total)" = 2', review="script"), file="../plan.json")
    assert run.json("run", file, **activated(user / "env"))["output"] == "2"
    assert (user / "reviewed").read_text() == "2\n"


@pytest.mark.slow
def test_what_a_worktree_was_given_and_links_to_it_are_never_committed(run, flow, workers, shop, home):
    repositories.write(shop, {"node_modules/a/index.js": "", ".env": "KEY=1", "seed.db": ""})  # Not ignored.
    links = f"ln -s node_modules/a here; ln -s {shop}/node_modules there; ln -s README.md wanted"
    workers.will("a", "echo Not yet", f"{links}; touch made/mine; git add --force --all; echo Done")
    setup = "mkdir -p made; touch made/generated; echo locked >> README.md"
    check = "test -e made/mine -a -e made/generated -a -e node_modules/a -a -e .env -a -e seed.db"
    file = flow(task("a", "**", check=check), setup=setup, copy=["seed.db"], file="../plan.json")
    result = run.json("run", file)
    assert git(".", "diff", "--name-only", "HEAD", f"tenfour/{result['id']}").split() == [
        "made/mine",
        "wanted",
    ]
    assert list((home / "worktrees").rglob("*")) == []


@pytest.mark.slow
def test_an_environment_that_setup_makes_is_activated(run, flow, workers, shop):
    workers.will("a", 'python -c "import sys; print(sys.prefix)" > prefix; echo Done')
    setup = f"{projects.BASE_PYTHON} -m venv --without-pip .venv"
    result = run.json("run", flow(task("a", "prefix"), setup=setup, file="../plan.json"))
    assert on_branch(result["id"], "prefix").endswith("/.venv")


@pytest.mark.slow
@pytest.mark.parametrize(("setup", "launches"), [("false", 0), ("test ! -e $HOME/launched", 1)])
def test_a_failed_setup_is_never_sent_to_a_worker(run, flow, workers, shop, setup, launches):
    workers.will("a", "touch a $HOME/launched; echo Done")
    file = flow(task("a", "a", check="test -e a"), setup=f"echo No registry; {setup}", file="../plan.json")
    said = run("run", file, status=1).stderr
    assert "The setup command" in said
    assert len(workers.prompts("a")) == launches
