"""Installs the optional pre-commit guard.

Only a refusal stops a commit, so git still works when Tenfour is broken or gone.
"""

import os
import re
import shlex
from functools import partial
from pathlib import Path

from tenfour.errors import Invalid
from tenfour.git import checkout, git_cli
from tenfour.hosts.setup.command_lines import COMMAND
from tenfour.hosts.setup.install_items import FileChange
from tenfour.system.filesystem import forward_slashes, write_atomically

MARK = b"# Added by `tenfour setup git`.\n"
SET_ASIDE = "pre-commit.before-tenfour"

_PYTHON = shlex.quote(forward_slashes(COMMAND[0]))  # Git for Windows runs hooks with its own `sh`.
_CHECK = f"{_PYTHON} {shlex.join(COMMAND[1:])} check --staged"
_LINE = f"[ ! -x {_PYTHON} ] || _said=$({_CHECK} 2>&1) || [ $? != 3 ] || "
_LINE += '{ printf "%s\\n" "$_said" "If that is you, commit with TENFOUR_AS=NAME." >&2; exit 1; } '
_SHELL_SCRIPT = re.compile(rb"#!.*\b(ba|da|z|k)?sh\b.*\n")
_USES_ITS_FILE_NAME = re.compile(rb"(?i)\$\{?0|argv|__file|BASH_SOURCE|PROGRAM_NAME|\x00")  # Any binary may.
_OWN = b"#!/bin/sh\n" + MARK
_CHAIN = _OWN + f'exec "$(dirname "$0")/{SET_ASIDE}" "$@"\n'.encode()


def _hook(folder: Path) -> Path:
    root = checkout.root(str(folder))
    if not checkout.is_git(root):
        raise Invalid(f"{folder} is not in a git checkout. Run this in the one to guard.")
    return Path(git_cli.hooks_folder(root), "pre-commit")


def _without_guard(script: bytes) -> bytes:
    return re.sub(rb"(?m)^\[ ! -x .*" + re.escape(MARK), b"", script)


def changes(folder: Path, *, remove: bool) -> list[FileChange]:
    """Return the change that adds the guard to the checkout's hook or removes it, if one is needed."""
    hook = _hook(folder)
    old = hook.read_bytes() if hook.exists() else b""
    theirs = _without_guard(old)
    if remove:
        if theirs == old:
            return []
        return [FileChange(f"take the guard out of {hook}", partial(_remove, hook, theirs))]
    runs = bool(old and os.access(hook, os.X_OK))
    # A shell script gets one more line. Anything else is set aside and run next, if git ran it.
    set_aside = bool(old) and (hook.is_symlink() or not runs or not _SHELL_SCRIPT.match(theirs))
    if set_aside and runs and _USES_ITS_FILE_NAME.search(theirs):
        raise Invalid(
            f"{hook} was left alone: it may go by its own file name, so it cannot be moved aside. "
            "Have it run `tenfour check --staged`, and refuse the commit if that exits with 3."
        )
    script = theirs or _OWN
    if set_aside:
        script = _CHAIN if runs else _OWN
    first, _, rest = script.partition(b"\n")
    new = first + b"\n" + _LINE.encode() + MARK + rest

    def install() -> None:
        if set_aside:
            hook.rename(hook.with_name(SET_ASIDE))
        write_atomically(hook, new, mode=0o755)

    return [FileChange(f"add the guard to {hook}", install)] if new != old else []


def _remove(hook: Path, theirs: bytes) -> None:
    if theirs not in (_OWN, _CHAIN):
        write_atomically(hook, theirs)
        return
    hook.unlink()
    if os.path.lexists(set_aside := hook.with_name(SET_ASIDE)):
        set_aside.rename(hook)
