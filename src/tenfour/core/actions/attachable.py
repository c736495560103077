"""Which files a model's tool may send.

A tool runs outside its host's sandbox and approvals, and its mail may go to another machine. So it sends
only files of its project, and none that seems to hold a secret. Projects keep their secrets among the files
that git ignores, so of those it sends only logs, pictures and reports. Anything else needs the command,
which the host can ask the user about.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase, translate
from pathlib import Path

from tenfour.config import limits, secrets
from tenfour.core.caller import Caller
from tenfour.errors import Refused
from tenfour.git import checkout, git_cli
from tenfour.system import filesystem

_VARIABLE_FILES = (".env", ".env.*", "*.env", ".envrc", ".dev.vars")
_VARIABLE_FILE = re.compile("|".join(map(translate, _VARIABLE_FILES)), re.IGNORECASE)
_SECRET_FILES = (
    *_VARIABLE_FILES,
    *("*.key", "*.p12", "*.pfx", "*.jks", "*.keystore", "*.kdbx", "id_rsa", "id_ecdsa", "id_ed25519"),
    *(".netrc", ".npmrc", ".pypirc", ".pgpass", ".htpasswd", ".git-credentials", "kubeconfig"),
    *("credentials", "credentials.json", "secrets.json", "secrets.toml", "secrets.yaml", "secrets.yml"),
    *("*.tfstate", "*.tfstate.*", "*.tfvars"),
)
_EXAMPLES = (".example", ".sample", ".template", ".dist")
_BUILD_RESULTS = (
    *("*.log", "*.log.[0-9]", "*.out", "*.diff", "*.patch", "*.prof", "*.cpuprofile"),
    *("*.png", "*.jpg", "*.jpeg", "*.gif", "*.webp", "*.svg", "*.mp4", "*.webm", "*.pdf", "*.html"),
    *("junit*.xml", "test-*.xml", "coverage.xml", "coverage.json", "lcov.info"),
)
_SECRET_FOLDERS = {"secret", "secrets", "credentials", "keys", "private"}
_ASSIGNMENT = re.compile(r"""^[ \t]*(?:export +)?(\w+) *= *["']?([^\s"']+)""", re.MULTILINE)
# These name a variable or a file, or a local server with a password such as "postgres".
_HARMLESS_VALUE = re.compile(
    r"\$\{|[.~]/|[\w+]+://\w*:[a-z]{0,11}@(?:localhost|127\.0\.0\.1|[a-z]+)(?:[:/]|$)"
)
SHORTEST_VALUE = 12  # A shorter one, such as "postgres", is often an ordinary word too.
FOLDER_LEVELS = 2  # A repository of several apps has files such as `apps/web/.env`.
BLOCK_CHARACTERS, OVERLAP_CHARACTERS = 1 << 20, 1 << 13


def is_named_as_secret(name: str) -> bool:
    return _matches(name, _SECRET_FILES) and not name.lower().endswith(_EXAMPLES)


def require_allowed_path(caller: Caller, typed: str, path: Path) -> None:
    """Refuse a file for where it is or what it is called. The links in `path` have been resolved."""
    root = _root(caller)
    if not _is_in_project(path, root=root, home=filesystem.real_path(caller.hub.store.home)):
        raise _refusal(typed, f"is not one of the files of your project, {root}")
    if is_named_as_secret(path.name):
        raise _refusal(typed, "is of a kind that holds secrets")
    if path == root or not checkout.is_git(str(root)):
        return
    if _is_encrypted_in_git(path):
        raise _refusal(typed, "is kept encrypted by git-crypt")
    if not _is_build_result(path.relative_to(root)) and _is_ignored(path, root):
        raise _refusal(typed, "is ignored by git, and may be private")


def require_no_secret(caller: Caller, typed: str, copy: Path) -> None:
    """Refuse a text that holds a key, or the value of one of the user's secrets, as a log may."""
    values = set(_secret_values(_root(caller)))
    with copy.open(encoding="utf-8", errors="replace") as file:
        text = ""
        while block := file.read(BLOCK_CHARACTERS):
            text = text[-OVERLAP_CHARACTERS:] + _without_nulls(block)
            if any(value in text for value in values) or secrets.holds_key(text):
                raise _refusal(typed, "seems to hold a key or a password")


def _without_nulls(text: str) -> str:
    """Make ASCII readable in UTF-16, which is how Windows PowerShell saves a command's output."""
    return text.replace("\0", "")


def _refusal(typed: str, reason: str) -> Refused:
    return Refused(
        f"{typed!r:.200} {reason}, so a tool does not attach it. "
        "If your user wants it sent, use `tenfour send --attach` in your shell."
    )


def _root(caller: Caller) -> Path:
    return filesystem.real_path(checkout.root(os.path.realpath(caller.folder)))


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name.lower(), pattern) for pattern in patterns)


def _is_in_project(path: Path, *, root: Path, home: Path) -> bool:
    if not path.is_relative_to(root):
        return False
    parts = [part.lower() for part in path.relative_to(root).parts]
    # A session may start in the user's own folder, where the hidden files are keys and settings.
    is_hidden = filesystem.real_path(Path.home()).is_relative_to(root) and any(
        part.startswith(".") for part in parts
    )
    is_in_home = path.is_relative_to(home) and home not in root.parents  # A task's worktree is in the home.
    return not (is_hidden or is_in_home or ".git" in parts)


def _is_build_result(relative: Path) -> bool:
    folders = (part.lower().lstrip(".") for part in relative.parent.parts)
    return _matches(relative.name, _BUILD_RESULTS) and _SECRET_FOLDERS.isdisjoint(folders)


def _is_ignored(path: Path, root: Path) -> bool:
    """Say whether git ignores a file, or an inner repository that holds it."""
    while path != root:
        top = Path(checkout.root(str(path.parent)))
        if git_cli.is_ignored(str(top), str(path)):
            return True
        path = top
    return False


def _is_encrypted_in_git(path: Path) -> bool:
    top = checkout.root(str(path.parent))
    *_, value = git_cli.run_for_list(top, "check-attr", "-z", "filter", "--", str(path))
    return value.startswith("git-crypt")


def _secret_values(root: Path) -> Iterator[str]:
    """Yield the secrets in this process's variables, and in the project's files such as `.env`."""
    variables = list(os.environ.items())
    for file in _variable_files(root, FOLDER_LEVELS):
        with suppress(OSError), open(file, encoding="utf-8-sig", errors="ignore") as opened:
            variables += _ASSIGNMENT.findall(_without_nulls(opened.read(limits.MESSAGE_BYTES)))
    for name, value in variables:
        is_harmless = len(value) < SHORTEST_VALUE or _HARMLESS_VALUE.match(value)
        is_shown_in_docs = "@" not in value and secrets.is_placeholder(value)
        if secrets.is_secret_variable(name, value) and not (is_harmless or is_shown_in_docs):
            yield value


def _variable_files(folder: Path | str, levels: int) -> Iterator[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                if levels and not entry.name.startswith((".", "node_modules")):
                    yield from _variable_files(entry.path, levels - 1)
            elif _VARIABLE_FILE.match(entry.name) and is_named_as_secret(entry.name) and entry.is_file():
                yield entry.path
