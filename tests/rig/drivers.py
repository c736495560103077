"""Finds each host's driver: the `DRIVER` of the module here that is named for the host."""

from importlib import import_module
from importlib.util import find_spec

from tenfour.config import host_facts

DRIVERS = {
    name: import_module(f"tests.rig.{name}").DRIVER
    for name in host_facts.names()
    if find_spec(f"tests.rig.{name}")
}
