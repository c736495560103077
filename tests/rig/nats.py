"""Real NATS servers with JetStream, on loopback: one, or a cluster."""

import itertools
import json
import os
import socket
import subprocess
from contextlib import ExitStack, suppress
from urllib.request import urlopen

from .needs import need_offline, need_program
from .sealed import sealed_environment
from .waiting import eventually

# The system gives out no port below 32768 by itself, so no other test takes one of these before its server
# starts, or while that is down. Each of pytest's workers has its own.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_FIRST_PORT = 12_000 + _WORKER % 100 * 200
_PORTS = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 200))


def free_ports(count):
    return list(itertools.islice(filter(_is_free, _PORTS), count))


def _is_free(port):
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


class Node:
    def __init__(self, folder, name, ports):
        self.folder, self.name = folder, name
        self.port, self.monitor_port, self.route_port = ports
        self.url = f"nats://127.0.0.1:{self.port}"
        self.process = None

    def configure(self, extra):
        self.folder.mkdir(parents=True)
        (self.folder / "nats.conf").write_text(
            f"server_name: {self.name}\nlisten: 127.0.0.1:{self.port}\nhttp: 127.0.0.1:{self.monitor_port}\n"
            f'jetstream {{store_dir: "{self.folder}"}}\nlog_file: "{self.folder}/log"\n{extra}\n'
        )

    def start(self):
        """Also after `kill`, with the same port and the same streams."""
        command = [need_program("nats-server"), "-c", self.folder / "nats.conf"]
        self.process = subprocess.Popen(command, env=sealed_environment(self.folder))

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def report(self, page):
        with suppress(OSError), urlopen(f"http://127.0.0.1:{self.monitor_port}/{page}", timeout=5) as reply:
            return json.load(reply)
        return {}


class Broker(ExitStack):
    """`Broker(folder, nodes=3)` is a cluster. `config` is added to each server's file."""

    def __init__(self, folder, nodes=1, config=""):
        super().__init__()
        need_offline()
        ports = free_ports(3 * nodes)
        self.nodes = [Node(folder / f"n{n}", f"n{n}", ports[3 * n : 3 * n + 3]) for n in range(nodes)]
        self.url = ",".join(node.url for node in self.nodes)
        routes = ", ".join(f"nats://127.0.0.1:{node.route_port}" for node in self.nodes)
        for node in self.nodes:
            cluster = f"cluster {{name: test, listen: 127.0.0.1:{node.route_port}, routes: [{routes}]}}\n"
            node.configure(cluster * (nodes > 1) + config)

    def __enter__(self):
        try:
            for node in self.nodes:
                self.callback(node.kill)
                node.start()
            self.wait_until_ready()
        except BaseException:
            self.close()
            raise
        return self

    def wait_until_ready(self):
        def is_ready(node):
            has_leader = not self.nodes[1:] or node.report("jsz").get("meta_cluster", {}).get("leader")
            return has_leader and node.report("healthz").get("status") == "ok"

        eventually(
            lambda: all(is_ready(node) for node in self._running()),
            explain=lambda: (self.nodes[0].folder / "log").read_text()[-2000:],
        )

    def _running(self):
        return [node for node in self.nodes if node.process.poll() is None]

    def stream(self, name):
        """What a server says of the stream, with its `state` and `consumer_detail`; or None."""
        reports = (node.report("jsz?streams=1&consumers=1") for node in self._running())
        accounts = (account for report in reports for account in report.get("account_details", ()))
        return next(
            (s for each in accounts for s in each.get("stream_detail", ()) if s["name"] == name), None
        )

    def leader_of(self, stream):
        def leader():
            name = (self.stream(stream) or {}).get("cluster", {}).get("leader")
            return next((node for node in self._running() if node.name == name), None)

        return eventually(leader)
