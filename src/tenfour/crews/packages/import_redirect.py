"""Makes any Python import a worktree's code where an editable install points at the user's checkout.

A copy of this file, with a call of `redirect` at its end, is the `sitecustomize` of a worktree's programs. It
reaches the Pythons of which the worktree has no copy: conda's, the system's, or one named by its full path.
It runs in the project's Python, which may be old, so it uses only the standard library.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import PathFinder


def is_within(path: str, folder: str) -> bool:
    return os.path.normcase(os.path.join(path, "")).startswith(os.path.normcase(os.path.join(folder, "")))


def relocate(path: str, places: dict[str, str]) -> str:
    """Return a path's counterpart, or else the path itself. The deepest of the places that hold it counts."""
    if not os.path.isabs(path):
        return path
    real = os.path.realpath(path)
    old = max((each for each in places if is_within(real, each)), key=len, default=None)
    return path if old is None or places[old] == old else places[old] + real[len(old) :]


def redirect(places: dict[str, str]) -> None:
    """Point the import path, and the tables of editable installs' finders, at their counterparts."""
    _run_shadowed_file()
    sys.path[:] = [relocate(entry, places) for entry in sys.path]
    for finder in sys.meta_path:
        module = getattr(finder, "__module__", "")
        if "editable" in module and module in sys.modules:
            for name, table in [*vars(finder).items(), *vars(sys.modules[module]).items()]:
                if isinstance(table, dict) and not name.startswith("__"):
                    table.update({key: _relocated(value, places) for key, value in table.items()})


def _relocated(value: object, places: dict[str, str]) -> object:
    if isinstance(value, list):
        return [_relocated(each, places) for each in value]
    return relocate(value, places) if isinstance(value, str) else value


def _run_shadowed_file() -> None:
    """Run the `sitecustomize` that Python would have run in place of this one."""
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    spec = PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        from importlib.util import module_from_spec

        spec.loader.exec_module(module_from_spec(spec))
