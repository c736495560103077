"""Debian's Chromium, kept from dialling out."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from .sealed import sealed_environment

PATIENCE_MS = 60_000
QUIET = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]

expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def chromium(program, home):
    """Playwright itself switches off updates, sync and other background traffic."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET, env=sealed_environment(home))
