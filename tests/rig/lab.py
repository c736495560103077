"""A small internet of network namespaces, with no route out: machines, NATs, partitions and loss."""

import ctypes
import itertools
import json
import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager

from .background import running_under
from .command import Command
from .relay import Relay
from .sealed import PATH
from .waiting import eventually

SYSTEM_PATH = f"{PATH}:/usr/sbin:/sbin"
INTERNET = "198.51.100"  # Kept for documentation, and so nobody's.
_KINDS = {"net": 0x40000000, "uts": 0x04000000}
_libc = ctypes.CDLL(None, use_errno=True)

_NAT = """table ip nat {
    chain out { type nat hook postrouting priority srcnat; oifname uplink masquerade; }
    chain in { type filter hook input priority filter; iifname uplink drop; }
}"""
_LOSS = """flush ruleset
table ip loss {{
    chain in {{ type filter hook input priority filter; iifname uplink numgen random mod 100 <= {} drop; }}
}}"""


def _checked(status):
    if status:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _current():
    return [os.open(f"/proc/thread-self/ns/{kind}", os.O_RDONLY) for kind in _KINDS]


@contextmanager
def _coming_back():
    handles = _current()
    try:
        yield
    finally:
        for handle in handles:
            _checked(_libc.setns(handle, 0))
            os.close(handle)


class Namespace:
    """A network stack and a host name. It ends with the lab, once nothing runs in it."""

    def __init__(self, lab):
        with _coming_back():
            _checked(_libc.unshare(sum(_KINDS.values())))
            self._handles = _current()
        for handle in self._handles:
            lab.callback(os.close, handle)
        self.path = f"/proc/{os.getpid()}/fd/{self._handles[0]}"
        self.ip("link set lo up")

    @contextmanager
    def inside(self):
        """Sockets, threads and processes that this thread makes meanwhile stay in the namespace."""
        with _coming_back():
            for handle in self._handles:
                _checked(_libc.setns(handle, 0))
            yield

    def ip(self, *lines):
        self._feed(["ip", "-batch", "-"], "\n".join(lines))

    def nft(self, rules):
        self._feed(["nft", "--file", "-"], rules)

    def _feed(self, command, script):
        with self.inside():
            subprocess.run(command, input=script + "\n", text=True, env={"PATH": SYSTEM_PATH}, check=True)


class Network(Namespace):
    """A switch, and at its first address a router."""

    def __init__(self, lab, prefix):
        super().__init__(lab)
        self.prefix, self.router = prefix, f"{prefix}.1"
        self._numbers = itertools.count(2)
        for bridge in ("main", "island"):
            self.ip(f"link add name {bridge} type bridge mcast_snooping 0", f"link set dev {bridge} up")
        self.ip(f"address add {self.router}/24 dev main")

    def plug(self, namespace):
        """Returns the address that it is given."""
        number = next(self._numbers)
        self.ip(
            f"link add port{number} type veth peer name uplink netns {namespace.path}",
            f"link set port{number} master main up",
        )
        namespace.ip(
            f"address add {self.prefix}.{number}/24 dev uplink",
            "link set uplink up",
            f"route add default via {self.router}",
        )
        return f"{self.prefix}.{number}"

    def move(self, bridge, machines):
        self.ip(*(f"link set port{each.address.rpartition('.')[2]} master {bridge}" for each in machines))


class Machine(Namespace):
    """Calling it runs `tenfour` there, as `Command` does."""

    def __init__(self, lab, name, network, relays, lan):
        super().__init__(lab)
        self.user = lab.folder / f"{name}-{len(lab.machines)}"
        self.home = self.user / ".tenfour"
        self.address = network.plug(self)
        self.variables = {
            "TENFOUR_NETWORK_RELAYS": json.dumps([relay.url for relay in relays]),
            "TENFOUR_NETWORK_LAN": json.dumps(lan),
        }
        self._command = lab.enter_context(Command(self.user))
        lab.callback(self.crash)
        with self.inside():
            socket.sethostname(name)

    def __call__(self, *words, **options):
        return self._run(self._command, *words, **options)

    def json(self, *words, **options):
        return self._run(self._command.json, *words, **options)

    def start(self, *words, **options):
        return self._run(self._command.start, *words, **options)

    def script(self, *words, **options):
        return self._run(self._command.script, *words, **options)

    def _run(self, how, *words, **options):
        self.user.mkdir(parents=True, exist_ok=True)
        with self.inside():
            return how(*words, cwd=self.user, **self.variables | options)

    def peers(self):
        """Those that it is linked to now, as `status` shows them."""
        links = self.json("status")["links"]
        return [peer for link in links for peer in link["peers"] if peer["path"] != "offline"]

    def sockets(self):
        """Every TCP and UDP socket that a process holds here."""
        with self.inside():
            listed = subprocess.check_output(["ss", "-Htuanp"], env={"PATH": SYSTEM_PATH}, text=True)
        return [line for line in listed.splitlines() if "pid=" in line]

    def crash(self):
        """SIGKILL its background process."""
        for process in running_under(self.user):
            process.kill()
        eventually(lambda: not running_under(self.user))

    def lose(self, percent):
        """Drop this share of the packets that come in."""
        self.nft(_LOSS.format(percent - 1))


class Lab(ExitStack):
    """The machines' homes go under `folder`. Closing it ends all that they run."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.machines = []
        self._subnets = itertools.count(1)
        self.internet = Network(self, INTERNET)

    def relay(self):
        with self.internet.inside():
            return self.enter_context(Relay(self.internet.router))

    def nat(self):
        """A private network, whose router lets nothing in but replies."""
        network = Network(self, f"192.168.{next(self._subnets)}")
        self.internet.plug(network)
        network.nft(_NAT)
        with network.inside(), open("/proc/sys/net/ipv4/ip_forward", "w") as switch:
            switch.write("1")
        return network

    def machine(self, name, network=None, *, relays=(), lan=False):
        self.machines.append(Machine(self, name, network or self.internet, relays, lan))
        return self.machines[-1]

    @contextmanager
    def partition(self, *machines):
        """These, which are on the internet itself, reach one another and nothing else meanwhile."""
        self.internet.move("island", machines)
        yield
        self.internet.move("main", machines)
