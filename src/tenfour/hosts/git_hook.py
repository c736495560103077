"""The opt-in pre-commit guard. Only a refusal stops a commit, so git works when Tenfour is broken or gone."""

import re
import shlex
from pathlib import Path

from tenfour.core import checkout, git
from tenfour.errors import Invalid
from tenfour.hosts.files import COMMAND, Outcome, write

MARK = b"# Added by `tenfour setup git`.\n"
SET_ASIDE = "pre-commit.before-tenfour"

_PYTHON, _CHECK = shlex.quote(COMMAND[0]), shlex.join([*COMMAND, "check", "--staged"])
_LINE = f"[ ! -x {_PYTHON} ] || _said=$({_CHECK} 2>&1) || [ $? != 3 ] || "
_LINE += '{ printf "%s\\n" "$_said" >&2; exit 1; } '
_SHELL_SCRIPT = re.compile(rb"#!.*\b(ba|da|z|k)?sh\b.*\n")
_OWN = b"#!/bin/sh\n" + MARK
_CHAIN = _OWN + f'exec "$(dirname "$0")/{SET_ASIDE}" "$@"\n'.encode()


def _hook(folder: Path) -> Path:
    root = checkout.root(str(folder))
    if not checkout.is_git(root):
        raise Invalid(f"{folder} is not in a git checkout. Run this in the one to guard.")
    return Path(git.hooks_folder(root), "pre-commit")


def _without_guard(script: bytes) -> bytes:
    return re.sub(rb"(?m)^\[ ! -x .*" + re.escape(MARK), b"", script)


def install(folder: Path) -> Outcome:
    hook = _hook(folder)
    old = hook.read_bytes() if hook.exists() else b""
    script = _without_guard(old) or _OWN
    # A shell script gets one more line. Anything else is set aside and run next, if git ran it.
    if old and (hook.is_symlink() or not _SHELL_SCRIPT.match(script) or not hook.stat().st_mode & 0o100):
        script = _CHAIN if hook.stat().st_mode & 0o100 else _OWN
        hook.rename(hook.with_name(SET_ASIDE))
    first, _, rest = script.partition(b"\n")
    new = first + b"\n" + _LINE.encode() + MARK + rest
    if new != old:
        write(hook, new, mode=0o755)
    return Outcome(
        "git", str(hook), new != old, f"{hook} refuses commits of files that another agent reserved."
    )


def remove(folder: Path) -> Outcome:
    hook = _hook(folder)
    old = hook.read_bytes() if hook.exists() else b""
    script = _without_guard(old)
    if script in (_OWN, _CHAIN):
        hook.unlink()
        if (theirs := hook.with_name(SET_ASIDE)).exists():
            theirs.rename(hook)
    elif script != old:
        write(hook, script)
    return Outcome("git", str(hook), script != old, f"{hook} has no Tenfour guard.")
