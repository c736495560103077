"""Chooses what a fork reuses: all that finished, but not what is chosen, would change, or follows those."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from tenfour import structs
from tenfour.config.secrets import Secrets
from tenfour.errors import Invalid, NotFound, Refused
from tenfour.flows import values
from tenfour.flows.definition import flow_graph
from tenfour.flows.definition.flow_graph import Flow, Step
from tenfour.flows.replay import exports, verification
from tenfour.flows.runs import masking
from tenfour.flows.runs.run_record import UNVERIFIABLE, RunEntry, RunRecord, is_within


class ForkPlan(NamedTuple):
    reused: list[RunEntry]
    warnings: list[str]


class _Changes(NamedTuple):
    compared: set[str]
    """The paths that the fork would reach too. Nothing is known of any other."""
    changed: dict[str, str]
    """Each path that would be given something else, and which part of it would differ."""


def plan(
    parent: RunRecord,
    flow: Flow,
    input: Any,
    secrets: Secrets,
    *,
    again: Collection[str],
    keep: Collection[str],
) -> ForkPlan:
    """`again` has the paths to run again, and `keep` those to reuse whatever has changed."""
    if both := set(again) & set(keep):
        raise Invalid(f"Step {min(both)} cannot be both run again and kept. Choose one.")
    for path in keep:
        if not any(history.is_finished and is_within(each, path) for each, history in parent.paths.items()):
            raise Invalid(f"Step {path} did not finish, so it has no result to keep. Leave it out.")
    planner = _ReusePlanner(parent, _changes(parent, flow, input, secrets), again, keep)
    planner.flow(flow, "", _Inherited())
    for path in (*again, *keep):
        if not flow.steps_to(path):
            raise NotFound(f"The edited flow has no step {path}. Name one that it has.")
    entries = [
        entry._replace(data=entry.data | {"reused": True})
        for entry in [*parent.entries, *parent.interruptions()]
        if entry.step in planner.reused and entry.state != "pending"  # A retry may hold the parent's flow.
    ]
    return ForkPlan(entries, planner.warnings)


def unread_keys(flow: Flow, patch: dict[str, Any]) -> list[str]:
    """Return the keys of a patch that no template of the flow reads, and that so can change nothing."""
    mentions = [*flow.mentions, *(each for step in flow.order for each in step.mentions)]
    read = {reference[:2] for _, reference in mentions}
    return [] if ("input",) in read else [key for key in patch if ("input", key) not in read]


def _changes(parent: RunRecord, flow: Flow, input: Any, secrets: Secrets) -> _Changes:
    """Compare on exact data, since a patch can change what a step gets and leave its masks the same."""
    record, excused = parent, {}
    if parent.has_masks:
        record = _unmasked(parent, secrets)
        # The record holds masked arguments, so these steps differ from it even if nothing has changed.
        stale = {each[:2] for each in verification.divergences(parent, parent.flow, parent.plan["input"])}
        before = verification.divergences(record, parent.flow, record.plan["input"])
        excused = {each[:2]: each.now for each in before if each[:2] not in stale}
    checker = verification.Verifier(record)
    changed: dict[str, str] = {}
    for found in checker.flow(flow, "", input):
        if not (found[:2] in excused and values.json_equal(excused[found[:2]], found.now)):
            changed.setdefault(found.step, found.what)
    return _Changes(checker.compared, changed)


def _unmasked(parent: RunRecord, secrets: Secrets) -> RunRecord:
    """Give a copy with the exact input and outputs, as far as they can be put back."""
    outputs, entries = masking.ExactOutputs(parent, secrets), list[RunEntry]()
    for entry in parent.entries:
        data = {key: each for key, each in entry.data.items() if key != UNVERIFIABLE}
        if "definitions" in data:
            data["input"] = _or_masked(masking.restored(data, "input", "", secrets), data["input"])
        elif entry.state == "completed":
            data["output"] = _or_masked(outputs.of(entry.step).exact, data.get("output"))
        entries.append(entry._replace(data=data))
    return RunRecord(parent.id, entries)


def _or_masked(exact: Any, masked: Any) -> Any:
    if isinstance(exact, masking.MissingPart):
        return masked
    if isinstance(exact, dict):
        return dict(zip(exact, map(_or_masked, exact.values(), masked.values()), strict=True))
    if isinstance(exact, list) and isinstance(masked, list):
        return list(map(_or_masked, exact, masked))
    return exact


class _Inherited(NamedTuple):
    """What holds for a step because of the steps around it and before it."""

    once: bool = False
    is_outdated: bool = False
    is_kept: bool = False


class _ReusePlanner:
    def __init__(
        self, parent: RunRecord, changes: _Changes, again: Collection[str], keep: Collection[str]
    ) -> None:
        self._parent, self._changes, self._again, self._keep = parent, changes, again, keep
        self.reused: set[str] = set()
        self.warnings: list[str] = []

    def flow(self, flow: Flow, prefix: str, outer: _Inherited) -> bool:
        """Choose what to reuse of one call of a flow, and say whether that is all of it."""
        whole: dict[str, bool] = {}
        for step in flow.order:
            is_outdated = outer.is_outdated or not all(whole[need] for need in step.needs)
            inherited = _Inherited(outer.once or step.once, is_outdated, outer.is_kept)
            whole[step.id] = self._part(step, prefix + step.id, inherited, fans_out=step.for_each is not None)
        return all(whole.values())

    def _part(self, step: Step, path: str, inherited: _Inherited, *, fans_out: bool) -> bool:
        history, change = self._parent[path], self._changes.changed.get(path)
        if path in self._keep:
            inherited = inherited._replace(is_kept=True)
        if path in self._again:
            inherited = inherited._replace(is_outdated=True, is_kept=False)
        elif change == "condition" or path not in self._changes.compared:
            inherited = inherited._replace(is_outdated=True)
        has_begun = bool(history.count("running"))
        if has_begun and fans_out:
            items = [each for each in self._parent.children.get(path, ()) if each.endswith("]")]
            reused = [self._part(step, each, inherited, fans_out=False) for each in items]
            inside = all(reused)
        elif has_begun and step.flow and not history.at_start("remote"):
            inside = self.flow(step.flow, f"{path}/", inherited)
        else:
            inside = True
            if (inherited.once or history.at_start("once")) and has_begun and not history.is_finished:
                self.reused.add(path)  # The fork too must wait for the user.
        is_stale = inherited.is_outdated or change is not None
        if not (inside and history.is_finished and (inherited.is_kept or not is_stale)):
            return False
        self.reused.add(path)
        if is_stale and path in self._keep:
            cause = f"its {change} would now differ" if change else "what it depends on is run again"
            self.warnings.append(f"Step {path} is kept, though {cause}.")
        return True


def require_consent(parent: RunRecord, flow: Flow, approve: str | None) -> None:
    """Refuse to fork a file without its approval code, which is only ever shown beside its commands."""
    if approve != (code := exports.approval_code(parent, flow)):
        commands = list(_commands(flow))
        shown = "\n".join([*commands, f"input: {structs.as_text(parent.plan['input'])}"])
        raise Refused(
            f"This run is from a file. A fork of it runs these steps as you, with your secrets:\n{shown}\n"
            "Templates are filled from the file's results: see `tenfour replay inspect FILE --verbose`.\n"
            f"If you trust it, repeat this command with: --approve {code}",
            commands=commands,
            approve=code,
        )


def _commands(flow: Flow) -> Iterator[str]:
    """Yield all that a flow could do, as its file says it."""
    for each in flow.family().values():
        yield f"{each.label}:"
        if file := flow_graph.python_file(each):
            yield f"  runs the Python file {structs.as_text([str(file)])}"
        for step in each.document.value["steps"]:
            shown = {key: step[key] for key in step if key not in ("id", "description")}
            yield f"  {step['id']}: {structs.as_text(shown)}"
        for key in ("input", "output", "result"):  # Templates can read a schema, and its defaults.
            if key in each.document.value:
                yield f"  ({key}): {structs.as_text([each.document.value[key]])[1:-1]}"
