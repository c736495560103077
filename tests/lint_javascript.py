"""Runs Biome on the repository's JavaScript, and `tsc --checkJs` on the part of it that is not tests.

The files in `unchecked_javascript.txt` get neither check. With `--write`, Biome fixes what it safely can.
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

PROJECT = Path(__file__).resolve().parent.parent
HOSTS = PROJECT / ".hosts"
UNCHECKED = set((PROJECT / "tests/unchecked_javascript.txt").read_text(encoding="utf-8").splitlines())
GENERATED = re.compile(r"\.git|\.venv|\.hosts|\.hypothesis|\..*_cache|\.bench-.*|dist|node_modules")
COMPILER_OPTIONS = {
    "allowJs": True,
    "checkJs": True,
    "noEmit": True,
    "strict": True,
    "skipLibCheck": True,
    "target": "es2024",
    "module": "preserve",
    "lib": ["es2024", "dom"],
    "types": ["node"],
    "typeRoots": [str(HOSTS / "node-types/node_modules/@types")],
}


def checked_files() -> Iterator[str]:
    for folder, folders, names in os.walk(PROJECT):
        folders[:] = [name for name in folders if not GENERATED.fullmatch(name)]
        for name in names:
            path = Path(folder, name).relative_to(PROJECT).as_posix()
            if name.endswith((".js", ".mjs", ".cjs", ".jsx")) and path not in UNCHECKED:
                yield path


def run_tool(package: str, command: str, arguments: list[str]) -> subprocess.CompletedProcess[str]:
    program = HOSTS / package / "node_modules/.bin" / command
    if not program.exists():
        sys.exit(f"{command} is not installed. `make lint` installs it, and needs Node and npm for that.")
    variables = os.environ | {"PATH": f"{HOSTS / 'node/bin'}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(
        [program, *arguments], cwd=PROJECT, env=variables, stdout=subprocess.PIPE, encoding="utf-8"
    )


def passes_biome(files: list[str], options: list[str]) -> bool:
    done = run_tool("biome", "biome", ["check", "--error-on-warnings", *options, *files])
    print(done.stdout, end="")
    return done.returncode == 0


def passes_tsc(files: list[str]) -> bool:
    with TemporaryDirectory() as folder:
        settings = {"compilerOptions": COMPILER_OPTIONS, "files": [str(PROJECT / each) for each in files]}
        Path(folder, "tsconfig.json").write_text(json.dumps(settings), encoding="utf-8")
        done = run_tool("typescript", "tsc", ["--project", folder, "--pretty", "false"])
    # tsc also reports on the unchecked files that the others import. A report's later lines are indented.
    reports = re.findall(r"(?m)^\S.*\n(?: .*\n)*", done.stdout)
    errors = [report for report in reports if report.partition("(")[0] not in UNCHECKED]
    print("".join(errors), end="")
    print(f"tsc found {len(errors)} errors in {len(files)} files.")
    has_crashed = done.returncode != 0 and not reports
    return not errors and not has_crashed


if __name__ == "__main__":
    found = sorted(checked_files())
    source = [each for each in found if not each.startswith("tests/")]
    results = [passes_biome(found, sys.argv[1:]), passes_tsc(source)]
    sys.exit(0 if all(results) else 1)
