"""Prints the public surface, a fact a line, from the code. It runs commands, so it needs a sealed HOME.

Whatever is required is in its owner's own line, so that requiring more changes that line.
"""

import ast
import inspect
import io
import json
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, redirect_stderr, redirect_stdout
from importlib import import_module
from pathlib import Path
from types import NoneType, SimpleNamespace, UnionType
from typing import Literal, Union, get_args, get_origin, get_type_hints, is_typeddict
from unittest import mock

import tenfour
from tenfour import errors
from tenfour.api import declare, flow_runner
from tenfour.api.connection import OPERATIONS
from tenfour.api.tools import TOOLS
from tenfour.cli import argument_parser, command_arguments, main
from tenfour.cli.command_table import all_commands
from tenfour.config import secrets, settings
from tenfour.daemon import system_unit
from tenfour.flows import step_registry
from tenfour.flows.definition import flow_graph
from tenfour.flows.runs import run_record
from tenfour.flows.steps import step_functions
from tenfour.hosts import plugin_methods
from tenfour.hosts.sessions import slash_commands
from tenfour.hosts.sessions.host_sessions import SlotReport
from tenfour.hosts.setup import command_lines, install_items
from tenfour.remote import rpc_client
from tenfour.rpc import http_server, jsonrpc, openapi
from tenfour.rpc.token_dispatcher import NETWORK_OPERATIONS
from tenfour.structs import is_struct
from tests.rig.sealed import PROJECT

PACKAGE = Path(tenfour.__file__).parent
REQUIRED = inspect.Parameter.empty
# Operations name these in quotes, so as not to import them.
QUOTED = {}
for _module in ("flows.results", "schedules.timetable", "crews.crew_status"):
    QUOTED |= vars(import_module(f"tenfour.{_module}"))
INTERNAL_DETAILS = {None, "repeated"}  # None stands for `**`.
# Tenfour sets these for its own child processes and hooks.
INTERNAL_VARIABLES = {
    "TENFOUR_ALLOWED_COMMAND",
    "TENFOUR_ALLOWED_COMMANDS",
    "TENFOUR_PERMITTED_COMMAND",
    "TENFOUR_PYTHON",
    "TENFOUR_STEP",
    "TENFOUR_STEPS",
    "TENFOUR_TITLE",
    "TENFOUR_WORKER",
}
FOR_WHAT_SETUP_WROTE = re.compile(r"\S+ (background|mcp.*--host|web.*--embedded|TENFOUR_(HOST|WEB_TOKEN)$)")


def spelled(hint):
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return " | ".join(map(spelled, parts))
    if origin is Literal:
        return "str"
    if origin:
        return f"{origin.__name__}[{', '.join(map(spelled, parts))}]"
    if is_typeddict(hint):
        return "dict[str, Any]"
    return "None" if hint is NoneType else hint.__name__


def within(owner, hint):
    """Each choice has a line of its own, since more may be added. So has each field of a record."""
    if get_origin(hint) is Literal:
        yield from (f"{owner} can be {choice}" for choice in get_args(hint))
    elif get_args(hint):
        for part in get_args(hint):
            yield from within(owner, part)
    elif is_typeddict(hint):
        yield from (f"{owner} has {name}: {spelled(each)}" for name, each in get_type_hints(hint).items())
    elif hint.__module__.startswith("tenfour.") and hint not in (tenfour.Connection, tenfour.Client):
        assert is_struct(hint) or hint is SlotReport, (
            f"{hint.__name__} has no form in JSON. Make it a Struct."
        )
        fields = {name: each for name, each in get_type_hints(hint).items() if not name.startswith("_")}
        for name, each in fields.items():
            yield f"record {hint.__name__}.{name}: {spelled(each)}"
            yield from within(f"record {hint.__name__}.{name}", each)
        yield from (f"record {hint.__name__}.{name}()" for name in public(hint) if name not in fields)


def public(thing):
    return [name for name in dir(thing) if not name.startswith("_")]


def function(owner, called, *, by_name=None):
    """`by_name` gives the names in JSON, for a function that is only called with those."""
    hints = get_type_hints(called, localns=QUOTED)
    parameters = [each for each in inspect.signature(called).parameters.values() if each.name != "self"]
    names = by_name or {each.name: each.name for each in parameters}
    required = ", ".join(names[each.name] for each in parameters if each.default is REQUIRED)
    yield f"{owner}({required}) -> {spelled(hints['return'])}"
    yield from within(owner, hints["return"])
    for number, each in enumerate(parameters, 1):
        default = "" if each.default is REQUIRED else f" = {each.default!r}"
        place = "" if by_name or each.kind is each.KEYWORD_ONLY else f", in place {number}"
        hint = hints[each.name]
        if hasattr(called, "operation") and called.operation.parameters[each.name].is_path:
            hint = without_paths(hint)
            if not by_name:
                yield f"{owner}'s {each.name} can be a path object"
        yield f"{owner} takes {names[each.name]}: {spelled(hint)}{default}{place}"
        yield from within(f"{owner}'s {names[each.name]}", hint)


def without_paths(hint):
    """Return the type that a parameter has in JSON, where a path is text."""
    options = [each for each in get_args(hint) if get_origin(each) is not os.PathLike]
    return Union[tuple(list[str] if get_origin(each) is Sequence else each for each in options)]  # noqa: UP007


def method(owner, operation):
    names = {name: each.json_name for name, each in operation.parameters.items()}
    return function(owner, operation.function, by_name=names)


def python():
    yield f"python tenfour.__version__: {spelled(type(tenfour.__version__))}"
    for name in tenfour.__all__:
        thing = getattr(tenfour, name)
        yield f"python tenfour.{name}"
        if inspect.isfunction(thing):
            yield from function(f"python tenfour.{name}", thing)
        elif issubclass(thing, Exception):
            yield from (f"python {name} is a kind of {base.__name__}" for base in thing.__mro__[1:-2])
        else:
            yield from within(name, thing)
    for name in set(public(errors.TenfourError(""))) - set(dir(Exception)):
        yield f"python TenfourError.{name}"
    yield from function("python Client", tenfour.Client.__init__)
    for owner in (tenfour.Connection, tenfour.Client):
        if issubclass(owner, AbstractContextManager):
            yield f"python {owner.__name__} works in `with`"
        for name in public(owner):
            called = getattr(owner, name)
            if owner is tenfour.Client and hasattr(called, "__wrapped__"):
                yield f"python Client.{name} is as Connection.{name}"
            else:
                yield from function(f"python {owner.__name__}.{name}", called)


def commands():
    yield from (
        f"every command takes {flag}"
        for flag in re.findall(r"\[(--.*?)]", argument_parser.CommandParser().format_usage())
    )
    for name, command in all_commands().items():
        arguments = command_arguments.arguments(command)
        places = [each for each in arguments if not each.name.startswith("-")]
        required = [each.name.upper() for each in places if each.options["nargs"] in (None, "+")]
        yield f"command {name}: tenfour {' '.join([name, *required])}"
        result = get_type_hints(command.function, localns=QUOTED)["return"]
        if result is not NoneType:
            yield f"command {name} prints {spelled(result)}"
        for each in arguments:
            repeats = each.options.get("nargs") in ("*", "+") or each.options.get("action") == "append"
            dots = "..." if repeats else ""
            value = f" VALUE{dots}" if "type" in each.options else dots
            if each in places:
                spellings = [f"{each.name.upper()}{dots} in place {places.index(each) + 1}"]
            else:
                spellings = [flag + value for flag in each.names]
            yield from (f"command {name} takes {spelling}" for spelling in spellings)
            yield from (f"command {name}'s {each.name} can be {c}" for c in each.options.get("choices", ()))
        for each in command.parameters.values():
            if result is NoneType and each.default not in (declare.REQUIRED, None, True, False):
                yield f"command {name}'s {each.name} is by default {each.default}"


def paths_in(value, path=""):
    if isinstance(value, list):
        for each in value:
            yield from paths_in(each, f"{path}[]")
    elif isinstance(value, dict) and not path.endswith(".value"):  # A setting's own tables.
        for key, each in value.items():
            yield f"{path}.{key}"
            yield from paths_in(each, f"{path}.{key}")


def printed():
    """The commands that only a shell has declare no result, so they are run."""

    def fields(name, *words):
        with (
            redirect_stdout(io.StringIO()) as output,
            redirect_stderr(io.StringIO()),
            mock.patch("sys.stdin", None),
        ):
            sys.argv = ["tenfour", "--json", *name.split(), *words]
            main.main()
        paths = paths_in(json.loads(output.getvalue()))  # Whether `doctor` fails depends on the machine.
        return [f"command {name} prints {path}" for path in paths if not path.startswith(".error")]

    Path(".claude").mkdir()
    keyring = {"stored_names": lambda: ["A"], "store": mock.DEFAULT, "delete": mock.DEFAULT}
    with (
        mock.patch.multiple(secrets, **keyring),
        mock.patch("tenfour.daemon.resident_setup.ensure_running"),
        mock.patch("tenfour.demo.scenarios.in_terminal", return_value=["Its only line"]),
        mock.patch("tenfour.core.home_wide.daemon_state.start"),
    ):
        for words in [
            ["config"],
            ["config validate"],
            ["completions", "bash"],
            ["service", "systemd"],
            ["doctor"],
            ["setup", "claude", "--dry-run"],
            ["backup", "copy"],
            ["connect", "ops"],
            ["demo"],
            ["secrets set", "A"],
            ["secrets list"],
            ["secrets delete", "A"],
            ["agent add", "sage", "--host", "script"],
            ["agent list"],
            ["agent remove", "sage"],
        ]:
            yield from fields(*words)
    for name, *words in (["serve", "--bind", "127.0.0.1:0"], ["web", "--no-open"]):
        command = [sys.executable, "-m", "tenfour", "--json", name, *words]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            first = server.stdout.readline()
            server.kill()
        yield from (f"command {name} prints {path}" for path in paths_in(json.loads(first)))


def failures(sources):
    known = {name: each for name, each in vars(errors).items() if hasattr(each, "exit_status")}
    for each in known.values():
        yield f"error {each.code} exits {each.exit_status}"
        yield f"error {each.code} has the HTTP status {openapi.STATUSES[each.code]}"
        yield f"error {each.code} is {jsonrpc.error_reply(None, each(''))['error']['code']} in JSON-RPC"
    for node in (node for source in sources for node in ast.walk(ast.parse(source))):
        if isinstance(node, ast.Call) and (each := known.get(getattr(node.func, "id", None))):
            yield from (
                f"error {each.code} may hold {word.arg}"
                for word in node.keywords
                if word.arg not in INTERNAL_DETAILS
            )
    with tenfour.connect("alice") as alice, tenfour.connect("bob") as bob:
        alice.reserve("file")
        try:
            bob.check("file")
        except tenfour.Conflict as error:
            yield from (f"error {error.code} may hold {name}" for name in error.details)


def wire():
    yield f"wire protocol {rpc_client.PROTOCOL}"
    for name, each in NETWORK_OPERATIONS.items():
        yield from method(f"wire {name}", each)
    yield from (f"wire stdio has Connection.{name}" for name in OPERATIONS)
    for route in http_server.make_app(SimpleNamespace(), is_loopback=True).routes:
        yield from (f"route {verb} {route.path}" for verb in getattr(route, "methods", ["WebSocket"]))
    for each in openapi.description()["paths"]["/events"]["get"]["parameters"]:
        yield f"route GET /events takes {each['name']}"
    source = (PROJECT / "clients/typescript/src/index.ts").read_text(encoding="utf-8")
    yield from (f"typescript {name}" for name in re.findall(r"(?m)^export (\w+ \w+)", source))
    for name, parameters in re.findall(
        r"(?ms)^  (?:async \*?)?(\w+)(?:<[^>]*>)?\((.*?)\)(?::[^\n]*)? {$", source
    ):
        yield f"typescript {name}({' '.join(re.sub(r'/[*].*?[*]/', '', parameters).split()).rstrip(',')})"


def models():
    for name, tool in TOOLS.items():
        yield from method(f"tool {name}", tool)
    yield from (f"slash /{name} {each.usage}" for name, each in slash_commands.COMMANDS.items())


def flows():
    for owner, part in {
        "flow": flow_graph.FLOW_SCHEMA,
        "flow step": flow_graph.FLOW_SCHEMA["properties"]["steps"]["items"],
    }.items():
        yield f"{owner} needs {', '.join(part['required'])}"
        for key, each in part["properties"].items():
            rules = {rule: value for rule, value in each.items() if rule not in ("description", "items")}
            yield f"{owner} key {key}: {json.dumps(rules)}"
    for name in step_registry.BUILT_IN:
        kind = flow_runner.find_step(name)
        yield f"step {name} needs {', '.join(kind.input.schema['required']) or 'no fixed argument'}"
        for each in list(inspect.signature(kind.function).parameters.values())[kind.takes_context :]:
            default = "" if each.default is REQUIRED else f" = {each.default!r}"
            yield f"step {name} takes {each.name}{default}"
        yield from (f"step {name} gives {key}" for key in kind.output.keys or ())
    yield f"step entry points are in the group {step_functions.ENTRY_POINTS}"
    yield from (f"record StepRun.state can be {state}" for state, _ in run_record.STEP_STATES.items())
    yield from (f"record Run.state can be {state}" for state, _ in run_record.RUN_STATES.items())


def configuration(sources):
    for key, each in settings.SETTINGS.items():
        yield f"setting {key}, or {settings.variable(key)}, is by default {json.dumps(each.default)}"
        if each.in_project:
            yield f"setting {key} may be in a project's file"
    yield from (f"setting llm.providers has the provider {name}" for name in settings.parse_providers({}))
    yield from (f"setting llm.providers.NAME.{key}" for key in settings.PROVIDER_KEYS)
    yield from (f"setting mcp.servers.NAME.{key}" for key in settings.MCP_SERVER_KEYS)
    yield from (f"setting crew.workers.NAME.{key}" for key in settings.WORKER_KEYS)
    named = set(re.findall(r'"((?:TENFOUR|WALKIE)_[A-Z_]*[A-Z])"', "".join(sources)))
    yield from (f"variable {name}" for name in named - INTERNAL_VARIABLES)


def installed():
    """Not public, but `setup` and `service` have put these, and the plugins, in people's settings."""
    server = install_items.mcp_server(Path(), "", "HOST").values
    for name, words in {
        "hook": [command_lines.hook_command("HOST")],
        "MCP server": [server["command"], *server["args"]],
        "service": system_unit.COMMAND,
    }.items():
        command = " ".join(words).replace("'", "").replace(sys.executable, "PYTHON")
        yield f"installed {name}: {command.replace(str(PACKAGE), 'PACKAGE')}"
    yield f"installed plugins speak protocol {plugin_methods.PROTOCOL}"
    shared = [line for name, each in plugin_methods.METHODS.items() for line in method(name, each)]
    # Plugins send this record's fields, and never its class's name, which the list keeps as it was released.
    report = [line.replace("SlotReport", "Report") for line in within("", SlotReport)]
    yield from (f"installed {line}" for line in [*shared, *report])


def facts():
    sources = [file.read_text(encoding="utf-8") for file in PACKAGE.rglob("*.py")]
    parts = [python(), commands(), printed(), failures(sources), wire(), models(), flows()]
    for part in [*parts, configuration(sources), installed()]:
        yield from (f"installed {line}" if FOR_WHAT_SETUP_WROTE.match(line) else line for line in part)


if __name__ == "__main__":
    print(*sorted(set(facts())), sep="\n")
