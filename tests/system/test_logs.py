"""The shared log file, written by real processes."""

import re

from tests.rig.faults import SECRET, log_of
from tests.rig.needs import need_linux, need_posix

START = """
import logging, sys, threading
from tenfour.config import log_file
from tenfour.system import logs
log_file.start("probe")
log, secret = logging.getLogger("tenfour.probe"), sys.argv[1]
"""


def logged(run, home, source, status=0):
    assert run.script(START + source, SECRET).wait(60) == status
    return log_of(home)


def test_an_uncaught_exception_is_logged_without_its_text(run, home):
    source = "try: {}[secret]\nexcept KeyError: open(secret)"
    text = logged(run, home, source, status=1)
    assert "The process crashed: FileNotFoundError (No such file or directory) at <string>:8" in text
    assert "caused by KeyError" in text
    assert SECRET not in text


def test_an_uncaught_exception_in_a_thread_is_logged(run, home):
    text = logged(run, home, "threading.Thread(target=lambda: int(secret)).start()")
    assert "A thread crashed: ValueError" in text
    assert SECRET not in text


def test_of_our_own_error_only_the_fixed_words_are_logged(run, home):
    source = """
from tenfour.config import settings
try: settings.parse_count(secret)
except Exception as error: log.error("Refused: %s", error)
"""
    text = logged(run, home, source)
    assert "Refused: Invalid (is not a whole number from 1 to a billion.)" in text
    assert SECRET not in text


def test_the_text_of_a_library_and_the_contents_of_an_argument_are_left_out(run, home):
    text = logged(run, home, "logging.getLogger('asyncio').error(secret); log.error('Got %s', [secret])")
    assert "asyncio: Logged at <string>" in text
    assert "Got <list>" in text
    assert SECRET not in text


def test_a_name_cannot_forge_a_line(run, home):
    assert logged(run, home, r"log.error('Saw %s', 'a\nb\x1b')").endswith("Saw a\\nb\\x1b\n")


def test_the_logging_of_a_users_own_code_is_left_alone(run, home):
    source = "logging.basicConfig(stream=sys.stdout); logging.warning(secret); log.error('Ours')"
    assert run.script(START + source, SECRET).stdout.read() == f"WARNING:root:{SECRET}\n"
    assert log_of(home).count("\n") == 1


def test_processes_that_log_at_once_keep_the_files_whole_and_bounded(run, home):
    need_posix("atomic appends")
    source = "logs.FILE_BYTES = 20_000\nfor number in range(1_000): log.error('Line %s', number)"
    writers = [run.script(START + source, SECRET) for _ in range(4)]
    assert [each.wait(60) for each in writers] == [0] * 4
    newer, older = log_of(home), (home / "tenfour.log.1").read_text()
    assert len(newer) < 21_000
    assert 20_000 <= len(older) < 21_000
    for line in (older + newer).splitlines():
        assert re.fullmatch(r"\S+ ERROR probe\[\d+\] tenfour.probe: Line \d+", line)
    assert {file.stat().st_mode & 0o777 for file in home.glob("tenfour.log*")} == {0o600}


def test_a_full_disk_does_not_disturb_the_process(run, home):
    need_linux("/dev/full")
    home.mkdir(0o700)
    (home / "tenfour.log").symlink_to("/dev/full")
    source = "sys.stderr = sys.stdout; log.error('Lost'); print('went on')"
    assert run.script(START + source, SECRET).stdout.read() == "went on\n"
