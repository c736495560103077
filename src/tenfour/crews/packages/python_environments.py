"""Gives a worktree a Python environment of its own, in which the project's code is the worktree's.

A virtual environment is copied, and the paths in its scripts and editable installs are corrected. Any other
Python, such as conda's or the system's, gets an empty virtual environment on top of it, for `pip` to change.
"""

import csv
import filecmp
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from tenfour.config import environment
from tenfour.crews.packages import dependency_copies, import_redirect
from tenfour.crews.packages.dependency_copies import Copier
from tenfour.crews.packages.import_redirect import is_within, relocate
from tenfour.system import programs

SCRIPTS = "Scripts" if sys.platform == "win32" else "bin"
QUERY_SECONDS = 60

_USUAL_NAMES = (".venv", "venv", "env")
_PARTS = ("pyvenv.cfg", SCRIPTS, "lib", "lib64", "include", "share")
_PROJECT_FILES = (
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "requirements*.txt",
    "Pipfile",
    "environment.y*ml",
    "pytest.ini",
    "tox.ini",
)
_MANAGERS = {"poetry.lock": ["poetry", "env", "info", "--path"], "Pipfile": ["pipenv", "--venv"]}
"""The tools that keep a project's environment elsewhere, by the file that shows their use."""
_DESCRIBE = (
    "import sys, sysconfig; print(sys.prefix, sys.executable, sysconfig.get_path('scripts'), sep='\\n')"
)
_PIP = b"import sys\nfrom pip._internal.cli.main import main\nsys.exit(main())\n"
# Installers write the second form when the path is too long for the first, or has a space in it.
_SHEBANG = re.compile(
    rb"#!/[^\n]*/(?:python|pypy)[\d.]*t?(?P<flags> -\w+)?\r?\n"
    rb"|#!/bin/sh\n'''exec' [^\n]*/(?:python|pypy)[^\n]*\n' '''\n"
)


def is_virtual(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "pyvenv.cfg"))


def own_environment(folder: str, names: Iterable[str]) -> str | None:
    """Return the virtual environment at the top of a checkout: one with a usual name, or the only one."""
    found = [name for name in names if "/" not in name and is_virtual(os.path.join(folder, name))]
    usual = [name for name in _USUAL_NAMES if name in found]
    return os.path.join(folder, (usual or found)[0]) if usual or len(found) == 1 else None


class PythonEnvironments:
    """The Python environments of one worktree."""

    def __init__(self, copier: Copier, copied: list[str]) -> None:
        """`copied` are the paths of the checkout that the copier has been given."""
        self._copier = copier
        sources = (os.path.join(copier.root, name) for name in copied)
        self._copies = {each: relocate(each, copier.places) for each in sources if is_virtual(each)}
        self._base: tuple[str, str] | None = None
        self._overlay: str | None = None
        given = os.environ.get("VIRTUAL_ENV", "")
        chosen = given if os.path.isabs(given) and is_virtual(given) else own_environment(copier.root, copied)
        self._is_preferred = bool(chosen)
        if not chosen and _is_python_project(copier.root):
            chosen = self._managed_environment() or self._environment_on_path()
        self._active = self._add(chosen) if chosen else None

    def _managed_environment(self) -> str | None:
        for file, command in _MANAGERS.items():
            if os.path.exists(os.path.join(self._copier.root, file)):
                for line in filter(is_virtual, _ask(command, self._copier.root)):
                    return line
        return None

    def _environment_on_path(self) -> str | None:
        """Ask the Python on PATH where it lives, since it may be a version manager's shim."""
        for name in ("python", "python3"):
            match _ask([name, "-I", "-c", _DESCRIBE], self._copier.root):
                case [prefix, _, _] if is_virtual(prefix):
                    return prefix
                case [_, executable, scripts]:
                    self._base = executable, scripts
                    break
        return None

    def _add(self, source: str) -> str:
        """Have an environment copied, unless it already is, and return where it will be."""
        copier, real = self._copier, os.path.realpath(source)
        if real in copier.originals:
            return copier.places[real]
        target = self._copies[source] = os.path.join(copier.beside, "python")
        if is_within(copier.root, real):  # The checkout is inside the environment.
            for part in (each for each in _PARTS if os.path.exists(os.path.join(real, each))):
                if not os.path.islink(os.path.join(real, part)):
                    copier.add(os.path.join(real, part), os.path.join(target, part))
        else:
            copier.add(source, target)
        return target

    def finish(self) -> None:
        """Correct the copies, once they are made."""
        for source, target in self._copies.items():
            self._correct_scripts(target)
            for packages in [
                *Path(target).glob("lib/*/site-packages"),
                *Path(target).glob("Lib/site-packages"),
            ]:
                if is_within(os.path.realpath(packages), target):
                    self._correct_installs(packages, Path(source, packages.relative_to(target)))
        if self._base:
            self._make_overlay(*self._base)
        startup = Path(self._copier.beside, "startup")
        startup.mkdir()
        code = Path(import_redirect.__file__).read_text("utf-8")
        (startup / "sitecustomize.py").write_text(f"{code}\n\nredirect({self._copier.places!a})\n", "utf-8")

    def _correct_scripts(self, target: str) -> None:
        scripts = Path(target, SCRIPTS)
        if not is_within(os.path.realpath(scripts), target):
            return
        for script in scripts.glob("*"):
            self._copier.rewrite(script)
            if content := _for_python_in(scripts, script):
                dependency_copies.replace_content(script, content)
        _add_pip(scripts)

    def _correct_installs(self, packages: Path, original: Path) -> None:
        for file in [*packages.glob("*.pth"), *packages.glob("*.egg-link")]:
            self._correct_path_file(file, original)
        for file in packages.glob("*editable*.py"):
            self._copier.rewrite(file)
        for origin in packages.glob("*.dist-info/direct_url.json"):
            self._make_editable(origin)
            self._copier.rewrite(origin)

    def _correct_path_file(self, file: Path, original: Path) -> None:
        """Correct a list of folders. They may be relative to the original, or spelled through a symlink."""
        lines = os.fsdecode(file.read_bytes()).splitlines()
        count = 1 if file.suffix == ".egg-link" else len(lines)  # Its other line is relative to the first.
        for number, line in enumerate(lines[:count]):
            if line.strip() and not line.startswith(("#", "import ", "import\t")):
                lines[number] = relocate(os.path.join(original, line.rstrip()), self._copier.places)
        dependency_copies.replace_content(file, os.fsencode("\n".join([*lines, ""])))
        self._copier.rewrite(file)

    def _make_editable(self, origin: Path) -> None:
        """Replace the project's code, where it was installed as a plain copy, with the worktree's."""
        given, record = json.loads(origin.read_bytes()), origin.with_name("RECORD")
        if "dir_info" not in given or given["dir_info"].get("editable") or not record.is_file():
            return
        project = relocate(url2pathname(urlparse(given["url"]).path), self._copier.places)
        files = [row[0] for row in csv.reader(record.read_text("utf-8").splitlines()) if row]
        is_compiled = any(each.endswith((".so", ".pyd")) for each in files)
        if is_compiled or not is_within(project, self._copier.folder):
            return
        packages, folders = origin.parent.parent, set()
        for name in {each.partition("/")[0] for each in files if each.endswith(".py")} - {"", ".", ".."}:
            for folder in (Path(project, "src"), Path(project)):
                if (folder / name).exists():
                    folders.add(f"{folder}\n")
                    for each in (each for each in files if each.partition("/")[0] == name):
                        if is_within(os.path.realpath(packages / each), str(packages)):
                            (packages / each).unlink(missing_ok=True)
                    break
        (packages / f"{origin.parent.stem}.pth").write_bytes(os.fsencode("".join(sorted(folders))))

    def _make_overlay(self, python: str, installed_scripts: str) -> None:
        """Make a virtual environment that sees the packages of this Python. `pip` leaves those alone."""
        overlay = os.path.join(self._copier.beside, "python")
        _ask(
            [python, "-I", "-m", "venv", "--system-site-packages", "--without-pip", overlay],
            self._copier.root,
        )
        if not is_virtual(overlay):
            return
        self._overlay, scripts = overlay, Path(overlay, SCRIPTS)
        for script in Path(installed_scripts).glob("*"):
            if content := _for_python_in(scripts, script):
                _add_script(scripts / script.name, content)
        _add_pip(scripts)

    def variables(self, path: list[str], python_path: list[str]) -> dict[str, str]:
        """Return the variables that activate the worktree's environment, which `setup` may have made."""
        made = None if self._is_preferred else own_environment(self._copier.folder, _USUAL_NAMES)
        active = made or self._active
        if first := active or self._overlay:
            path = [os.path.join(first, SCRIPTS), *path]
        found = {
            "PATH": os.pathsep.join(dict.fromkeys(path)),
            "PYTHONPATH": os.pathsep.join([os.path.join(self._copier.beside, "startup"), *python_path]),
            "PIP_REQUIRE_VIRTUALENV": "1",  # Any other Python is the user's own.
        }
        if active:
            found["VIRTUAL_ENV"] = active
        if active and not is_virtual(os.path.join(self._copier.folder, ".venv")):  # uv would make a new one.
            found["UV_PROJECT_ENVIRONMENT"] = active
        if self._active and self._has_same_lock():
            found["UV_NO_SYNC"] = "1"  # It would build the project again, which needs the network.
        return found

    def _has_same_lock(self) -> bool:
        """Tell whether the worktree asks uv for just what the checkout does."""
        names = ["uv.lock", "pyproject.toml"]
        return filecmp.cmpfiles(self._copier.root, self._copier.folder, names, shallow=False)[0] == names


def _is_python_project(root: str) -> bool:
    return any(any(Path(root).glob(depth + name)) for depth in ("", "*/") for name in _PROJECT_FILES)


def _ask(command: list[str], folder: str) -> list[str]:
    """Return the lines that a command prints. One that is missing or fails prints none."""
    if not shutil.which(command[0]):
        return []
    done = subprocess.run(
        programs.runnable(command),
        cwd=folder,
        env=environment.inherited(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=QUERY_SECONDS,
    )
    return [] if done.returncode else os.fsdecode(done.stdout).splitlines()


def _add_script(file: Path, content: bytes) -> None:
    if file.parent.is_dir() and not os.path.lexists(file):
        file.write_bytes(content)
        file.chmod(0o755)


def _add_pip(scripts: Path) -> None:
    """Give an environment a `pip` command if it has none, since the next on PATH is the user's own."""
    for name in ("pip", "pip3"):
        _add_script(scripts / name, _shebang(scripts) + _PIP)


def _shebang(scripts: Path, flags: bytes = b"") -> bytes:
    """Return the first lines of a script for the Python in that folder. They work for any path."""
    python = os.fsencode(shlex.quote(str(scripts / "python")))
    return b"#!/bin/sh\n'''exec' %b%b \"$0\" \"$@\"\n' '''\n" % (python, flags)


def _for_python_in(scripts: Path, script: Path) -> bytes | None:
    """Return a Python script as it must be to run with the Python in `scripts`. Other files give None."""
    if script.is_symlink() or not script.is_file() or not os.access(script, os.R_OK):
        return None
    with script.open("rb") as opened:
        start = opened.read(4096)
        if not (found := _SHEBANG.match(start)):
            return None
        body = start[found.end() :] + opened.read()
    python = os.fsencode(scripts / "python")
    # The plain form leaves a script's docstring first, as `from __future__` after it requires.
    if len(python) < 120 and b" " not in python:
        return b"#!%b%b\n%b" % (python, found["flags"] or b"", body)
    return _shebang(scripts, found["flags"] or b"") + body
