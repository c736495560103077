"""Under Wine there is no Git for Windows, so git.exe hands its work to Linux's git.

Running this file writes that git.exe beside Python.
"""

import _winapi
import os
import shlex
import sys
import time


def _for_linux(word):
    """All that the tests touch is on Z:, which is Linux's root."""
    word = word.replace("file:///Z:", "file://").replace("=nul", "=/dev/null")
    return word[2:].replace("\\", "/") if word.startswith("Z:") else word


def main():
    stem = _for_linux(os.path.join(os.environ["USERPROFILE"], "..", f"git{os.urandom(6).hex()}"))
    variables = [
        f"{name}={_for_linux(value)}" for name, value in os.environ.items() if name.startswith("GIT_")
    ]
    variables += ["PATH=/usr/bin:/bin", f"HOME={_for_linux(os.environ['USERPROFILE'])}"]
    command = shlex.join(["env", "-i", *variables, "git", *map(_for_linux, sys.argv[1:])])
    folder, quoted = shlex.quote(_for_linux(os.getcwd())), shlex.quote(stem)
    with open(f"{stem}.input", "wb") as copy:
        copy.write(sys.stdin.buffer.read())
    with open(stem, "w", encoding="utf-8", newline="\n") as script:
        print(f"s={quoted}; cd {folder}; {command} <$s.input >$s.1 2>$s.2", file=script)
        print("echo $? >$s.0; rm $s.input; mv $s.0 $s.status", file=script)
    # Wine starts a Linux program, but can neither wait for it nor give it pipes.
    _winapi.CreateProcess("Z:/bin/sh", f'sh "{stem}"', None, None, False, 0, None, None, None)
    while not os.path.exists(f"{stem}.status"):
        time.sleep(0.005)
    os.unlink(stem)
    sys.stdout.buffer.write(_take(f"{stem}.1"))
    sys.stderr.buffer.write(_take(f"{stem}.2"))
    return int(_take(f"{stem}.status"))


def _take(path):
    with open(path, "rb") as file:
        content = file.read()
    os.unlink(path)
    return content


if __name__ == "__main__":
    from distlib.scripts import ScriptMaker

    maker = ScriptMaker(None, os.path.dirname(sys.executable))
    maker.executable, maker.variants = sys._base_executable, {""}
    here = os.path.dirname(os.path.abspath(__file__))
    maker.script_template = f"import sys; sys.path.append({here!r}); import git; sys.exit(git.main())"
    maker.make("git = git:main", {"interpreter_args": ["-I", "-S"]})
