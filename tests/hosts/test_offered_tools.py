"""Every tool that a pinned host offers is classified, so that a new way to write files cannot go unseen.

When this fails after a change of version, give the new tool a shape in its host's module, or list it here.
"""

import re

import pytest

from tenfour.api.tools import TOOLS
from tenfour.hosts import registry

from .conftest import HOSTS

pytestmark = pytest.mark.slow

# These change no file of the user's. Some start agents or call other tools, and those calls are guarded.
HARMLESS = {
    "claude": """
        Agent AskUserQuestion CronCreate CronDelete CronList EnterPlanMode EnterWorktree ExitPlanMode Glob
        Grep ListAgents McpTaskCheck Read ReportFindings ScheduleWakeup SendMessage Skill TaskStop
        WaitForMcpServers WebFetch WebSearch Workflow""",
    "codex": """
        clock.sleep clock__curr_time collaboration.followup_task collaboration.interrupt_agent
        collaboration.list_agents collaboration.send_message collaboration.spawn_agent
        collaboration.wait_agent functions.exec functions.list_agent_models
        functions.request_user_input_async functions.wait list_mcp_resource_templates list_mcp_resources
        read_mcp_resource view_image""",
    "hermes": """
        browser_back browser_click browser_console browser_get_images browser_navigate browser_press
        browser_scroll browser_snapshot browser_type browser_vision clarify delegate_task memory read_file
        search_files session_search skill_view skills_list todo vision_analyze""",
    "pi": "codemode find grep ls read tool_search",
}

# These can write, but no hook is told where. docs/files.md names them.
WRITING_UNSEEN = {"codex": {"write_stdin"}, "hermes": {"cronjob", "skill_manage"}}

# The first needs PowerShell to be installed, and the second is a later Hermes's.
NOT_OFFERED_HERE = {"PowerShell", "process_manage"}

NAMES_IN_HOOKS = {"exec_command": "Bash"}

OFFER_EVERY_TOOL = """export default (pi) =>
  pi.on("session_start", () => pi.setActiveTools(pi.getAllTools().map((tool) => tool.name)));"""


def offered(host, model):
    """The names of the host's own tools, with those that it hides until the model asks for them."""
    if host.name == "pi":
        (host.folder / "extensions/every-tool.js").write_text(OFFER_EVERY_TOOL)
    request = host.cli(model, ENABLE_TOOL_SEARCH="false").turn("hello there")
    nested = re.findall(r"### `(\w+)`", str(request.body)) if host.name == "codex" else []
    return {name for name in [*request.tools, *nested] if name.removeprefix("mcp__tenfour__") not in TOOLS}


@pytest.mark.parametrize("name", HOSTS)
def test_each_tool_is_guarded_or_known_to_be_harmless(set_up, model, name):
    tools = {NAMES_IN_HOOKS.get(tool, tool) for tool in offered(set_up(name), model)}
    guarded = set(registry.load(name).guarded_tools)
    assert tools - guarded - set(HARMLESS[name].split()) - WRITING_UNSEEN.get(name, set()) == set()
    assert guarded - tools <= NOT_OFFERED_HERE
