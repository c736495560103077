"""Follows a page as a reader does: each block in order, in one shell, at a terminal."""

import os
import pty
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

HELPERS = Path(__file__).with_name("reader.sh")
PLACEHOLDER = re.compile(r"\b(RUN|ID|TICKET|CODE)\b")
FAILS = re.compile(r"^(.+?) +# exits (\d)\b.*", re.MULTILINE)

# How a block that is given on standard input is run or loaded.
FED_TO = {
    "python": "python -",
    "ts": "node --input-type=module-typescript",
    "toml": "check_settings",
    "yaml": "cat > block.yaml; tenfour flow validate block.yaml",
    "conf": "cat > block.conf; nats-server -t -c block.conf",
}


def as_shell(block):
    if block.language == "sh":
        source = PLACEHOLDER.sub(r"$(\1)", block.source)
        return FAILS.sub(r"status=0; \1 || status=$?; [ $status = \2 ]", source)
    assert block.language in FED_TO, f"Line {block.line}: nothing runs a block of {block.language!r}"
    command = FED_TO[block.language]
    if block.file:
        check = {"toml": "tenfour config validate", "yaml": f"tenfour flow validate {block.file}"}
        command = f"save {block.file}; {check.get(block.language, f'python {block.file}')}"
    return f"{{ {command}; }} <<'END OF BLOCK'\n{block.source}END OF BLOCK\n"


def follow(blocks, machines, environment, stand_ins):
    """Returns all that was printed. `stand_ins` replace what a page names, such as its ports."""
    script, transcript = machines / "page.sh", machines / "transcript"
    steps = [
        f"echo [line {each.line}, at $SECONDS s]\n{each.first}\n{as_shell(each)}"
        for each in blocks
        if not each.excuse
    ]
    text = "\n".join(steps)
    for written, real in stand_ins.items():
        text = text.replace(written, str(real))
    script.write_text(f". {HELPERS}\non desk\n{text}")

    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\n")  # The reader approves the plan.
    with transcript.open("a") as screen:
        shell = subprocess.Popen(
            ["bash", script],
            env=environment | {"MACHINES": str(machines), "TRANSCRIPT": str(transcript)},
            stdin=terminal,
            stdout=screen,
            stderr=screen,
            start_new_session=True,
        )
    try:
        with suppress(subprocess.TimeoutExpired):
            shell.wait(240)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)  # The servers that the page left running.
        os.close(keyboard)
        os.close(terminal)
    printed = transcript.read_text()
    assert shell.wait() == 0, f"The last block below failed.\n{printed}"
    assert "Traceback" not in printed, printed
    return printed
