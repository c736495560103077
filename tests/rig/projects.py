"""Small Python and Node projects with really installed packages, made with no network."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from . import repositories
from .needs import need_no_wine, need_program
from .sealed import PATH, PROJECT, sealed_environment

BASE_PYTHON = Path(sys.base_prefix, "bin/python3")
BUILDERS = {"hatchling": "hatchling.build", "setuptools": "setuptools.build_meta"}
PYPROJECT = """
[project]
name = "cart"
version = "1.0"
scripts = {cart-total = "cart:main"}
"""
CART = "def total():\n    return {}\ndef main():\n    print(total())\n"


def run_sealed(user, *command, cwd=None, **variables):
    done = subprocess.run(
        command, cwd=cwd, env=sealed_environment(user, **variables), capture_output=True, text=True
    )
    assert done.returncode == 0, done
    return done.stdout


def virtual_environment(user, folder):
    """Make an empty one, and return its site-packages."""
    need_no_wine("POSIX virtual environments")
    run_sealed(user, BASE_PYTHON, "-m", "venv", "--without-pip", folder)
    return next(Path(folder).glob("lib/*/site-packages"))


def python_project(root, builder="hatchling", more=""):
    """Commit a package in the src layout, whose total is 1."""
    build = f'[build-system]\nrequires = ["{builder}"]\nbuild-backend = "{BUILDERS[builder]}"\n'
    files = {"pyproject.toml": PYPROJECT + build + more, "src/cart/__init__.py": CART.format(1)}
    repositories.commit(root, files | {".gitignore": ".venv/\n.env\n__pycache__/\nbuild/\n*.egg-info/\n"})


def wheels():
    if not (PROJECT / ".hosts/wheels/built").exists():
        pytest.skip("needs wheels in .hosts/wheels: run `make hosts`")
    return PROJECT / ".hosts/wheels"


def pip_install(user, environment, *arguments):
    """Install with pip, which takes what a build needs from the wheels that `make hosts` keeps."""
    options = ["--no-index", "--find-links", wheels(), "--no-compile", "--quiet"]
    run_sealed(
        user,
        sys.executable,
        "-m",
        "pip",
        "--python",
        environment / "bin/python",
        "install",
        *options,
        *arguments,
    )


def activated(environment, path=PATH):
    return {"VIRTUAL_ENV": str(environment), "PATH": f"{environment / 'bin'}{os.pathsep}{path}"}


def node_path(path=PATH):
    return os.pathsep.join([path, os.path.dirname(need_program("npm"))])


def node_project(user, root):
    """Commit an npm workspace whose package `cart` has a total of 1, and install it with one dependency."""
    repositories.write(
        user / "twice",
        {"package.json": '{"name": "twice", "version": "1.0.0"}', "index.js": "module.exports = n => 2 * n"},
    )
    manifest = {
        "name": "shop",
        "workspaces": ["packages/*"],
        "scripts": {"test": "node test.js"},
        "dependencies": {"twice": "file:../twice"},
    }
    repositories.write(
        root,
        {
            ".gitignore": "node_modules/\n.env\n",
            ".env": "WANTED=4\n",
            "package.json": json.dumps(manifest),
            "packages/cart/package.json": '{"name": "cart", "version": "1.0.0"}',
            "packages/cart/index.js": "exports.total = 1\n",
            "test.js": "const wanted = Number(require('fs').readFileSync('.env', 'utf8').split('=')[1])\n"
            "require('assert').equal(require('twice')(require('cart').total), wanted)\n",
        },
    )
    options = ["--offline", "--install-links", "--no-audit", "--no-fund", "--no-update-notifier"]
    run_sealed(user, need_program("npm"), "install", *options, cwd=root, PATH=node_path())
    repositories.commit(root, {})


def snapshot(*folders):
    """Every file's bytes and every link's target, outside `.git`."""
    paths = (path for folder in folders for path in folder.rglob("*") if ".git" not in path.parts)
    return {p: os.readlink(p) if p.is_symlink() else p.is_file() and p.read_bytes() for p in paths}
