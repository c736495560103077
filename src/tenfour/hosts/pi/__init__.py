"""pi, through the extension in this folder."""

import os
from pathlib import Path

from tenfour.guards.shapes import Shape
from tenfour.hosts.host import Host, Scope
from tenfour.hosts.setup.pieces import NAME, Folder


def _folder() -> Path:
    return Path(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent").expanduser()


def _pieces(scope: Scope) -> list[Folder]:
    settings = scope.project / ".pi" if scope.project else _folder()
    return [Folder(settings / "extensions" / NAME, Path(__file__).with_name("extension"))]


HOST = Host(
    "pi",
    shapes={"write": Shape(path="path"), "edit": Shape(path="path"), "bash": Shape(command="command")},
    folder=_folder,
    pieces=_pieces,
    advice=["Start `pi`, and type /peers. It loads a project's extensions only once you trust the project."],
)
