"""The wording of each operation's result on the command line."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tenfour.render import record_text, text


def format_command_result(operation: str, arguments: Mapping[str, Any], result: Any) -> str:
    """Return what the command for an operation prints, given the arguments that it was called with."""
    match operation.partition("_")[0]:
        case "run" | "handoff" | "replay":
            return text.sanitize(_run_result(operation, arguments, result))
        case "flow":
            return text.sanitize(_flow_result(operation, result))
        case "crew":
            return text.sanitize(_crew_result(operation, arguments, result))
        case "schedule":
            return _schedule_result(operation, result)
    return _core_result(operation, arguments, result)


def _core_result(operation: str, arguments: Mapping[str, Any], result: Any) -> str:
    match operation:
        case "answer":
            return record_text.request_headline(result)
        case "held" if arguments:
            return record_text.format_held_decision(result, accepted="accept" in arguments)
        case "held" | "history":
            return record_text.format_transcript(result)
        case "pause" | "resume":
            return record_text.format_wake_state(result)
        case "release":
            return f"Released:\n{record_text.format_result(result)}"
        case "stop":
            return f"The background process {'has ended' if result.stopped else 'was not running'}."
    return record_text.format_result(result)


def _run_result(operation: str, arguments: Mapping[str, Any], result: Any) -> str:
    from tenfour.render import flow_text

    match operation:
        case "run" | "replay_fork":
            return flow_text.format_outcome(result)
        case "handoff":
            return f"Run {result.id} is handed off. {result.reason}"
        case "replay_inspect":
            return flow_text.format_record(result)
        case "replay_list":
            return flow_text.format_runs(result)
        case "replay_diff":
            return flow_text.format_differences(result, unified=arguments.get("format") == "unified")
        case "replay_verify":
            return _with_warnings(f"No divergence in run {result.id}.", result.warnings)
        case "replay_export":
            return str(result.file)
    return record_text.format_result(result)


def _flow_result(operation: str, result: Any) -> str:
    from tenfour.render import flow_text

    match operation:
        case "flow_allow":
            return text.table([("FLOW", "FILE"), *((flow.name, flow.file) for flow in result)])
        case "flow_list":
            return flow_text.format_flow_files(result)
        case "flow_show":
            return f"# {result.file}\n{Path(result.file).read_text('utf-8-sig').rstrip()}"
        case "flow_validate":
            return _with_warnings("The flow is valid.", result.warnings)
        case "flow_graph":
            return flow_text.format_graph(result)
        case "flow_schema":
            return json.dumps(result, indent=2)
    return record_text.format_result(result)


def _with_warnings(line: str, warnings: list[str]) -> str:
    return "\n".join([line, *(f"Warning: {warning}" for warning in warnings)])


def _crew_result(operation: str, arguments: Mapping[str, Any], result: Any) -> str:
    from tenfour.render import crew_text

    if operation == "crew_plan":
        return crew_text.format_new_plan(result, arguments.get("file"))
    return crew_text.format_status(result)


def _schedule_result(operation: str, result: Any) -> str:
    from tenfour.render import schedule_text

    match operation:
        case "schedule_list":
            return schedule_text.format_schedules(result)
        case "schedule_run":
            return f"Firing {result.name} now. `tenfour schedule show {result.name}` has the outcome."
        case "schedule_remove":
            return f"Removed the schedule {result.name}."
    return schedule_text.format_schedule(result)
