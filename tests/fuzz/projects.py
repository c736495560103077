"""Targets for what a repository holds or prints: settings, manifests, bundles and a check's output."""

import json
from contextlib import suppress
from functools import cache
from pathlib import Path

import tenfour
from tenfour import Invalid, Refused
from tenfour.config import settings
from tenfour.core.projects import trust
from tenfour.crews import checks, preparation
from tenfour.crews.packages import project_packages
from tenfour.git import commit_bundles, git_cli

from ..rig import repositories
from .harness import EDITS, as_text, edited, target

IGNORED = {".env": "", "out/a.bin": "", "out/deep/b.bin": ""}


@cache
def project():
    files = {".gitignore": ".env\nout/\n", "requirements.txt": "yaml==1\n", "packages/a/cli.js": "#!node"}
    root = repositories.create(Path("project").absolute(), files | {".tenfour/config.toml": ""})
    repositories.write(root, IGNORED | {"untracked": ""})
    return root


@cache
def store():
    return tenfour.connect()._hub.store


@target('\ufeff[project]\r\ncopy = ["./out/**", ".env"]\r\ncheck = ""', '[project]\nsetup = "${A:-b} c"')
def project_settings(data):
    """No command comes of a file that the user has not trusted."""
    (project() / settings.PROJECT_FILE).write_bytes(data)
    with suppress(Invalid, Refused):
        found = trust.project_settings(store(), project())
        assert not found.check
        assert not found.setup
        if found.copy:
            _check_copied(preparation._named(str(project()), found.copy, [".env", "out"]))


@target("\ufeff.env\r\n# a\r\nout/**\r\n!out/deep/\r\n/untracked\r\n", "*\n../*")
def worktree_includes(data):
    (project() / preparation.INCLUDE_FILE).write_bytes(data)
    named = preparation._named(str(project()), [], [".env", "out"])
    _check_copied(named)
    assert all(name.startswith((".env", "out")) for name in named)  # Only ignored files are copied.


def _check_copied(named):
    assert all((project() / name).resolve().is_relative_to(project()) for name in named)


MANIFESTS = [
    {"workspaces": {"packages": ["packages/*", "!packages/b"]}},
    {"name": "@x/a", "bin": {"a": "cli.js"}},
]


@target(*EDITS, bytes(12) + b"packages/**")
def workspaces(data):
    manifests = edited(MANIFESTS, data)
    if pattern := as_text(data[12:]):
        manifests = [{"workspaces": [pattern]}, MANIFESTS[1]]
    match manifests:
        case [top, inner]:
            files = {"package.json": json.dumps(top), "packages/a/package.json": json.dumps(inner)}
            repositories.write(project(), files)
            links = project_packages.missing_workspace_links(str(project()))
            _check_copied([path for link in links for path in link])


@target(
    "\x7fmake test\ntenfour-check: line 1: ./run.sh: command not found\nmake: [a] Error 127",
    "\x01python -m unittest tests.a\npython: No module named pytest\nNo module named 'tests.a'",
    "\x01npm run a -w b\nnpm error Missing script: \"a\"\nCannot find module '@a/b'\nECONNREFUSED",
    "\x02pytest tests/test_a.py::b\nfile not found: tests/test_a.py\nNo module named 'yaml'",
)
def check_output(data):
    command, _, output = as_text(data[1:]).partition("\n")
    result = checks.CheckResult(command.replace("\0", ""), sum(data[:1]), output)
    planned = checks.PlannedWork(str(project()), ["src/**", "a.py"], "Write b.py", "HEAD", has_setup=True)
    for diff in (None, "+import b"):
        fault = checks.environment_fault(result, planned, diff=diff)
        assert not (fault and result.has_passed)
    checks.shows_connection_error(result)
    added = [project_packages.Dependency("PyYAML", "requirements.txt")]
    checks.uninstalled_dependency(result, added, has_setup=False)


@cache
def bundle():
    commit_bundles.write(
        str(project()), file := Path("sent.bundle"), tip=git_cli.head(project()), held=[], label="a"
    )
    return file.read_bytes()


@cache
def receiver():
    return repositories.create(Path("receiver").absolute())


TIP = "ab" * 20
HEADER = f"# v2 git bundle\n-{TIP}\n{TIP} HEAD\n{TIP} refs/tenfour/a-1/b\n{TIP} refs/tenfour/shallow/0\n\n"


@target(HEADER)
def bundle_headers(data):
    (file := Path("header.bundle")).write_bytes(data)
    with suppress(commit_bundles.BadBundle):
        header = commit_bundles.read_header(file)
        assert data[: header.length].endswith(b"\n\n")
        assert all(
            len(bytes.fromhex(each)) in (20, 32) for each in (header.tip, *header.needed, *header.shallow)
        )


@target(b"", b"\0\x20a", b"\x01\0\xff")
def damaged_bundles(data):
    """A real bundle with some bytes changed, three bytes an edit. It is taken in whole, or refused."""
    damaged = bytearray(bundle())
    for high, low, byte in zip(data[0:9:3], data[1:9:3], data[2:9:3], strict=False):
        damaged[(high << 8 | low) % len(damaged)] = byte
    (file := Path("damaged.bundle").absolute()).write_bytes(damaged)
    try:
        tip = commit_bundles.unpack(str(receiver()), file, may_be_shallow=True)
    except commit_bundles.BadBundle:
        assert damaged != bundle()
    else:
        assert tip == git_cli.head(project())
    assert not list(receiver().glob(".git/objects/tmp*"))
