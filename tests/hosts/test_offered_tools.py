"""Every tool that a pinned host offers is classified, so that a new way to write files cannot go unseen.

When this fails after a change of version, give the new tool a shape in its host's module, or list it in
the `HARMLESS_TOOLS` of its driver.
"""

import re

import pytest

from tenfour.api.tools import TOOLS
from tenfour.hosts import registry
from tests.rig.drivers import DRIVERS

pytestmark = pytest.mark.slow

NAMES_IN_HOOKS = {"exec_command": "Bash"}

OFFER_EVERY_TOOL = """export default (pi) =>
  pi.on("session_start", () => pi.setActiveTools(pi.getAllTools().map((tool) => tool.name)));"""


def offered(host, model):
    """The names of the host's own tools, with those that it hides until the model asks for them."""
    if host.name == "pi":
        (host.folder / "extensions/every-tool.js").write_text(OFFER_EVERY_TOOL)
    request = host.cli(model, ENABLE_TOOL_SEARCH="false").turn("hello there")
    nested = re.findall(r"### `(\w+)`", str(request.body)) if host.name == "codex" else []
    return {name for name in [*request.tools, *nested] if not name.endswith(tuple(TOOLS))}


@pytest.mark.parametrize("name", DRIVERS)
def test_each_tool_is_guarded_or_known_to_be_harmless(set_up, model, name):
    tools = {NAMES_IN_HOOKS.get(tool, tool) for tool in offered(set_up(name), model)}
    guarded = set(registry.load(name).guarded_tools)
    known = f"{DRIVERS[name].HARMLESS_TOOLS} {DRIVERS[name].UNSEEN_TOOLS}".split()
    assert tools - guarded - set(known) == set()
    assert guarded - tools <= set(DRIVERS[name].UNOFFERED_TOOLS.split())
