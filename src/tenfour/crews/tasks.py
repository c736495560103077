"""Takes one task from its first request to its merge.

Each attempt goes through the same stages: the assignee answers (`claimed`), the check passes (`checked`), the
reviewer agrees (`approved`), and the commit is merged. A stage that fails rejects the attempt (`reworking`),
and the reason goes back to the assignee. Each stage is recorded, so an interrupted task resumes where it was.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from tenfour.core.files import paths, patterns
from tenfour.core.mail import notices
from tenfour.crews import assignees, checks, plans, prompts, worktrees
from tenfour.crews.assignees import Assignee, LaunchedAssignee, TaskAnswer
from tenfour.crews.worktrees import Worktree
from tenfour.errors import Invalid, StoreError, TenfourError
from tenfour.flows.definition import documents
from tenfour.flows.steps.send import USER
from tenfour.flows.steps.step_context import StepContext
from tenfour.flows.values import JsonSchema
from tenfour.git import git_cli

RECORDED_DIFF = 200_000

# A run's tasks merge one at a time. Its lock is kept for as long as one of them holds it or waits for it.
_merge_locks: "WeakValueDictionary[str, threading.Lock]" = WeakValueDictionary()
_merge_locks_guard = threading.Lock()


@dataclass(frozen=True)
class TaskSpec:
    """The arguments of a `goal` step."""

    agent: str
    goal: str
    results: dict[str, Any]
    files: list[str] | None
    check: list[Any] | str | None
    review: str | None
    attempts: int


class _Rejected(Exception):
    """An attempt was not accepted. The message is the feedback for its author."""


class TaskRunner:
    """Runs one task."""

    def __init__(self, context: StepContext, spec: TaskSpec) -> None:
        self._context, self._spec = context, spec
        self._name = worktrees.name_for(context.run_id, context.path)
        self._branch = worktrees.branch_of(context.hub, context.record)
        self._worktree: Worktree | None = None
        self._folder = str(context.folder)
        self._reviewer_memory: dict[str, Any] = {}
        self._is_launched = bool(assignees.worker_named(context, spec.agent))
        if spec.review:  # A reviewer that is not installed is refused before the work is done.
            assignees.worker_named(context, spec.review)
        if spec.files is not None and not self._branch:
            raise Invalid(
                "A run whose tasks have `files` cannot go on away from its repository. Start a new one."
            )
        if spec.files and not self._is_launched:
            raise Invalid(
                f"A task with `files` needs a worker to launch, and {spec.agent!r:.40} is not one. "
                "Name a host, or a worker from the settings."
            )

    def run(self) -> Any:
        """Do the task, and return the step's output."""
        context, spec = self._context, self._spec
        claims = [each.data for each in context.history if each.state == "claimed"]
        # A crash may have come between the merge and its record.
        if self._branch and claims and (commit := self._branch.merged(context.path)):
            context.details["commit"] = commit
            return self._output(claims[-1]["answer"])
        try:
            with context.cleaning_up, ExitStack() as stack:
                self._enter_worktree(stack)
                assignee = stack.enter_context(
                    assignees.assign(
                        context, spec.agent, name=self._name, folder=self._folder, schema=context.schema
                    )
                )
                if spec.files and isinstance(assignee, LaunchedAssignee):
                    assignee.reserve(spec.files)
                return self._run_attempts(assignee)
        except StoreError:
            raise
        except TenfourError as error:
            self._report_blocked(error)
            raise

    def _enter_worktree(self, stack: ExitStack) -> None:
        """Give the task its folder. If the run has a branch, even a task that only reads works on that."""
        if self._branch and self._spec.files:
            start = self._context.record.head.get("starts", {}).get(self._context.path)
            self._worktree = stack.enter_context(self._branch.worktree(self._name, start))
            self._folder, self._context.details["start"] = self._worktree.folder, self._worktree.base()
        elif self._branch:
            tip = self._context.details["start"] = self._branch.tip()
            if self._is_launched or self._spec.check:
                self._folder = stack.enter_context(self._branch.scratch(self._name, tip))

    def _report_blocked(self, error: TenfourError) -> None:
        """Tell the user of a crew's blocked task. A plain goal fails like any other step."""
        context, spec = self._context, self._spec
        is_crew_task = (spec.files or spec.check or spec.review) and context.flow != plans.PLANNING
        if is_crew_task and not context.stopped.is_set():
            with context.hub.write() as tx:
                reason = context.secrets.mask_error(str(error)).partition("\n")[0][:300]
                notice = (
                    f"Task {context.path} is blocked. {reason}\nSee `tenfour crew status {context.run_id}`."
                )
                notices.send_to_user(tx, context.hub.settings, notice)

    def _run_attempts(self, assignee: Assignee) -> Any:
        """Make attempts until one is accepted. An interrupted one goes on from its last recorded stage."""
        context, spec = self._context, self._spec
        used, feedback, answer = 0, None, None
        for entry in context.history:
            if "memory" in entry.data:
                assignee.recall(entry.data["memory"])
            if entry.state == "claimed":
                answer = TaskAnswer(entry.data["agent"], entry.data["answer"])
            elif entry.state == "reworking":
                used, feedback, answer = used + 1, entry.data["feedback"], None
            elif entry.state == "failed":  # An answer that was not evaluated, as for lack of budget, is kept.
                used = 0
                if not self._is_launched:  # A channel may have been asked, and its owner may be gone.
                    assignee.recall({})
        while used < spec.attempts:
            try:
                return self._evaluate(assignee, answer or self._ask(assignee, feedback, used))
            except _Rejected as reason:
                used, feedback, answer = used + 1, str(reason), None
                context.mark("reworking", feedback=feedback, memory=assignee.memory())
        refused = ", ".join(dict.fromkeys(assignee.refused_tools))
        hint = f"\nIts host refused it {refused}. Allow that in the host's settings." if refused else ""
        noun = "attempts" if used > 1 else "attempt"
        raise TenfourError(f"After {used} {noun}: {feedback}{hint}")

    def _ask(self, assignee: Assignee, feedback: str | None, turn: int) -> TaskAnswer:
        spec = self._spec
        parts = []
        if not (feedback and assignee.remembers):
            parts.append(prompts.task(spec.goal, files=spec.files, check=spec.check, results=spec.results))
        if feedback:
            parts.append(f"An attempt at this task was not accepted. Fix it, and answer again.\n{feedback}")
        return assignee.ask(self._context.secrets.mask("\n\n".join(parts)), turn)

    def _output(self, text: str) -> Any:
        schema = self._context.schema
        return text if schema is None else JsonSchema(schema).check(documents.from_reply(text), "The answer")

    def _evaluate(self, assignee: Assignee, answer: TaskAnswer) -> Any:
        """Check, review and merge an answer, and return the step's output. Raise `_Rejected` otherwise."""
        context, spec = self._context, self._spec
        if answer.problem:
            raise _Rejected(answer.problem)
        commit = self._worktree.save() if self._worktree else None
        if self._is_launched or spec.check or spec.review:
            context.mark("claimed", agent=answer.agent, answer=answer.text, memory=assignee.memory())
        try:
            output = self._output(answer.text)
        except Invalid as error:
            raise _Rejected(f"{error}\nAnswer with nothing but the JSON.") from None
        outside = self._check_changes(self._worktree, commit) if self._worktree and commit else []
        if spec.check:
            try:
                outcome = checks.run(context, spec.check, folder=self._folder, answer=answer.text)
            finally:
                if self._worktree and commit:
                    self._worktree.restore(commit)  # What the check left behind is no part of the work.
            if not outcome.has_passed:
                raise _Rejected(prompts.failed_check(outcome))
            context.mark("checked")
        if reviewer := spec.review or (USER if outside else None):
            self._review(reviewer, answer, commit, outside)
            context.mark("approved")
        if self._worktree and commit:
            self._merge(self._worktree, commit, answer)
        return output

    def _check_changes(self, worktree: Worktree, commit: str) -> list[str]:
        """Reject a commit that is not fit to review. Return the changed files that the task does not own."""
        changed = worktree.branch.changed(commit)
        if marked := worktree.unresolved(commit):
            raise _Rejected(prompts.conflicts(marked))
        if left_out := worktree.unsaved(changed):
            raise _Rejected(prompts.unsaved(left_out))
        if not changed and not self._spec.check:
            raise _Rejected("No file has changed.")
        # A symlink in the place of one of its paths would make it the owner of wherever the link leads.
        links = tuple(f"{name}/" for name in changed if os.path.islink(f"{worktree.folder}/{name}"))
        owned = [
            paths.parse(worktree.folder, each).pattern
            for each in self._spec.files or ()
            if not f"{os.path.normpath(each)}/".startswith(links)
        ]
        outside = [
            name
            for name in changed
            if not any(
                patterns.overlap(each, paths.entry_pattern(f"{worktree.folder}/{name}")) for each in owned
            )
        ]
        diff = self._context.secrets.mask(worktree.branch.diff(commit))
        self._context.details.update(diff=diff[:RECORDED_DIFF], outside=outside)
        return outside

    def _review(self, reviewer: str, answer: TaskAnswer, commit: str | None, outside: list[str]) -> None:
        """Ask the reviewer, and raise `_Rejected` unless the verdict is to ship."""
        context, name = self._context, worktrees.name_for(self._context.run_id, self._context.path, "review")
        worker, mask = assignees.worker_named(context, reviewer), context.secrets.mask
        question = prompts.review(
            mask(self._spec.goal),
            mask(answer.text),
            diff=mask(self._branch.diff(commit)) if self._branch and commit else "",
            outside=mask(outside),
            commit=commit,
            has_tools=not worker or bool(worker.host),
        )
        place = (
            self._branch.scratch(name, commit or self._branch.tip())
            if self._branch and worker
            else nullcontext(self._folder)
        )
        author = dict(context.details)
        with (
            place as folder,
            assignees.assign(context, reviewer, name=name, folder=folder, schema=None) as assignee,
        ):
            assignee.recall(self._reviewer_memory)
            for turn in range(2):
                again = f"Your verdict could not be read. {prompts.VERDICTS}"
                reply = assignee.ask(again if turn and assignee.remembers else question, ("review", turn))
                verdict = None if reply.problem else prompts.verdict(reply.text)
                context.add(
                    "reviews",
                    {
                        "agent": reply.agent,
                        "verdict": verdict and verdict.word,
                        "text": reply.problem or reply.text,
                    },
                )
                if verdict:
                    break
            self._reviewer_memory = assignee.memory()
        context.details.update({key: author[key] for key in ("agent", "request") if key in author})
        if reply.agent == answer.agent:
            raise TenfourError(
                f"{reply.agent} reviewed its own work, which is no approval. Name another reviewer."
            )
        if not verdict:
            raise TenfourError(
                f"{reply.agent} gave no readable verdict, twice. {reply.problem or ''}".strip()
            )
        if verdict.word == "rethink" and self._worktree:
            self._worktree.restore(tip := self._worktree.branch.tip(), base=tip)
        if verdict.word != "ship":
            undone = " Your changes have been undone." if verdict.word == "rethink" and self._worktree else ""
            raise _Rejected(f"The reviewer says: {verdict.word}.{undone}\n{prompts.quoted(verdict.reasons)}")

    @contextmanager
    def _merge_lock(self) -> Iterator[None]:
        with _merge_locks_guard:
            lock = _merge_locks.setdefault(self._context.run_id, threading.Lock())
        while not lock.acquire(timeout=0.1):
            self._context.raise_if_stopped()
        try:
            yield
        finally:
            lock.release()

    def _merge(self, worktree: Worktree, commit: str, answer: TaskAnswer) -> None:
        """Merge the commit into the run's branch, if the check also passes on the merged result."""
        context, spec, branch = self._context, self._spec, worktree.branch
        with self._merge_lock():
            tip = branch.tip()
            tree, conflicts = git_cli.merge_tree(branch.root, tip, commit)
            if conflicts:
                worktree.restore(tree, base=tip)
                raise _Rejected(prompts.conflicts(conflicts))
            merged = branch.commit(tree, parent=tip, author=answer.agent, path=context.path, goal=spec.goal)
            if spec.check:
                with branch.scratch(self._name, merged) as folder:
                    outcome = checks.run(context, spec.check, folder=folder, answer=answer.text)
                if not outcome.has_passed:
                    worktree.restore(tree, base=tip)
                    when = " in a fresh checkout, merged with the other tasks' work as your worktree now is"
                    raise _Rejected(prompts.failed_check(outcome, when))
            context.raise_if_stopped()
            if branch.tip() != tip:
                raise TenfourError(f"The branch {branch.name} was moved during the merge. Retry the task.")
            branch.advance(merged)
        context.details["commit"] = merged
        worktree.restore(merged, base=merged)  # Nothing is left to keep.
