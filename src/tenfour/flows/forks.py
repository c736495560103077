"""What a fork reuses: all that finished, except the chosen step and what depends on a step that reruns."""

from collections.abc import Iterator
from typing import Any

from tenfour.errors import NotFound, Refused
from tenfour.flows import audit, kinds, portable, values
from tenfour.flows.definitions import Flow, Step
from tenfour.flows.record import Entry, Record, is_within


def plan(parent: Record, flow: Flow, input: Any, at: str | None) -> tuple[list[Entry], list[str]]:
    """The entries to copy, and a warning for each reused step that would now be given something else."""
    sorter = _Sorter(parent, at)
    sorter.flow(flow, "", once=False)
    if at and not sorter.has_met_it and not any(is_within(at, each) for each in sorter.afresh):
        raise NotFound(f"The edited flow has no step {at}. Fork at one that it has, or leave out --at-step.")
    entries = [
        entry._replace(data=entry.data | {"reused": True})
        for entry in [*parent.entries, *parent.cut_off()]
        if entry.step in sorter.kept
    ]
    stale: dict[str, str] = {}
    for found in audit.divergences(parent, flow, input):
        if found.step in sorter.kept and parent[found.step].is_finished:
            stale.setdefault(found.step, found.what)
    return entries, [
        f"Step {path} is reused, though its {what} would now differ. To rerun it, fork at {path}."
        for path, what in stale.items()
    ]


class _Sorter:
    def __init__(self, parent: Record, at: str | None) -> None:
        self._parent, self._at = parent, at
        self.kept: set[str] = set()
        self.afresh: list[str] = []
        self.has_met_it = False

    def flow(self, flow: Flow, prefix: str, *, once: bool) -> bool:
        """Like the others, returns whether all of it is reused."""
        whole: dict[str, bool] = {}
        for step in flow.order:
            path = prefix + step.id
            if all(whole[need] for need in step.needs):
                whole[step.id] = self._part(step, path, once or step.once, fans_out=step.for_each is not None)
            else:
                whole[step.id] = False
                self.afresh.append(path)
        return all(whole.values())

    def _part(self, step: Step, path: str, once: bool, *, fans_out: bool) -> bool:
        history = self._parent[path]
        if path == self._at:
            self.has_met_it = True
            return False
        has_begun = bool(history.count("running"))
        if has_begun and fans_out:
            items = [each for each in self._parent.children.get(path, ()) if each.endswith("]")]
            inside = all([self._part(step, each, once, fans_out=False) for each in items])  # noqa: C419
        elif has_begun and step.flow and not history.begun("remote"):
            inside = self.flow(step.flow, f"{path}/", once=once)
        else:
            inside = True
            if (
                once or history.begun("once")
            ) and has_begun:  # If it did not finish, the fork too must wait for the person.
                self.kept.add(path)
        if is_whole := inside and history.is_finished:
            self.kept.add(path)
        return is_whole


def require_consent(parent: Record, flow: Flow, approve: str | None) -> None:
    """The code is only ever shown beside the commands, and fits only the record and flow that it was for."""
    if approve != (code := portable.digest(parent, flow)):
        commands = list(_commands(flow))
        shown = "\n".join([*commands, f"input: {values.as_text(parent.head['input'])}"])
        raise Refused(
            f"This run is from a file. A fork of it runs these steps as you, with your secrets:\n{shown}\n"
            "Templates are filled from the file's results: see `tenfour replay inspect FILE --verbose`.\n"
            f"If you trust it, repeat this command with: --approve {code}",
            commands=commands,
            approve=code,
        )


def _commands(flow: Flow) -> Iterator[str]:
    """All that a flow could do, as its file says it."""
    for each in flow.family().values():
        yield f"{each.label}:"
        if file := kinds.python_file(each):
            yield f"  runs the Python file {values.as_text([str(file)])}"
        for step in each.document.value["steps"]:
            shown = {key: step[key] for key in step if key not in ("id", "description")}
            yield f"  {step['id']}: {values.as_text(shown)}"
        for key in ("input", "output", "result"):  # Templates can read a schema, and its defaults.
            if key in each.document.value:
                yield f"  ({key}): {values.as_text([each.document.value[key]])[1:-1]}"
