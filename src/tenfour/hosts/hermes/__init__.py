"""Hermes Agent, through the plugin in this folder."""

from tenfour.guards.shapes import Shape
from tenfour.hosts.host import Host

HOST = Host(
    "hermes",
    shapes={
        "write_file": Shape(path="path"),
        "patch": Shape(path="path", patch="patch"),
        "terminal": Shape(command="command", folder="workdir"),
        "execute_code": Shape(runs_programs=True),
    },
)
