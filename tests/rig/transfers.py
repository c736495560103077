"""What the tests and the benchmark of large files share: two linked machines, a file, and their memory."""

import hashlib
import os
import re
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from .lab import SYSTEM_PATH
from .needs import need_program
from .sealed import sealed_environment
from .waiting import eventually

SECRET = "kq7d-x2mv-9rtz-hb4w-c8ne"


def link_directly(lab, first, second):
    """Put ann on the first machine and ben on the second in #ops, from peer to peer."""
    second("join", first("invite", "ops", "--as", "ann").stdout.strip(), "--as", "ben")


def link_through_broker(lab, first, second):
    """Do the same through a broker, which runs on the lab's router."""
    folder, host = lab.folder / "broker", lab.internet.router
    command = [need_program("nats-server"), "-js", "-sd", folder, "-a", host, "-p", "4222"]
    with lab.internet.inside():
        server = subprocess.Popen(command, env=sealed_environment(folder), stderr=subprocess.DEVNULL)
    lab.enter_context(server)
    lab.callback(server.kill)

    def is_listening():
        with suppress(OSError), lab.internet.inside(), socket.create_connection((host, 4222)):
            return True

    eventually(is_listening)
    for machine, name in ((first, "ann"), (second, "ben")):
        machine("join", "ops", "-s", SECRET, "--nats", f"nats://{host}:4222", "--as", name)


def write_random(path, size):
    """Write a file that does not compress, and return its SHA-256."""
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for _ in range(size >> 20):
            digest.update(block := os.urandom(1 << 20))
            file.write(block)
    return digest.hexdigest()


def peak_megabytes(process):
    """Return the most memory that a process has ever had resident."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6


@contextmanager
def throttle(lab, machine, rate):
    """Limit the rate at which a machine receives."""
    port = f"port{machine.address.rpartition('.')[2]}"

    def tc(words):
        with lab.internet.inside():
            subprocess.run(["tc", "qdisc", *words.split()], env={"PATH": SYSTEM_PATH}, check=True)

    tc(f"add dev {port} root tbf rate {rate} burst 128kb latency 200ms")
    yield
    tc(f"del dev {port} root")
