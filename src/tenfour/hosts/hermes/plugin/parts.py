"""The private parts of Hermes that the plugin uses: where each is, and what is lost without it.

Hermes moves its modules between versions, and may refuse a plugin that has an import statement for one
which has moved. So each part is looked up when it is needed, in every place where it has been.

Without the private way to wake a tab or a chat, the plugin uses `inject_message`, which needs
`plugins.entries.tenfour.allow_gateway_injection: true` in Hermes's config.yaml. Under `plugins.isolation:
host`, a session is neither listed at launch nor woken.
"""

import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple


class ModuleGlobal(NamedTuple):
    """A name in one of Hermes's modules."""

    name: str
    modules: tuple[str, ...]
    loss: str

    def find(self) -> Any:
        """Return it, or None. Only the modules that Hermes has imported are looked in."""
        for module in self.modules:
            if (found := getattr(sys.modules.get(module), self.name, None)) is not None:
                return found
        return None

    def load(self) -> Any:
        """Return it, or None. This is for a part that may be needed before Hermes has imported it."""
        for module in self.modules:
            if self.find() is None and _exists(module):
                with suppress(ImportError):
                    import_module(module)
        return self.find()

    def is_present(self) -> bool | None:
        """Return None if it may be in a module that Hermes has yet to import."""
        if self.find() is not None:
            return True
        if any(module not in sys.modules and _exists(module) for module in self.modules):
            return None
        return False


class ObjectAttribute(NamedTuple):
    """An attribute of one of Hermes's objects."""

    name: str
    owner: str
    """The kind of object: `manager`, `cli`, `runner` or `store`."""
    loss: str
    former_names: tuple[str, ...] = ()

    def of(self, owner: Any) -> Any:
        """Return it, or None."""
        for name in (self.name, *self.former_names):
            if hasattr(owner, name):
                return getattr(owner, name)
        return None

    def is_on(self, owner: Any) -> bool:
        return any(hasattr(owner, name) for name in (self.name, *self.former_names))


@cache
def _exists(module: str) -> bool:
    try:
        return module in sys.modules or find_spec(module) is not None
    except ImportError:  # Its package is gone too.
        return False


_APPROVAL = ("tools.approval_context", "tools.approval")
_BACKEND = ("tui_gateway.server",)
_TERMINAL = ("tools.terminal_tool",)
_HELD = "every session counts as skipping approvals, so mail from a machine that is not allowed is held"
_CLI_UNSEEN = "a classic CLI session is listed only from its first turn, and is not woken"
_CHATS_UNSEEN = "gateway chats cannot be named or woken"
_CHATS_UNWOKEN = "gateway chats are not woken"
_CD = "the guards may not follow the agent's `cd`"
_NOT_ENDED = "`tenfour interrupt` denies the next tool call, and does not end the turn"

CORE_TOOLS = ModuleGlobal(
    "_HERMES_CORE_TOOLS", ("toolsets",), "Hermes may hide the peer_* tools behind tool_search"
)
IS_DEFERRABLE = ModuleGlobal(
    "is_deferrable_tool_name",
    ("tools.tool_search",),
    "doctor may not notice if the peer_* tools are hidden",
)
APPROVAL_MODE = ModuleGlobal("_get_approval_mode", _APPROVAL, _HELD)
SESSION_YOLO = ModuleGlobal("is_session_yolo_enabled", _APPROVAL, _HELD)
SESSION_KEY = ModuleGlobal("get_current_session_key", _APPROVAL, _CD)
SHELL_FOLDER = ModuleGlobal("get_session_cwd", _TERMINAL, _CD)
FILES_FOLDER = ModuleGlobal("_resolve_base_dir", ("tools.file_tools", "tools.file_tools_paths"), _CD)
TERMINAL_CONFIG = ModuleGlobal(
    "_get_env_config", _TERMINAL, "a session whose tools run in a container is unguarded"
)
IS_INTERRUPTED = ModuleGlobal(
    "is_interrupted", ("tools.interrupt",), "a peer_* tool that waits cannot be interrupted"
)
PROCESSES = ModuleGlobal(
    "process_registry",
    ("tools.process_registry",),
    "the TUI and desktop tabs are woken only with allow_gateway_injection",
)
TABS = ModuleGlobal(
    "_sessions", _BACKEND, "the TUI and desktop tabs are listed only from their first turn, and not woken"
)
EMIT = ModuleGlobal("_emit", _BACKEND, "the TUI and desktop tabs do not show you their mail")
TAB_METHODS = ModuleGlobal("_methods", _BACKEND, f"in the TUI and desktop tabs, {_NOT_ENDED}")
RUNNER = ModuleGlobal("_gateway_runner_ref", ("gateway.run",), _CHATS_UNSEEN)
SOURCE = ModuleGlobal("SessionSource", ("gateway.session",), _CHATS_UNSEEN)
TURN_VARIABLE = ModuleGlobal("get_session_env", ("gateway.session_context",), _CHATS_UNSEEN)
EVENT = ModuleGlobal("MessageEvent", ("gateway.platforms.event", "gateway.platforms.base"), _CHATS_UNWOKEN)

CLI = ObjectAttribute("_cli_ref", "manager", _CLI_UNSEEN)
CLI_SESSION = ObjectAttribute("session_id", "cli", _CLI_UNSEEN)
CLI_WORKING = ObjectAttribute("_agent_running", "cli", _CLI_UNSEEN)
CLI_INPUT = ObjectAttribute("_pending_input", "cli", "a classic CLI session is not woken")
CLI_AGENT = ObjectAttribute("agent", "cli", f"in a classic CLI session, {_NOT_ENDED}")
CLI_CLOSE_PROMPTS = ObjectAttribute(
    "_clear_active_overlays_for_interrupt",
    "cli",
    "`tenfour interrupt` leaves a classic CLI's open prompt open",
)
SERVING = ObjectAttribute("_running", "runner", _CHATS_UNWOKEN)
LOOP = ObjectAttribute("_gateway_loop", "runner", _CHATS_UNWOKEN)
IS_AUTHORIZED = ObjectAttribute(
    "_is_user_authorized_for_source", "runner", _CHATS_UNWOKEN, ("_is_user_authorized",)
)
ADAPTER = ObjectAttribute(
    "_delivery_adapter_for",
    "runner",
    "gateway chats are woken only with allow_gateway_injection",
    ("_adapter_for_source",),
)
RUNNING_AGENTS = ObjectAttribute(
    "_running_agents", "runner", "a chat whose turn failed is still listed as working"
)
STORE = ObjectAttribute("session_store", "runner", _CHATS_UNSEEN)
KEY_FOR = ObjectAttribute("_generate_session_key", "store", _CHATS_UNSEEN)
STORED_SESSIONS = ObjectAttribute(
    "list_sessions", "store", "a chat's turn that nobody typed for has no peers"
)

ALL = [part for part in list(globals().values()) if isinstance(part, ModuleGlobal | ObjectAttribute)]

OFFERED = "tools_offered"
"""This is reported with the parts. It says whether the model is offered the tools, or must search."""


def manager_of(ctx: Any) -> Any:
    return getattr(ctx, "_manager", None)


def runner() -> Any:
    """Return the gateway, if this process is one."""
    reference = RUNNER.find()
    return reference and reference()


def survey(ctx: Any) -> dict[str, bool]:
    """Say of each part whether it is there, leaving out those that this process cannot tell of."""
    owners = {"manager": manager_of(ctx) or ctx, "cli": CLI.of(manager_of(ctx)), "runner": runner()}
    owners["store"] = STORE.of(owners["runner"])
    found = {}
    for part in ALL:
        if isinstance(part, ObjectAttribute):
            if owners[part.owner] is not None:
                found[part.name] = part.is_on(owners[part.owner])
        elif (is_present := part.is_present()) is not None:
            found[part.name] = is_present
    return found
