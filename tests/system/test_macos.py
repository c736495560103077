"""The branches for macOS, run against its documented behaviour on whatever system this is."""

import errno
import runpy
import sys
import unicodedata

import pytest

import tenfour
from tenfour.core.files import paths

F_FULLFSYNC = 51


def test_sqlite_is_told_to_sync_past_the_drives_cache(alice):
    with alice._hub.read() as tx:
        assert tx.value("PRAGMA fullfsync") == 1


def test_the_log_gets_a_full_sync_and_a_plain_one_only_where_there_is_no_other(monkeypatch):
    fcntl = pytest.importorskip("fcntl", reason="Windows cannot load the module for macOS")
    calls, faults = [], [errno.EIO, errno.ENOTSUP, 0]

    def control(_, command):
        calls.append(command)
        if fault := faults.pop():
            raise OSError(fault, "refused")

    with monkeypatch.context() as macos:
        macos.setattr(sys, "platform", "darwin")
        macos.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
        macos.setattr(fcntl, "fcntl", control)
        macos.setattr("os.fsync", lambda _: calls.append("fsync"))
        sync = runpy.run_path(tenfour.system.posix.__file__)["sync"]
        sync(0), sync(0)
        with pytest.raises(OSError, match="refused"):
            sync(0)
    assert calls == [F_FULLFSYNC, F_FULLFSYNC, "fsync", F_FULLFSYNC]


def test_both_spellings_of_an_accent_are_one_name_even_where_case_counts(alice, bob, monkeypatch):
    monkeypatch.setattr(paths, "IGNORES_COMPOSITION", True)
    alice.reserve(unicodedata.normalize("NFD", "café/*.py"))
    with pytest.raises(tenfour.Conflict):
        bob.check(unicodedata.normalize("NFC", "café/menu.py"))
