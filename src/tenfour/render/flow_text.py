"""Flows, runs and schedules as text. Any of it may come from a model or a stranger, so all is sanitized."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from textwrap import shorten
from typing import Any

from tenfour.config.durations import approximate
from tenfour.flows.results import Difference, FlowFile, GraphStep, Run, RunSummary, StepRun
from tenfour.render.text import GUTTER, quoted, sanitize, table
from tenfour.schedules.timetable import Firing, Schedule
from tenfour.structs import as_text

_ESCAPE = re.compile(r'\\["\\nt]')
_HOST_KEYS = ("type", "id", "call_id", "tool_use_id", "response_item_id")


def _block(label: str, value: Any) -> str:
    return f"  {sanitize(label)}:{GUTTER}{quoted(as_text(value, 2))}"


def _detail(label: str, value: Any) -> Iterator[str]:
    """Format a detail of an attempt. Launches, checks and reviews are lists of records with long text."""
    if not (isinstance(value, list) and all(isinstance(each, dict) for each in value)):
        yield _block(label, value)
        return
    for number, record in enumerate(value, 1):
        yield _block(f"{label} {number}", "\n".join(_fields(record)))


def _fields(record: dict[str, Any]) -> Iterator[str]:
    for name, value in record.items():
        if name in ("transcript", "messages") and isinstance(value, list):
            yield from map(_transcript_entry, value)
        elif value not in (None, "", [], {}) and value is not False:
            yield _field(name, value)


def _transcript_entry(entry: Any) -> str:
    """Format one entry. It may have any shape, since a record can come from a file."""
    match entry:
        case {"role": role, "text": text}:
            return _field(role, transcript_text(role, text))
        case {"role": role, "content": content}:
            return _field(role, content)
    return as_text(entry)


def transcript_text(role: Any, text: Any) -> Any:
    """Return an entry of a transcript as text. A stored record may hold a host's JSON for a tool call."""
    if role in ("assistant", "result") or not (isinstance(text, str) and text.startswith(("{", "["))):
        return text
    try:
        return "\n".join(_json_lines("", json.loads(text)))
    except (ValueError, RecursionError):  # A long entry was cut, and only its escapes can be undone.
        return _ESCAPE.sub(lambda found: json.loads(f'"{found[0]}"'), text)


def _json_lines(name: str, value: Any) -> Iterator[str]:
    """Give a line for each plain value, under its own key. A host may nest JSON in a string."""
    if isinstance(value, str) and value.startswith('{"'):
        with suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _json_lines(key, each)
    elif isinstance(value, list):
        for each in value:
            yield from _json_lines(name, each)
    elif value not in (None, "") and name not in _HOST_KEYS:
        yield f"{name}: {as_text(value).rstrip()}" if name else as_text(value)


def _field(name: str, value: Any) -> str:
    """Indent the further lines of a value, so that none of them reads as a field."""
    return f"{name}: " + as_text(value).rstrip().replace("\n", "\n    ")


def _run(result: Run) -> str:
    origin = f", forked from {result.parent}" if result.parent else ""
    rows = [
        (
            str(step.number),
            step.id,
            step.uses,
            "reused" if step.reused else step.state,
            f"{step.seconds:.2f}s" if step.seconds and not step.reused else "",
            str(step.tokens or ""),
        )
        for step in result.steps
    ]
    lines = [
        sanitize(f"Run {result.id} of {result.flow}{origin}: {result.state}"),
        table([("#", "STEP", "USES", "STATE", "TIME", "TOKENS"), *rows]),
    ]
    if detailed := [step for step in result.steps if step.attempts is not None]:
        lines += [_block("input", result.input), *(line for step in detailed for line in _step(step))]
    if result.state == "completed":
        lines.append(f"Output: {quoted(as_text(result.output, 2))}")
    return "\n".join(lines)


def format_outcome(result: Run) -> str:
    if result.state == "queued":
        return f"Run {result.id} is left to the background process. See `tenfour replay inspect {result.id}`."
    return _run(result) if result.state == "completed" else format_record(result)


def format_record(result: Run) -> str:
    """Format a run with its warnings and its reason for ending, which a live run prints as it goes."""
    notes = [f"Warning: {warning}" for warning in result.warnings]
    if result.reason:
        notes.append(result.reason)
    return "\n".join([_run(result), *map(quoted, notes)])


def format_step(step: StepRun) -> str:
    """Format one step in full: each attempt's arguments, requests, replies and error, and then its output."""
    return "\n".join(_step(step))


def _step(step: StepRun) -> Iterator[str]:
    yield sanitize(f"\n{step.number}. {step.id}: {step.state}")
    for number, attempt in enumerate(step.attempts or (), 1):
        began = f"{attempt.time.astimezone():%F %T}"
        yield f"  attempt {number}: {attempt.state}, {attempt.seconds:.2f}s from {began}"
        for label, value in {
            "arguments": attempt.arguments,
            **attempt.details,
            "error": attempt.error,
        }.items():
            if value:
                yield from _detail(label, value)
    if step.state == "completed":
        yield _block("output", step.output)
    elif step.reason and not step.attempts:
        yield _block("reason", step.reason)


def format_runs(found: list[RunSummary]) -> str:
    rows = [(r.id, r.flow, r.state, f"{r.time.astimezone():%F %T}", r.parent or "") for r in found]
    return table([("RUN", "FLOW", "STATE", "STARTED", "FORKED FROM"), *rows])


def format_differences(found: list[Difference], *, unified: bool) -> str:
    named = [(f"{each.step or '(run)'}: {each.field}", each.text) for each in found]
    if unified:
        return sanitize("\n".join(f"--- a/{name}\n+++ b/{name}\n{text}" for name, text in named))
    return "\n".join(f"{sanitize(name)}{GUTTER}{quoted(text)}" for name, text in named)


def format_flow_files(found: list[FlowFile]) -> str:
    def row(flow: FlowFile) -> tuple[str, ...]:
        origin = f"{flow.source}@{flow.commit[:12]}" if flow.commit else flow.file
        return flow.name, flow.version, origin, flow.error or flow.description

    return table([("FLOW", "VERSION", "FROM", "ABOUT"), *map(row, found)])


def format_graph(steps: list[GraphStep]) -> str:
    """Draw the steps in Mermaid. Nodes are numbered, since an id such as `end` is a keyword there."""
    nodes = {step.id: f"s{number}" for number, step in enumerate(steps, 1)}
    labels = {step.id: f"{step.id}: {step.uses}".replace('"', "#quot;") for step in steps}
    lines = [f'  {node}["{labels[id]}"]' for id, node in nodes.items()]
    lines += [f"  {nodes[need]} --> {nodes[step.id]}" for step in steps for need in step.depends_on]
    return sanitize("\n".join(["flowchart TD", *lines]))


def _time(time: datetime) -> str:
    return f"{time:%a %F %H:%M %Z}"


def _action(schedule: Schedule) -> str:
    text = json.dumps(schedule.input) if schedule.input else schedule.text or ""
    return f"{schedule.action} {schedule.target} {text}".strip()


def format_schedules(schedules: list[Schedule]) -> str:
    def row(s: Schedule) -> tuple[str, ...]:
        last = f"{s.firings[0].state} {s.firings[0].time:%F %H:%M}" if s.firings else ""
        return s.name, s.cron, _time(s.next), last, shorten(_action(s)[:200], 50, placeholder=" ...")

    return table([("NAME", "CRON", "NEXT", "LAST", "DOES"), *map(row, schedules)])


def _firing(firing: Firing) -> Iterator[str]:
    subject = f" ({firing.subject})" if firing.subject else ""
    skipped = f"; times skipped meanwhile: {firing.skipped}" if firing.skipped else ""
    yield f"{_time(firing.time)}: {firing.state}{subject}{skipped}"
    if firing.output:
        yield GUTTER[1:] + quoted(firing.output)


def format_schedule(schedule: Schedule) -> str:
    where = f" (in {sanitize(schedule.folder)})" if schedule.action == "run" else ""
    where += f" (to answer within {approximate(schedule.deadline)})" if schedule.deadline else ""
    lines = [
        f"{schedule.name}, at '{schedule.cron}' in {schedule.zone}: {quoted(_action(schedule))}{where}",
        f"Next: {_time(schedule.next)}",
    ]
    return "\n".join(lines + [line for firing in schedule.firings for line in _firing(firing)])
