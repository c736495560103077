"""One goal, from its first request to its merge: claimed, checked, approved, and sent back when need be."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from tenfour.core.files import paths, patterns
from tenfour.core.mail import notices
from tenfour.crews import assignees, base_commit, checks, plans, prompts, worktrees
from tenfour.crews.assignees import Assignee, LaunchedAssignee, TaskAnswer
from tenfour.crews.worktrees import Worktree
from tenfour.errors import Invalid, StoreError, TenfourError
from tenfour.flows.definition import documents
from tenfour.flows.steps.step_context import StepContext
from tenfour.flows.values import JsonSchema
from tenfour.git import git_cli

RECORDED_DIFF = 200_000


@dataclass(frozen=True)
class TaskSpec:
    agent: str
    goal: str
    results: dict[str, Any]
    files: list[str] | None
    check: list[Any] | str | None
    review: str | None
    attempts: int


class _Rejected(Exception):
    """With what the author is told."""


class TaskRunner:
    def __init__(self, context: StepContext, spec: TaskSpec) -> None:
        self._context, self._spec = context, spec
        self._name = worktrees.name_for(context.run_id, context.path)
        self._run_branch = base_commit.branch_of(context.environment.hub, context.record)
        self._worktree: Worktree | None = None
        self._folder = str(context.folder)
        self._reviewer_memory: dict[str, Any] = {}
        self._is_launched = bool(assignees.worker_named(context, spec.agent))
        if spec.review:
            assignees.worker_named(
                context, spec.review
            )  # One that is not installed is refused before the work.
        if spec.files is not None and not self._run_branch:
            raise Invalid(
                "A run whose tasks have `files` cannot go on away from its repository. Start a new one."
            )
        if spec.files and not self._is_launched:
            raise Invalid(
                f"A task with `files` needs a worker to launch, and {spec.agent!r:.40} is not one. "
                "Name a host, or a worker from the settings."
            )

    def perform(self) -> Any:
        context = self._context
        claims = [each.data for each in context.history if each.state == "claimed"]
        if (
            self._run_branch and claims and (commit := self._run_branch.merged(context.path))
        ):  # A crash came just after.
            context.details["commit"] = commit
            return self._output(claims[-1]["answer"])
        try:
            with context.cleaning_up, ExitStack() as stack:
                self._move_in(stack)
                spec = self._spec
                assignee = stack.enter_context(
                    assignees.assign(context, spec.agent, self._name, self._folder, context.schema)
                )
                if spec.files and isinstance(assignee, LaunchedAssignee):
                    assignee.own(spec.files)
                return self._rounds(assignee)
        except StoreError:
            raise
        except TenfourError as error:
            self._report_blocked(error)
            raise

    def _move_in(self, stack: ExitStack) -> None:
        """Where a run has commits, even a task that only reads sees them, and not the person's checkout."""
        if self._run_branch and self._spec.files:
            start = self._context.record.head.get("starts", {}).get(self._context.path)
            self._worktree = stack.enter_context(self._run_branch.worktree(self._name, start))
            self._folder, self._context.details["start"] = self._worktree.folder, self._worktree.base()
        elif self._run_branch:
            tip = self._context.details["start"] = self._run_branch.tip()
            if self._is_launched or self._spec.check:
                self._folder = stack.enter_context(self._run_branch.scratch(self._name, tip))

    def _report_blocked(self, error: TenfourError) -> None:
        context, spec = self._context, self._spec
        is_crews = (spec.files or spec.check or spec.review) and context.flow != plans.PLANNING
        if is_crews and not context.stopped.is_set():
            with context.environment.hub.write() as tx:
                reason = context.secrets.mask_error(str(error)).partition("\n")[0][:300]
                news = (
                    f"Task {context.path} is blocked. {reason}\nSee `tenfour crew status {context.run_id}`."
                )
                notices.send_to_user(tx, context.environment.hub.settings, news)

    def _rounds(self, assignee: Assignee) -> Any:
        """The record says how far an interrupted attempt had come, and it goes on from there."""
        context, spec = self._context, self._spec
        used, feedback, answer = 0, None, None
        for entry in context.history:
            if "memory" in entry.data:
                assignee.recall(entry.data["memory"])
            if entry.state == "claimed":
                answer = TaskAnswer(entry.data["agent"], entry.data["answer"])
            elif entry.state == "reworking":
                used, feedback, answer = used + 1, entry.data["feedback"], None
            elif entry.state == "failed":  # A claim that was not judged stands, as for want of budget.
                used = 0
                if not self._is_launched:  # It may have been a channel's, and its owner be gone.
                    assignee.recall({})
        while used < spec.attempts:
            try:
                return self._judge(assignee, answer or self._ask(assignee, feedback, used))
            except _Rejected as reason:
                used, feedback, answer = used + 1, str(reason), None
                context.mark("reworking", feedback=feedback, memory=assignee.memory())
        refused = ", ".join(dict.fromkeys(assignee.refused_tools))
        hint = f"\nIts host refused it {refused}. Allow that in the host's settings." if refused else ""
        raise TenfourError(f"After {used} attempt{'s' * (used > 1)}: {feedback}{hint}")

    def _ask(self, assignee: Assignee, feedback: str | None, turn: int) -> TaskAnswer:
        spec = self._spec
        parts = (
            []
            if feedback and assignee.remembers
            else [prompts.task(spec.goal, spec.files, spec.check, spec.results)]
        )
        if feedback:
            parts.append(f"An attempt at this task was not accepted. Mend it, and answer again.\n{feedback}")
        return assignee.ask(self._context.secrets.mask("\n\n".join(parts)), turn)

    def _output(self, text: str) -> Any:
        schema = self._context.schema
        return text if schema is None else JsonSchema(schema).check(documents.from_reply(text), "The answer")

    def _judge(self, assignee: Assignee, answer: TaskAnswer) -> Any:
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
        outside = self._inspect(self._worktree, commit) if self._worktree and commit else []
        if spec.check:
            try:
                outcome = checks.run(context, spec.check, self._folder, answer.text)
            finally:
                if self._worktree and commit:
                    self._worktree.restore(commit)  # What the check left behind is no part of the work.
            if not outcome.has_passed:
                raise _Rejected(prompts.failed_check(outcome))
            context.mark("checked")
        if reviewer := spec.review or (assignees.USER if outside else None):
            self._review(reviewer, answer, commit, outside)
            context.mark("approved")
        if self._worktree and commit:
            self._merge(self._worktree, commit, answer)
        return output

    def _inspect(self, worktree: Worktree, commit: str) -> list[str]:
        """Gives the changed files that are not its own."""
        changed = worktree.workshop.changed(commit)
        if marked := worktree.unresolved(commit):
            raise _Rejected(prompts.conflicts(marked))
        if left_out := worktree.unsaved(changed):
            raise _Rejected(prompts.unsaved(left_out))
        if not changed and not self._spec.check:
            raise _Rejected("No file has changed.")
        # A link that it made in the place of its own path would make it the owner of wherever that leads.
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
        diff = self._context.secrets.mask(worktree.workshop.diff(commit))
        self._context.details.update(diff=diff[:RECORDED_DIFF], outside=outside)
        return outside

    def _review(self, reviewer: str, answer: TaskAnswer, commit: str | None, outside: list[str]) -> None:
        context, name = self._context, worktrees.name_for(self._context.run_id, self._context.path, "review")
        worker, hide = assignees.worker_named(context, reviewer), context.secrets.mask
        question = prompts.review(
            hide(self._spec.goal),
            hide(answer.text),
            diff=hide(self._run_branch.diff(commit)) if self._run_branch and commit else "",
            outside=hide(outside),
            commit=commit,
            has_tools=not worker or bool(worker.host),
        )
        place = (
            self._run_branch.scratch(name, commit or self._run_branch.tip())
            if self._run_branch and worker
            else nullcontext(self._folder)
        )
        author = dict(context.details)
        with place as folder, assignees.assign(context, reviewer, name, folder, None) as assignee:
            assignee.recall(self._reviewer_memory)
            for turn in range(2):
                again = f"Your verdict could not be read. {prompts.VERDICTS}"
                said = assignee.ask(again if turn and assignee.remembers else question, ("review", turn))
                found = None if said.problem else prompts.verdict(said.text)
                context.add(
                    "reviews",
                    {"agent": said.agent, "verdict": found and found.word, "text": said.problem or said.text},
                )
                if found:
                    break
            self._reviewer_memory = assignee.memory()
        context.details.update({key: author[key] for key in ("agent", "request") if key in author})
        if said.agent == answer.agent:
            raise TenfourError(
                f"{said.agent} reviewed its own work, which is no approval. Name another reviewer."
            )
        if not found:
            raise TenfourError(f"{said.agent} gave no readable verdict, twice. {said.problem or ''}".strip())
        if found.word == "rethink" and self._worktree:
            self._worktree.restore(tip := self._worktree.workshop.tip(), base=tip)
        if found.word != "ship":
            undone = " Your changes have been undone." * (found.word == "rethink" and bool(self._worktree))
            raise _Rejected(f"The reviewer says: {found.word}.{undone}\n{prompts.quoted(found.reasons)}")

    @contextmanager
    def _turn_to_merge(self) -> Iterator[None]:
        while not self._context.merging.acquire(timeout=0.1):
            self._context.raise_if_stopped()
        try:
            yield
        finally:
            self._context.merging.release()

    def _merge(self, worktree: Worktree, commit: str, answer: TaskAnswer) -> None:
        context, spec, run_branch = self._context, self._spec, worktree.workshop
        with self._turn_to_merge():
            tip = run_branch.tip()
            tree, conflicts = git_cli.merge_tree(run_branch.root, tip, commit)
            if conflicts:
                worktree.restore(tree, base=tip)
                raise _Rejected(prompts.conflicts(conflicts))
            merged = run_branch.commit(tree, tip, answer.agent, context.path, spec.goal)
            if spec.check:
                with run_branch.scratch(self._name, merged) as folder:
                    outcome = checks.run(context, spec.check, folder, answer.text)
                if not outcome.has_passed:
                    worktree.restore(tree, base=tip)
                    when = " in a fresh checkout, merged with the other tasks' work as your worktree now is"
                    raise _Rejected(prompts.failed_check(outcome, when))
            context.raise_if_stopped()
            if run_branch.tip() != tip:
                raise TenfourError(
                    f"The branch {run_branch.branch} was moved during the merge. Retry the task."
                )
            run_branch.advance(merged)
        context.details["commit"] = merged
        worktree.restore(merged, base=merged)  # Nothing is left to keep.
