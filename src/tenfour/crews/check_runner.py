"""Decides which checks run on which commits, and whose fault a failure is.

- Before the first launch, the project's check and the tasks' checks run on the run's base commit.
- A task's check runs on its commit. If it passed before the work, it also runs without the changed files.
- A merge must pass the task's check, the project's, and those of all the tasks that have been merged.

Each runs in a fresh checkout, since a worker can change what git ignores in its own. A result therefore
depends only on the tree and, if the check reads it, on the answer. It is kept under those, and reused.
Only to tell a worker's fault from a change in the environment does a check run again on the same tree.
"""

import hashlib
import json
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from tenfour.core.projects import trust
from tenfour.crews import checks, plans, preparation, prompts
from tenfour.crews.branches.worktrees import RunBranch
from tenfour.crews.checks import CheckResult, Command, PlannedWork
from tenfour.crews.packages import project_packages
from tenfour.crews.packages.environments import EnvironmentFailed
from tenfour.flows.runs import forecast, masking
from tenfour.flows.runs.run_record import RunRecord
from tenfour.flows.steps.step_context import StepContext
from tenfour.git import checkout, git_cli

NO_ANSWER = "\n"  # It is not empty, so that it shows whether a check reads its input.
ALLOW_KEY = "allow_failing_checks"
ADVICE = (
    "No worker was launched for this task. Fix that and resume the run or, if the fix is a commit, start a "
    f"new one. If fixing it is the job, put `{ALLOW_KEY}: true` at the top of the plan."
)
RETRY_ADVICE = "Fix that, and retry the task. Its work is kept."


class Rejected(Exception):
    """An attempt was not accepted. The message is the feedback for its author."""


class Check(NamedTuple):
    """A command that has to pass, with its input."""

    command: Command
    answer: str = NO_ANSWER
    title: str = "The check"


class RunChecks:
    """What the tasks of one run share while it is driven: the results of checks, and locks."""

    def __init__(self, record: RunRecord) -> None:
        self.results: dict[str, CheckResult] = {}
        self.merged: dict[str, Check | None] = {}
        """The tasks that this process has merged. The record has them only a moment later, and masked."""
        self._locks: dict[str, threading.Lock] = {}
        # A failure is not carried over, since the user may have fixed its cause.
        for entry in (each for each in record.entries if not each.data.get("reused")):
            details = entry.data.get("details", entry.data)
            for each in (*details.get("baseline_checks", ()), *details.get("checks", ())):
                if each["code"] == 0 and "key" in each:
                    self.results[each["key"]] = CheckResult(each["command"], 0, each["output"])

    def forget_failures(self) -> None:
        for key, result in list(self.results.items()):
            if not result.has_passed:
                self.results.pop(key, None)

    @contextmanager
    def lock(self, name: str, context: StepContext) -> Iterator[None]:
        """Hold the lock of this name. Waiting for it ends if the step is stopped."""
        lock = self._locks.setdefault(name, threading.Lock())
        while not lock.acquire(timeout=0.1):
            context.raise_if_stopped()
        try:
            yield
        finally:
            lock.release()


_driven_runs: dict[str, RunChecks] = {}


@contextmanager
def sharing_results(record: RunRecord) -> Iterator[None]:
    """Let the tasks of a run share the results of their checks."""
    shared = _driven_runs[record.id] = RunChecks(record)
    try:
        yield
    finally:
        if _driven_runs.get(record.id) is shared:  # Another thread may have resumed it already.
            del _driven_runs[record.id]


class CheckRunner:
    """Runs the checks for one task. It raises `Rejected` for the worker's faults, and only for those."""

    def __init__(
        self, context: StepContext, branch: RunBranch | None, *, name: str, command: Command | None
    ) -> None:
        self._context, self._branch, self._name, self._command = context, branch, name, command
        self._shared = _driven_runs[context.run_id]
        flow = context.record.flow
        self._goals = [step for step in flow.all_steps() if step.uses == "goal"]
        self._allows_failures = bool(flow.document.value.get(ALLOW_KEY))
        self._project: Check | None = None
        if branch and any(step.arguments.get("files") for step in self._goals):
            command = trust.project_settings(context.hub.store, context.folder).check
            self._project = Check(command, title="The project's check") if command else None
        self._revisions: dict[str, str] = {}
        self._checkout = ExitStack()
        self._unused: tuple[str, str] | None = None
        """The commit and the folder of a checkout that no check has changed."""
        if context.record[context.path].count("running") > 1:
            self._shared.forget_failures()

    def before_work(self) -> None:
        """Raise unless every check of the plan can run, and the project's check passes."""
        context = self._context
        if self._allows_failures or context.flow == plans.PLANNING:
            return
        base = context.record.head["base"] if self._branch else None
        wanted = [
            Check(goal.arguments["check"], title=f"The check of task {goal.path}")
            for goal in self._forecast
            if goal.is_certain and not context.record[goal.path].is_finished
            if goal.arguments.get("check") and isinstance(goal.arguments["check"], str | list)
        ]
        if self._command:  # A template or a condition may have hidden it until now.
            wanted.append(Check(self._command))
        with self._shared.lock("before work", context), self._checkout:
            for check in filter(None, [self._project, *wanted]):
                result = self._result(check, base, kept_in="baseline_checks")
                if fault := checks.environment_fault(result, self._planned()):
                    problem = prompts.cannot_run(result, check.title, fault)
                elif check is self._project and not result.has_passed:
                    problem = prompts.failed_check(result, check.title, " before any work")
                else:
                    continue
                raise EnvironmentFailed(f"{problem}\n{ADVICE}")

    def check_answer(self, answer: str, folder: str) -> None:
        """Run the check of a task that makes no commit, in the folder where it worked."""
        assert self._command
        result = checks.execute(self._context, self._command, folder=folder, answer=answer)
        self._context.add("checks", result.as_detail())
        self._require_able_to_run(result, "The check", None)
        if not result.has_passed:
            with self._checkout:
                self._require_same_environment(Check(self._command), result, None)
            raise Rejected(prompts.failed_check(result))

    def check_commit(self, commit: str, answer: str) -> None:
        """Run the task's own check on its commit."""
        assert self._command
        with self._checkout:
            result = self._judge(Check(self._command, answer), commit)
        if not result.has_passed:
            raise Rejected(prompts.failed_check(result, when=" in a fresh checkout of your work"))

    def why_unverified(self, commit: str, answer: str) -> str | None:
        """Return a key of `prompts.UNVERIFIED` if passing its check says nothing about the commit."""
        assert self._branch
        if not (check := Check(self._command, answer) if self._command else self._project):
            return "no_check"
        with self._checkout:
            if not self._result(check, f"{commit}^", kept_in="baseline_checks").has_passed:
                return None
            # If every changed file is new, then without them the tree is the one that has just passed.
            older = ("diff", "-z", "--name-only", "--no-renames", "--diff-filter=MT", f"{commit}^", commit)
            if git_cli.run_for_list(self._branch.root, *older, "--"):
                changed = self._branch.changed(commit)
                if not self._result(check, commit, kept_in="baseline_checks", without=changed).has_passed:
                    return None
        return "check_proves_nothing"

    @contextmanager
    def merging(self) -> Iterator[None]:
        """Wait for this task's turn, since a run's tasks merge one at a time."""
        with self._shared.lock("merge", self._context):
            yield

    def check_merge(self, merged: str, answer: str) -> bool:
        """Run every check that a merge must pass. Return whether one still fails, as it did before.

        That is allowed only if the plan says so or a fork has taken work away, and only while another task
        is left to fix it.
        """
        earlier = self._merged_tasks()
        own = Check(self._command, answer) if self._command else None
        when = " in a fresh checkout, merged with the other tasks' work as your worktree now is"
        still_fails = False
        with self._checkout:
            for check in filter(None, [own, self._project, *earlier.values()]):
                if (result := self._judge(check, merged)).has_passed:
                    continue
                if check is own or self._result(check, f"{merged}^", kept_in="baseline_checks").has_passed:
                    raise Rejected(prompts.failed_check(result, check.title, when))
                if not (self._allows_failures or "parent" in self._context.record.head):
                    problem = prompts.failed_check(result, check.title, ", with or without this task's work")
                    raise EnvironmentFailed(f"{problem}\n{RETRY_ADVICE}")
                if not self._has_tasks_left(earlier):
                    raise Rejected(prompts.failed_check(result, check.title, when) + prompts.LAST_TASK)
                still_fails = True
        return still_fails

    def note_merge(self, answer: str) -> None:
        """Make later merges keep this task's check passing."""
        path = self._context.path
        self._shared.merged[path] = _check_of_merged(path, self._command, answer)

    def blame_setup(self, commit: str, error: EnvironmentFailed) -> NoReturn:
        """Reject a commit that could not be set up, unless the same is true of its parent."""
        with self._checkout:
            self._fresh_checkout(f"{commit}^")
        raise Rejected(prompts.broken_setup(str(error))) from None

    def _merged_tasks(self) -> dict[str, Check | None]:
        """Return the check of each task on the branch, which the record has after a resume or a fork."""
        assert self._branch
        context, found = self._context, dict[str, Check | None]()
        for path, history in list(context.record.paths.items()):
            claims = [each for each in history.entries if each.state == "claimed"]
            arguments = history.at_start("arguments") if claims else {}
            if path == context.path or path in self._shared.merged or not arguments.get("files"):
                continue
            # A crash may have come between the merge and its record.
            if history.state == "completed" or self._branch.merged(path):
                exact = masking.restored(claims[-1].data, "answer", path, context.secrets)
                answer = exact if isinstance(exact, str) else claims[-1].data["answer"]
                found[path] = _check_of_merged(path, arguments.get("check"), answer)
        return found | self._shared.merged

    def _has_tasks_left(self, merged: dict[str, Check | None]) -> bool:
        """Say whether another task may still change the branch."""
        record, own_path = self._context.record, self._context.path
        for path in record.listing():
            is_started_group = record.children.get(path)
            if path == own_path or path in merged or record[path].is_finished or is_started_group:
                continue
            for step in record.flow.steps_to(path)[-1:]:
                inner = step.flow.all_steps() if step.flow else [step]
                if any(each.uses == "goal" and each.arguments.get("files") for each in inner):
                    return True
        return False

    def _judge(self, check: Check, commit: str) -> CheckResult:
        """Run a check on a worker's commit. Raise if it is the environment that fails."""
        is_new = not self._known_result(check, commit)
        try:
            result = self._result(check, commit, kept_in="checks")
        except EnvironmentFailed as error:
            self.blame_setup(commit, error)
        if not result.has_passed:
            self._require_dependencies(result, check.title, commit)
            self._require_able_to_run(result, check.title, commit)
            if is_new:
                self._require_same_environment(check, result, commit)
        return result

    def _require_dependencies(self, result: CheckResult, title: str, commit: str) -> None:
        """Raise if a check failed for lack of a dependency that the run's work adds."""
        assert self._branch
        root, has_setup = self._branch.root, bool(preparation.setup_commands(self._context))
        added = project_packages.added_dependencies(root, self._context.record.head["base"], commit)
        if found := checks.uninstalled_dependency(result, added, has_setup=has_setup):
            advice = f"Put `setup: {found.install_command(root)}` at the top of the plan"
            if has_setup:
                advice = "Make `setup` install it"
            why = f"the work adds {found.name} to {found.manifest}, and nothing installs it. {advice}"
            raise EnvironmentFailed(f"{prompts.cannot_run(result, title, why)}\n{RETRY_ADVICE}")

    def _require_same_environment(self, failed: Check, result: CheckResult, commit: str | None) -> None:
        """Raise if code without this work fails where it did not before, as when a service has died.

        A check that never passed shows that only by a connection error that is new. If this one has such an
        error, the project's check is asked too.
        """
        if not self._branch:
            return
        has_no_connection = checks.shows_connection_error(result)
        suspects = [failed, self._project] if has_no_connection and failed != self._project else [failed]
        earlier = [f"{commit}^"] if commit else []
        earlier.append(self._context.record.head["base"])
        for check in filter(None, suspects):
            known = ((each, self._known_result(check, each)) for each in earlier)
            without_work, before = next((each for each in known if each[1]), (None, None))
            if not before or checks.shows_connection_error(before):
                continue
            if before.has_passed or has_no_connection:
                again = self._execute(check, without_work, [])
                self._context.add("baseline_checks", again.as_detail())
                if not again.has_passed and (before.has_passed or checks.shows_connection_error(again)):
                    raise EnvironmentFailed(
                        f"{prompts.changed_environment(again, check.title)}\n{RETRY_ADVICE}"
                    )

    def _require_able_to_run(self, result: CheckResult, title: str, commit: str | None) -> None:
        if result.has_passed or self._allows_failures:
            return
        diff = self._branch.diff(commit) if self._branch and commit else ""
        if fault := checks.environment_fault(result, self._planned(), diff=diff):
            raise EnvironmentFailed(f"{prompts.cannot_run(result, title, fault)}\n{RETRY_ADVICE}")

    @cached_property
    def _forecast(self) -> list[forecast.ForecastStep]:
        return [each for each in forecast.steps(self._context.record) if each.step.uses == "goal"]

    def _planned(self) -> PlannedWork:
        head = self._context.record.head
        with_files = [goal for goal in self._forecast if goal.step.arguments.get("files")]
        # Files that are not known yet may be any.
        files = [each for goal in with_files for each in goal.arguments.get("files", ["**"])]
        goals = [step.arguments["goal"] for step in self._goals]
        own = self._context.record[self._context.path].at_start("arguments") or {}
        return PlannedWork(
            root=checkout.root(head["folder"]),
            files=[each for each in (*files, *own.get("files", ())) if isinstance(each, str)],
            text=" ".join([*(getattr(each, "source", each) for each in goals), str(head["input"])]),
            base=head.get("base"),
            has_setup=bool(self._branch and preparation.setup_commands(self._context)),
        )

    def _keys(self, check: Check, commit: str | None, without: list[str] | None = None) -> tuple[str, str]:
        """Return the keys of a result that holds for any answer, and of one that holds for this answer."""
        for_any_answer = _digest(check.command, commit and self._resolve(f"{commit}^{{tree}}"), without)
        return for_any_answer, _digest(for_any_answer, check.answer)

    def _known_result(self, check: Check, commit: str) -> CheckResult | None:
        for_any_answer, for_this_answer = self._keys(check, commit)
        return self._shared.results.get(for_this_answer) or self._shared.results.get(for_any_answer)

    def _result(
        self, check: Check, commit: str | None, *, kept_in: str, without: list[str] | None = None
    ) -> CheckResult:
        """Return a check's result on a commit, or with none in the run's folder. Run it if it is new."""
        context, results = self._context, self._shared.results
        for_any_answer, for_this_answer = self._keys(check, commit, without)
        with self._shared.lock(for_any_answer, context):
            key = for_this_answer if for_this_answer in results else for_any_answer
            if (result := results.get(key)) is None:
                result = self._execute(check, commit, without or [])
                key = for_this_answer if result.has_read_answer else for_any_answer
                results[key] = result
        if (detail := result.as_detail() | {"key": key}) not in context.details.get(kept_in, ()):
            context.add(kept_in, detail)
        return result

    def _resolve(self, revision: str) -> str:
        assert self._branch
        if revision not in self._revisions:
            wanted = ("rev-parse", "--verify", "--end-of-options", revision)
            self._revisions[revision] = git_cli.run_for_line(self._branch.root, *wanted)
        return self._revisions[revision]

    def _execute(self, check: Check, commit: str | None, without: list[str]) -> CheckResult:
        folder = self._fresh_checkout(commit) if commit else str(self._context.folder)
        for file in (Path(folder, name) for name in without):
            # Only what is really in the checkout is removed, and nothing that a link leads to.
            is_inside = file.parent.resolve().is_relative_to(os.path.realpath(folder))
            if is_inside and (file.is_symlink() or file.is_file()):
                file.unlink()
        return checks.execute(self._context, check.command, folder=folder, answer=check.answer)

    def _fresh_checkout(self, commit: str) -> str:
        """Return a prepared checkout. Preparing is slow, so checks share one until a check changes it."""
        assert self._branch
        if self._unused and self._unused[0] == commit and not git_cli.uncommitted(self._unused[1]):
            return self._unused[1]
        self._checkout.close()
        folder = self._checkout.enter_context(
            self._branch.scratch(f"{self._name}-check", self._resolve(commit))
        )
        preparation.prepare(self._context, folder)
        self._unused = (commit, folder)
        self._checkout.callback(setattr, self, "_unused", None)
        return folder


def _check_of_merged(path: str, command: Command | None, answer: str) -> Check | None:
    return Check(command, answer, f"The check of the merged task {path}") if command else None


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
