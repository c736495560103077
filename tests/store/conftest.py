import os
import subprocess

import pytest

from tests.rig.needs import need_program


@pytest.fixture
def small_disk(run, home, closing):
    """A 1 MiB disk as the home. Returns the prefix that runs a command where it is mounted."""
    home.mkdir()
    mount = f'mount -t tmpfs -o size=1m,mode=700 none "{home}" && echo mounted && read _'
    unshare = [need_program("unshare"), "--map-root-user", "--mount", "sh", "-c", mount]
    environment = {"PATH": os.environ["PATH"]}
    holder = closing.enter_context(subprocess.Popen(unshare, env=environment, stdin=-1, stdout=-1))
    if not holder.stdout.readline():
        pytest.skip("needs root or user namespaces, to mount a small disk")
    return [need_program("nsenter"), f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
