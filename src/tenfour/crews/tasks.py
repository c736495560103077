"""Takes one task from its first request to its merge.

Each attempt goes through the same stages: the assignee answers (`claimed`), the check passes (`checked`), the
reviewer agrees (`approved`), and the commit is merged. A stage that fails rejects the attempt (`reworking`),
and the reason goes back to the assignee. Each stage is recorded, so an interrupted task resumes where it was.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from tenfour.core.files import paths, patterns
from tenfour.core.mail import notices
from tenfour.crews import assignees, plans, preparation, prompts, remote_assignees
from tenfour.crews.assignees import Assignee, LaunchedAssignee, TaskAnswer
from tenfour.crews.branches import commit_messages, merging, worktrees
from tenfour.crews.branches.worktrees import Worktree
from tenfour.crews.check_runner import CheckRunner, Rejected
from tenfour.crews.packages.environments import EnvironmentFailed
from tenfour.errors import Invalid, StoreError, TenfourError
from tenfour.flows.definition import documents
from tenfour.flows.runs.run_record import FlowFailure
from tenfour.flows.steps.send import USER
from tenfour.flows.steps.step_context import StepContext
from tenfour.flows.values import JsonSchema

RECORDED_DIFF = 200_000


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
    must_change: bool = True
    """Whether a task with `files` is sent back if it changes nothing."""


class TaskRunner:
    """Runs one task."""

    def __init__(self, context: StepContext, spec: TaskSpec) -> None:
        self._context, self._spec = context, spec
        self._name = worktrees.name_for(context.run_id, context.path)
        self._branch = worktrees.branch_of(context.hub, context.record, stopped=context.stopped)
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
            remote_assignees.require_able(context, spec.agent)
        self._checks = CheckRunner(context, self._branch, name=self._name, command=spec.check)

    def run(self) -> Any:
        """Do the task, and return the step's output."""
        context, spec = self._context, self._spec
        claims = [each.data for each in context.history if each.state == "claimed"]
        # A crash may have come between the merge and its record.
        if self._branch and claims and (commit := self._branch.merged(context.path)):
            context.details["commit"] = commit
            with context.cleaning_up:
                self._note_unverified(self._checks.why_unverified(commit, claims[-1]["answer"]))
            return self._output(claims[-1]["answer"])
        try:
            with context.cleaning_up, ExitStack() as stack:
                if self._is_launched or spec.check:
                    self._checks.before_work()
                self._enter_worktree(stack)
                if self._worktree and not self._is_launched:
                    return self._run_attempts(
                        remote_assignees.RemoteAssignee(context, spec.agent, self._worktree)
                    )
                assignee = stack.enter_context(
                    assignees.assign(
                        context, spec.agent, name=self._name, folder=self._folder, schema=context.schema
                    )
                )
                if isinstance(assignee, LaunchedAssignee):
                    assignee.permit(edits=bool(spec.files), check=spec.check)
                    if spec.files:
                        assignee.reserve(spec.files)
                return self._run_attempts(assignee)
        except StoreError:
            raise
        except EnvironmentFailed as error:
            self._report_blocked(error)
            raise FlowFailure(str(error), "environment_failed") from None
        except TenfourError as error:
            self._report_blocked(error)
            raise

    def _enter_worktree(self, stack: ExitStack) -> None:
        """Give the task its folder. If the run has a branch, even a task that only reads works on that."""
        if self._branch and self._spec.files:
            start = self._context.record.head.get("starts", {}).get(self._context.path)
            self._worktree = stack.enter_context(
                self._branch.worktree(self._name, start, files=self._spec.files)
            )
            self._folder, self._context.details["start"] = self._worktree.folder, self._worktree.base()
            preparation.prepare(self._context, self._folder)
        elif self._branch:
            tip = self._context.details["start"] = self._branch.tip()
            if self._is_launched or self._spec.check:
                self._folder = stack.enter_context(self._branch.scratch(self._name, tip))
                preparation.prepare(self._context, self._folder)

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
            except Rejected as reason:
                used, feedback, answer = used + 1, str(reason), None
                context.mark("reworking", feedback=feedback, memory=assignee.memory())
        noun = "attempts" if used > 1 else "attempt"
        raise assignees.blocked_error(assignee, f"After {used} {noun}: {feedback}")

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
        """Check, review and merge an answer, and return the step's output. Raise `Rejected` otherwise."""
        context, spec = self._context, self._spec
        context.details.pop("unverified", None)
        if answer.problem:
            raise Rejected(answer.problem)
        commit = self._worktree.save() if self._worktree else None
        if self._worktree and commit and not spec.must_change:
            has_changes = self._worktree.branch.changed(commit) or self._worktree.unsaved()
            commit = commit if has_changes else None  # With none, the answer is the whole result.
        if self._is_launched or self._worktree or spec.check or spec.review:
            context.mark("claimed", agent=answer.agent, answer=answer.text, memory=assignee.memory())
        try:
            output = self._output(answer.text)
        except Invalid as error:
            raise Rejected(f"{error}\nAnswer with nothing but the JSON.") from None
        outside = self._check_changes(self._worktree, commit, answer) if self._worktree and commit else []
        if spec.check:
            if commit:
                self._checks.check_commit(commit, answer.text)
            else:
                self._checks.check_answer(answer.text, self._folder)
            # With this in the record, the check does not run again after a crash.
            context.mark("checked", checks=context.details["checks"][-1:])
        if commit:
            self._note_unverified(self._checks.why_unverified(commit, answer.text))
        if reviewer := spec.review or (USER if outside else None):
            self._review(reviewer, answer, commit, outside)
            context.mark("approved")
        if self._worktree and commit:
            self._merge(self._worktree, commit, answer)
        return output

    def _note_unverified(self, reason: str | None) -> None:
        if reason:
            self._context.details["unverified"] = reason

    def _check_changes(self, worktree: Worktree, commit: str, answer: TaskAnswer) -> list[str]:
        """Reject a commit that is not fit to review. Return the changed files that the task does not own."""
        changed = worktree.branch.changed(commit)
        if marked := worktree.unresolved(commit):
            raise Rejected(prompts.conflicts(marked))
        if left_out := worktree.unsaved():
            raise Rejected(prompts.unsaved(left_out))
        if not changed:
            raise Rejected(prompts.unchanged(answer.text))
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
        """Ask the reviewer, and raise `Rejected` unless the verdict is to ship."""
        context, name = self._context, worktrees.name_for(self._context.run_id, self._context.path, "review")
        worker, mask = assignees.worker_named(context, reviewer), context.secrets.mask
        question = prompts.review(
            mask(self._spec.goal),
            mask(answer.text),
            diff=mask(self._branch.diff(commit)) if self._branch and commit else "",
            outside=mask(outside),
            commit=commit,
            has_tools=not worker or bool(worker.host) or worker.speaks_acp,
            unverified=context.details.get("unverified"),
        )
        author = dict(context.details)
        with (
            self._reviewer_folder(name, commit, is_launched=bool(worker)) as folder,
            assignees.assign(context, reviewer, name=name, folder=folder, schema=None) as assignee,
        ):
            assignee.recall(self._reviewer_memory)
            for turn in range(2):
                again = f"Your verdict could not be read. {prompts.VERDICTS}"
                if not assignee.remembers:
                    again = f"{question}\n\n{again}"
                reply = assignee.ask(again if turn else question, ("review", turn))
                verdict = None if reply.problem else prompts.verdict(reply.text)
                context.add(
                    "reviews",
                    {
                        "agent": reply.agent,
                        "verdict": verdict and verdict.word,
                        "text": reply.problem or (verdict and verdict.reasons) or reply.text,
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
            raise Rejected(f"The reviewer says: {verdict.word}.{undone}\n{prompts.quoted(verdict.reasons)}")

    @contextmanager
    def _reviewer_folder(self, name: str, commit: str | None, *, is_launched: bool) -> Iterator[str]:
        if not (self._branch and is_launched):
            yield self._folder
            return
        with self._branch.scratch(name, commit or self._branch.tip()) as folder:
            try:
                preparation.prepare(self._context, folder)
            except EnvironmentFailed as error:
                if commit:
                    self._checks.blame_setup(commit, error)
                raise
            yield folder

    def _merge(self, worktree: Worktree, commit: str, answer: TaskAnswer) -> None:
        """Merge the commit into the run's branch, if every check passes on the merged result."""
        context, spec, branch = self._context, self._spec, worktree.branch

        def commit_and_check(result: merging.MergedTree) -> str:
            tip, tree, _ = result
            mask = context.secrets.mask
            merged = branch.commit(
                tree,
                parent=tip,
                path=context.path,
                message=commit_messages.for_task(
                    mask(spec.goal), check=mask(spec.check), reviewer=spec.review
                ),
                worker=f"{answer.agent} ({spec.agent})",
            )
            try:
                if self._checks.check_merge(merged, answer.text):
                    self._note_unverified("checks_still_fail")
            except Rejected:
                worktree.restore(tree, base=tip)
                raise
            context.raise_if_stopped()
            return merged

        with self._checks.merging():
            try:
                merged = merging.merge(branch, commit, commit_and_check)
            except merging.MergeConflicted as error:
                worktree.restore(error.merged.tree, base=error.merged.tip)
                raise Rejected(prompts.conflicts(error.merged.conflicts)) from None
            self._checks.note_merge(answer.text)
        context.details["commit"] = merged
        worktree.restore(merged, base=merged)  # Nothing is left to keep.
