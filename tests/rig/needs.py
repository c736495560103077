"""What a test needs of the machine. Each check skips the test, saying how to provide it."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from .sealed import IS_WINDOWS, IS_WINE, PROJECT

_PATH = os.environ["PATH"]  # As it was before the tests sealed their environment.


def need_program(name):
    """Return the program's path."""
    return shutil.which(name, path=_PATH) or pytest.skip(f"needs {name}: install it and put it on PATH")


def need_posix(what):
    if IS_WINDOWS:
        pytest.skip(f"needs {what}, which Windows lacks")


def need_linux(what):
    if sys.platform != "linux":
        pytest.skip(f"needs {what}, which only Linux has")


def need_no_wine(what):
    if IS_WINE:
        pytest.skip(f"needs {what}, which Wine lacks")


def need_host(name):
    """Return the folder that the host is installed in."""
    folder = PROJECT / ".hosts" / name
    if not (folder / "installed").exists():
        pytest.skip(f"needs {name} in .hosts/{name}: run `make hosts`")
    return folder


def need_offline():
    if not Path("/proc/self/net").exists():
        pytest.skip("needs a network namespace, which only Linux has: run the tests in a Linux container")
    if ways_out := _routed_interfaces() - {"lo"}:
        pytest.skip(
            f"needs a network with only loopback, and this one has {', '.join(sorted(ways_out))}: "
            "run pytest under tests/offline, as a user who may create network namespaces"
        )


def _routed_interfaces():
    # Some kernels put idle tunnel devices in every namespace, so an interface counts once it has a route.
    tables = [Path("/proc/self/net", name) for name in ("route", "ipv6_route")]
    words = {word for table in tables if table.exists() for word in table.read_text().split()}
    return words & {name for _, name in socket.if_nameindex()}


def need_namespaces(path):
    need_offline()
    for program in ("ip", "ss", "nft", "unshare"):
        if not shutil.which(program, path=path):
            pytest.skip(f"needs {program}: install iproute2, nftables and util-linux")
    if subprocess.run(["unshare", "--net", "true"], env={"PATH": path}, capture_output=True).returncode:
        pytest.skip("needs to create network namespaces: run pytest under tests/offline")
