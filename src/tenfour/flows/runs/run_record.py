"""The record of a run: a list of entries, their legal states, and what they add up to. It does no I/O.

A step is known by its path, such as `fetch`, `review[2]` or `review[2]/draft`, and never by the order in
which it happened to run. The code, the tests and the docs all read the two state tables.

An entry for a failure holds a sentence under `error`, for display, and an `ErrorCode` under `error_code`.

When the user retries or skips a step, its entry has the key `decided`. A retry may bring an edited flow, and
its entry then holds the `definitions` and the `input` that count from there on.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from tenfour.config import names
from tenfour.core.records import to_datetime
from tenfour.core.states import StateInfo, StateTable
from tenfour.errors import Invalid, NotFound
from tenfour.flows.results import Attempt, Run, StepRun

if TYPE_CHECKING:
    from tenfour.flows.definition.flow_graph import Flow

_NEXT_ATTEMPT = ("running", "skipped", "failed")
_ENDS = ("completed", "failed", "interrupted")
ACTIVE_STATES = ("running", "claimed", "checked", "approved", "reworking")

STEP_STATES = StateTable(
    pending=StateInfo(
        "Not started: a step that it depends on has not finished, or the user has just retried it.",
        _NEXT_ATTEMPT,
    ),
    running=StateInfo("An attempt is under way.", ("claimed", "reworking", *_ENDS)),
    claimed=StateInfo("Its agent says that the goal is met.", ("checked", "approved", "reworking", *_ENDS)),
    checked=StateInfo("Tenfour ran its check, which passed.", ("approved", "reworking", *_ENDS)),
    approved=StateInfo("Its reviewer said ship.", ("reworking", *_ENDS)),
    reworking=StateInfo("It was sent back to its agent.", ("claimed", "reworking", *_ENDS[1:])),
    failed=StateInfo(
        "Its latest attempt failed, or its templates could not be filled in.", (*_NEXT_ATTEMPT, "pending")
    ),
    interrupted=StateInfo("Cut off by Ctrl-C or a crash.", (*_NEXT_ATTEMPT, "pending")),
    completed=StateInfo("Its output is on disk."),
    skipped=StateInfo("Its condition was false, or the user skipped it. Its output is null."),
)

RUN_STATES = StateTable(
    pending=StateInfo("Being created.", ("running",)),
    running=StateInfo("One process drives it.", ("completed", "failed", "waiting", "interrupted", "queued")),
    queued=StateInfo("The background process is about to begin it.", ("running", "handed_off")),
    failed=StateInfo(
        "A step failed, or the result does not fit the flow's output schema.", ("running", "handed_off")
    ),
    waiting=StateInfo(
        "A `once` step did not finish, and the user must decide on it.", ("running", "handed_off")
    ),
    interrupted=StateInfo("Its process was stopped, or died.", ("running", "handed_off")),
    handed_off=StateInfo("Another runtime has it now."),
    completed=StateInfo("Every step finished, and its output is on disk."),
)

RUN = ""
"""The path of the run itself. Its first entry holds the definitions and the input."""
UNVERIFIABLE = "unverifiable"
"""An entry has this key if it follows from something that the record lacks, such as a secret's value."""
MASKED_SECRETS = "masked"
"""The key for the secrets whose masks changed a prompt, or the output of the run."""
MAX_UNSTARTED = 250_000
"""A short file could otherwise call a long flow so often that its listing fills the memory."""


ErrorCode = Literal[
    "template_failed",
    "not_a_list",
    "too_many_items",
    "bad_value",
    "step_input_mismatch",
    "step_output_mismatch",
    "flow_input_mismatch",
    "flow_output_mismatch",
    "budget_spent",
    "access_denied",
    "environment_failed",
    "permission_refused",
    "worker_interrupted",
    "maybe_started",
    "step_failed",
    "timeout",
    "stopped",
    "other",
]
"""Why a step or a run failed. Records hold these, so they must not change."""

# Version 0.1 recorded only sentences. These are as it wrote them, and must not follow any rewording.
_RELEASED_ERRORS: dict[ErrorCode, str] = {
    "template_failed": r"""['"].{0,119} cannot be filled in: """,
    "not_a_list": r"for_each gave ",
    "too_many_items": r"for_each is over the limit ",
    "bad_value": r"(?:The step's input|The output of \S+@\S+) is (?:not JSON|over the limit) ",
    "step_input_mismatch": r"The step's input does not fit ",
    "step_output_mismatch": r"The step's output does not fit ",
    "flow_input_mismatch": r"The input of \S+@\S+ does not fit ",
    "flow_output_mismatch": r"The output of \S+@\S+ does not fit ",
    "budget_spent": r"The budget is spent ",
    "step_failed": r"Step \S+ failed: ",
}


class FlowFailure(Invalid):
    """A failure that comes from a flow's own logic, and not from the function of a step."""

    def __init__(self, message: str, error_code: ErrorCode) -> None:
        super().__init__(message)
        self.error_code = error_code


@contextmanager
def failing_as(error_code: ErrorCode) -> Iterator[None]:
    """Give this code to the `Invalid` that is raised inside."""
    try:
        yield
    except Invalid as error:
        raise FlowFailure(str(error), error_code) from None


def error_code_of(error: BaseException) -> ErrorCode:
    return error.error_code if isinstance(error, FlowFailure) else "other"


class RunEntry(NamedTuple):
    """One change in the state of a step, or of the run."""

    time: float
    step: str
    state: str
    data: dict[str, Any]


@dataclass
class StepHistory:
    """The entries of one path."""

    entries: list[RunEntry] = field(default_factory=list)

    @property
    def state(self) -> str:
        return self.entries[-1].state if self.entries else "pending"

    @property
    def is_finished(self) -> bool:
        return STEP_STATES.is_final(self.state)

    def last(self, key: str) -> Any:
        """Return a field of its latest entry."""
        return self.entries[-1].data.get(key) if self.entries else None

    def at_start(self, key: str) -> Any:
        """Return a field of the entry that started its latest attempt."""
        return next((each.data.get(key) for each in reversed(self.entries) if each.state == "running"), None)

    @property
    def error_code(self) -> str | None:
        """The code for why it failed, if its latest entry is a failure."""
        if (error := self.last("error")) is None:
            return None
        released = (code for code, start in _RELEASED_ERRORS.items() if re.match(start, error))
        return self.last("error_code") or next(released, "other")

    @property
    def is_verifiable(self) -> bool:
        return not (self.last(UNVERIFIABLE) or self.at_start(UNVERIFIABLE))

    def count(self, state: str) -> int:
        return sum(each.state == state for each in self.entries)

    def attempts(self) -> Iterator[tuple[RunEntry, RunEntry]]:
        """Yield the first and the last entry of each attempt. One under way ends where it starts."""
        bounds = [each for each in self.entries if each.state not in ACTIVE_STATES[1:]]
        ends = [*bounds[1:], *bounds[-1:]]
        return (pair for pair in zip(bounds, ends, strict=True) if pair[0].state == "running")


def masking_warning(path: str, secrets: list[str]) -> str:
    what = f"what step {path} sent" if path else "the output of the run"
    return f"Masking changed {what}: it has a mask in place of the value of {', '.join(secrets)}."


def parent_of(path: str) -> str:
    return re.sub(r"(?:\[\d+\]|/?[^/\[\]]+)$", "", path)


def is_within(path: str, outer: str) -> bool:
    return path == outer or path.startswith((f"{outer}/", f"{outer}["))


def flow_from(kept: dict[str, Any]) -> "Flow":
    """Build a flow from the definitions in a record."""
    # The daemon and pruning use records without their flows, and need not load Jinja and the YAML parser.
    from tenfour.flows.definition import flow_graph
    from tenfour.flows.definition.documents import Document

    def find(uses: str) -> Document:
        return Document(kept[uses]["file"], kept[uses]["flow"])

    return flow_graph.build(find(RUN), find)


class RunRecord:
    """All the entries of one run, in order and by path."""

    def __init__(self, id: str, entries: Iterable[RunEntry] = (), *, is_imported: bool = False) -> None:
        self.id, self.is_imported = id, is_imported
        self.entries: list[RunEntry] = []
        self.paths: dict[str, StepHistory] = {}
        self.children: dict[str, list[str]] = defaultdict(list)
        self.plans: list[dict[str, Any]] = []
        """The data of each entry that holds definitions and an input: the first, and retries with edits."""
        self._plans_by_path: dict[str, dict[str, Any]] = {}
        for entry in entries:
            self.add(entry)

    def __getitem__(self, path: str) -> StepHistory:
        return self.paths.get(path) or StepHistory()

    def add(self, entry: RunEntry) -> None:
        table, subject = (STEP_STATES, f"Step {entry.step}") if entry.step else (RUN_STATES, f"Run {self.id}")
        table.check(subject, self[entry.step].state, entry.state)
        if entry.step and entry.step not in self.paths:
            self.children[parent_of(entry.step)].append(entry.step)
        self.paths.setdefault(entry.step, StepHistory()).entries.append(entry)
        self.entries.append(entry)
        if not self.plans or (entry.state == "pending" and "definitions" in entry.data):
            self.plans.append(entry.data)
            vars(self).pop("flow", None)
        if entry.state == "pending":
            self._plans_by_path.pop(entry.step, None)
        elif entry.state == "running" or entry.step not in self._plans_by_path:
            self._plans_by_path[entry.step] = self.plan

    def interruptions(self) -> list[RunEntry]:
        """Return the entries that the run's process would have written, had it not died."""
        running = [path for path, history in reversed(self.paths.items()) if history.state in ACTIVE_STATES]
        return [RunEntry(self.entries[-1].time, path, "interrupted", {}) for path in running]

    @property
    def head(self) -> dict[str, Any]:
        """The data of the first entry: the definitions, the input, the folder and the origin."""
        return self.entries[0].data

    @property
    def plan(self) -> dict[str, Any]:
        """The data of the entry that holds the current definitions and input."""
        return self.plans[-1]

    def plan_of(self, path: str) -> dict[str, Any]:
        """Return the one of `plans` under which a step last started. It is the current one for any other."""
        return self.plan if path == RUN else self._plans_by_path.get(path, self.plan)

    @property
    def has_masks(self) -> bool:
        """Whether its input or an output was masked, as far as its entries say."""
        return any(entry.data.get("masks", {}).get("secrets") for entry in self.entries)

    def warnings(self) -> list[str]:
        masked = {
            entry.step: entry.data[MASKED_SECRETS] for entry in self.entries if entry.data.get(MASKED_SECRETS)
        }
        return [*self.head.get("warnings", []), *map(masking_warning, masked, masked.values())]

    @cached_property
    def flow(self) -> "Flow":
        """The flow as it was when the run began, or when the user last retried with an edited one."""
        return flow_from(self.plan["definitions"])

    def listing(self) -> dict[str, str]:
        """Return each path and what it uses, in the file's order, with a step's parts after it."""
        found: dict[str, str] = {}

        def visit(uses: str, prefix: str) -> None:
            if self.is_imported and len(found) > len(self.entries) + MAX_UNSTARTED:
                raise Invalid(f"it is over the limit of {MAX_UNSTARTED:,} steps that have not started")
            for step in self.plan["definitions"][uses]["flow"]["steps"]:
                path, kind = prefix + step["id"], step.get("uses", "goal")
                items = [each for each in self.children.get(path, ()) if each.endswith("]")]
                # A fork keeps the items of its parent, and its own list may be shorter.
                count = len(self[path].at_start("arguments") or ()) if self[path].count("running") else None
                for each in [path, *sorted(items, key=lambda item: (len(item), item))[:count]]:
                    found[each] = kind
                    is_unit = each != path or "for_each" not in step
                    is_here = self[each].count("running") and not self[each].at_start("remote")
                    if is_unit and kind in self.plan["definitions"] and is_here:
                        visit(kind, f"{each}/")

        visit(RUN, "")
        return found

    def path_of(self, wanted: str) -> str:
        """Return the path of a step, given that or its number in the listing."""
        paths = list(self.listing())
        numbered = {str(number): path for number, path in enumerate(paths, 1)}
        if (path := numbered.get(wanted, wanted)) not in paths:
            hint = names.suggestion(wanted, paths) or " `tenfour replay inspect` lists its steps."
            raise NotFound(f"Run {self.id} has no step {wanted!r:.80}.{hint}")
        return path

    def view(self, only: str | None = None, *, verbose: bool = False) -> Run:
        run, root = self[RUN], self.plan["definitions"][RUN]["flow"]
        steps = [
            self._step(number, path, uses, verbose=verbose)
            for number, (path, uses) in enumerate(self.listing().items(), 1)
            if only is None or is_within(path, only)
        ]
        return Run(
            id=self.id,
            flow=f"{root['name']}@{root.get('version', names.DEFAULT_VERSION)}",
            state=run.state,
            time=to_datetime(self.entries[0].time),
            parent=self.head.get("parent"),
            input=self.plan["input"],
            output=run.last("output"),
            reason=run.last("error") or run.last("reason"),
            warnings=self.warnings(),
            steps=steps,
        )

    def _step(self, number: int, path: str, uses: str, *, verbose: bool) -> StepRun:
        history = self[path]
        attempts = [
            Attempt(
                state=end.state,
                time=to_datetime(start.time),
                seconds=round(end.time - start.time, 6),
                arguments=start.data.get("arguments"),
                error=end.data.get("error"),
                details=end.data.get("details", {}),
            )
            for start, end in history.attempts()
        ]
        return StepRun(
            number=number,
            id=path,
            uses=uses,
            state=history.state,
            reused=history.is_finished and bool(history.last("reused")),
            seconds=round(sum(each.seconds for each in attempts), 6),
            tokens=sum(sum(each.details.get("tokens", {}).values()) for each in attempts),
            cost=sum(each.details.get("cost", 0) for each in attempts),
            output=history.last("output"),
            reason=history.last("error") or history.last("reason"),
            attempts=attempts if verbose else None,
        )
