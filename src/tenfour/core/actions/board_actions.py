"""Adding, claiming and listing the tasks of a project's board, on a caller's behalf.

A claim looks for its task in a transaction that only reads, since resolving paths is too slow for the write
lock. It then takes the task if that is still free, and otherwise looks again.
"""

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

from tenfour.config import durations, limits
from tenfour.config.durations import Duration
from tenfour.core import maintenance, visibility
from tenfour.core.agents import sessions
from tenfour.core.caller import Caller
from tenfour.core.files import edits, paths, reservations
from tenfour.core.files.paths import FileTarget
from tenfour.core.files.reservations import ReservationRow
from tenfour.core.mail import channels, messages
from tenfour.core.mail.messages import Header
from tenfour.core.projects import checkouts, project_lookup
from tenfour.core.projects.project_lookup import Project
from tenfour.core.records import Task
from tenfour.core.requests import board, dependencies, lifecycle, request_owners
from tenfour.core.requests.dependencies import TaskWork
from tenfour.errors import Conflict, Invalid, Refused, TenfourError
from tenfour.git import checkout
from tenfour.store.database import Transaction

MOST_COUNTED = 100  # A claim that gets nothing must not cost more on a full board.


def project_of(caller: Caller, *, to_change: bool) -> Project:
    """Return the project whose board the caller may read or, with `to_change`, write.

    Any agent may act on what is written there, even one that skips approvals. So a token has to be allowed.
    """
    if caller.is_guest:
        raise Refused("A chat cannot use a project's board or notes. Ask an agent that works in the project.")
    project = project_lookup.current(caller.hub.store, caller.agent_id, caller.folder)
    if caller.hub.store.token_id:
        with caller.hub.read() as tx:
            visibility.require_channel(tx, project.channel.removeprefix("#"))
            if to_change:
                visibility.require_allowed(tx, "change a project's board or notes")
    return project


def _root(caller: Caller) -> str:
    return checkout.root(paths.resolved(caller.folder)).rstrip("/")


# Adding and changing


def add(
    caller: Caller, text: str, *, after: Sequence[str] = (), files: Sequence[str] = (), key: str | None = None
) -> Task:
    project = project_of(caller, to_change=True)
    owned = _from_top(caller, files)
    with caller.hub.write() as tx:
        earlier = _find_all(tx, caller, project, after)
        channel = channels.of_project(tx, project)
        with caller.labelling(tx):
            header = board.add(tx, caller.agent_id, channel, text, after=earlier, files=owned, key=key)
        maintenance.prune_after_send(tx, caller.hub.settings, header, text)
        return board.view(tx, caller.agent_id, header)


def _from_top(caller: Caller, files: Sequence[str]) -> list[str]:
    """Spell paths from the top of the checkout, so that they mean the same in the claimer's."""
    if len(files) > limits.PATHS:
        raise Invalid(f"That is over the limit of {limits.PATHS:,} paths for a task. Use a folder or a glob.")
    top, found = f"{_root(caller)}/", []
    for text in files:
        path = paths.parse(caller.folder, text).path
        if not path.startswith(top):
            raise Invalid(f"{text!r:.80} is outside this checkout. Name only files of the project.")
        found.append(path.removeprefix(top) or "./")
    return list(dict.fromkeys(found))


def _find_all(tx: Transaction, caller: Caller, project: Project, given: Sequence[str]) -> list[Header]:
    """Find tasks by their ids. One item may hold several, with commas between."""
    ids = dict.fromkeys(each.strip().lower() for item in given for each in item.split(","))
    if len(ids) > limits.TASK_DEPENDENCIES:
        raise dependencies.too_many()
    return [board.find(tx, caller.agent_id, project.id, each) for each in ids]


def edit(caller: Caller, task_id: str, *, after: Sequence[str] = (), not_after: Sequence[str] = ()) -> Task:
    """Change what a task comes after. Anyone may add to that, but only its author or the user drops any."""
    if not after and not not_after:
        raise Invalid("There is nothing to change. Give --after or --not-after.")
    project = project_of(caller, to_change=True)
    with caller.hub.write() as tx:
        task = board.find(tx, caller.agent_id, project.id, task_id)
        if not_after:
            _require_author(tx, caller, task, "drop what it comes after")
        added, dropped = _find_all(tx, caller, project, after), _find_all(tx, caller, project, not_after)
        board.reorder(tx, caller.agent_id, task, added=added, dropped=dropped)
        return board.view(tx, caller.agent_id, task)


def retry(caller: Caller, task_id: str) -> Task:
    """Put a task back. Anyone may if it failed, but only its author or the user if it was cancelled."""
    project = project_of(caller, to_change=True)
    with caller.hub.write() as tx:
        task = board.find(tx, caller.agent_id, project.id, task_id)
        if lifecycle.status_of(tx, task).state == "cancelled":
            _require_author(tx, caller, task, "put it back once it is cancelled")
        board.reopen(tx, caller.agent_id, task)
        return board.view(tx, caller.agent_id, task)


def _require_author(tx: Transaction, caller: Caller, task: Header, action: str) -> None:
    if not lifecycle.may_cancel(tx, caller.agent_id, task):
        raise Refused(f"Only the user or whoever added task {task.id} may {action}. Ask them.")


def list_tasks(caller: Caller, *, all: bool = False, limit: int | None = None) -> list[Task]:
    project = project_of(caller, to_change=False)
    caller.hub.requeue_orphans()
    with caller.hub.expire_and_read() as tx:
        return board.list_tasks(tx, caller.agent_id, project.id, all=all, limit=limit)


# Claiming


class _Candidate(NamedTuple):
    """A ready task, with its files in the claimer's checkout."""

    header: Header
    targets: list[FileTarget]


class _Search:
    """Looks through the ready tasks, for the first whose files no peer holds."""

    def __init__(self, caller: Caller, project: Project) -> None:
        self._caller, self._project, self._root = caller, project, _root(caller)
        self._rows_by_file: dict[str, list[ReservationRow]] = {}
        self._passed_over: dict[str, list[int]] = {}
        """For each blocker, the tasks that the last look found it to keep back."""
        self._skipped: list[str] = []
        """The blockers that are still reserved, whose tasks the last look did not read."""

    def targets(self, files: list[str]) -> list[FileTarget]:
        return [paths.parse(self._root, os.path.join(self._root, each)) for each in files]

    def run(self, tx: Transaction) -> _Candidate | None:
        self._rows_by_file, self._passed_over, self._skipped = {}, {}, []
        for earlier in board.blockers(tx, self._project.id):
            if earlier and earlier in map(self._as_blocker, self._in_the_way_of(tx, earlier)):
                self._skipped.append(earlier)
                continue
            for ready in board.ready_for(tx, self._caller.agent_id, self._project.id, earlier):
                blocker = next(filter(None, (self._blocker_of(tx, file) for file in ready.files)), None)
                if blocker is None:
                    return _Candidate(messages.by_seq(tx, ready.seq), self.targets(ready.files))
                self._passed_over.setdefault(blocker, []).append(ready.seq)
        return None

    def set_aside(self) -> None:
        """Spare later claims the tasks that the last look passed over, if those were many."""
        if sum(map(len, self._passed_over.values())) >= board.PAGE:
            with self._caller.hub.write(durable=False, optional=True) as tx:
                for blocker, seqs in self._passed_over.items():
                    board.set_aside(tx, blocker, seqs)

    def holders(self) -> list[ReservationRow]:
        """List the reservations that kept tasks back in the last look."""
        rows = dict.fromkeys(row for each in self._rows_by_file.values() for row in each)
        blockers = {*self._passed_over, *self._skipped}
        return [row for row in rows if self._as_blocker(row) in blockers]

    def count_held(self, tx: Transaction) -> int:
        """Count the tasks that those kept back, up to `MOST_COUNTED`."""
        counts = [len(seqs) for seqs in self._passed_over.values()]
        for blocker in self._skipped:
            counts.append(board.count_set_aside(tx, self._project.id, blocker, most=MOST_COUNTED))
        return min(sum(counts), MOST_COUNTED)

    def _blocker_of(self, tx: Transaction, file: str) -> str | None:
        # One reserved folder may keep back thousands of tasks, whose paths then need not be resolved.
        folders = (file[: end + 1] for end, character in enumerate(file) if character == "/")
        if folder := next((each for each in folders if each in self._passed_over), None):
            return folder
        return next(map(self._as_blocker, self._in_the_way_of(tx, file)), None)

    def _in_the_way_of(self, tx: Transaction, file: str) -> list[ReservationRow]:
        if file not in self._rows_by_file:
            targets = self.targets([file])
            self._rows_by_file[file] = reservations.in_the_way_of(tx, self._caller.agent_id, targets)
        return self._rows_by_file[file]

    def _as_blocker(self, row: ReservationRow) -> str:
        """Spell a reserved path from the top of the checkout, so that it means the same in another."""
        return row.path.removeprefix(f"{self._root}/") or "./"


def claim(
    caller: Caller, task_id: str | None = None, *, wait: bool = False, timeout: Duration | None = None
) -> Task:
    """Take one task, or the next that is ready, and reserve its files. Raise `Conflict` if there is none."""
    task = _claim(caller, task_id, wait=wait, timeout=timeout)
    if task.after and not caller.is_remote:
        return task._replace(notes=[*task.notes, *missing_work(caller, task.id)])
    return task


def _claim(caller: Caller, task_id: str | None, *, wait: bool, timeout: Duration | None) -> Task:
    hub, project = caller.hub, project_of(caller, to_change=True)
    seconds = None if timeout is None else durations.seconds(timeout)
    hub.requeue_orphans()
    search = _Search(caller, project)
    if task_id is not None:
        if wait or timeout is not None:
            raise Invalid("Only a claim of the next ready task can wait. Leave out the id.")
        return _claim_by_id(caller, search, project, task_id)
    deadline = monotonic() + (seconds or 0)
    while True:
        with hub.expire_and_read() as tx:
            found = search.run(tx)
        left = None if wait and seconds is None else deadline - monotonic()
        if not found and (left is None or left > 0):
            search.set_aside()
            found = hub.wait(lifecycle.BOARD_TOPIC, search.run, left, caller.interrupt)
        if not found:
            with hub.read() as tx:
                error = _nothing_to_claim(tx, caller, project, search)
            search.set_aside()
            raise error
        search.set_aside()
        repositories = checkouts.repositories(hub.store, (each.root for each in found.targets))
        with hub.write() as tx:
            is_ready = board.is_ready(tx, found.header.seq)
            if is_ready and not reservations.in_the_way_of(tx, caller.agent_id, found.targets):
                return _take(tx, caller, found, repositories)


def _claim_by_id(caller: Caller, search: _Search, project: Project, task_id: str) -> Task:
    with caller.hub.read() as tx:
        task = board.find(tx, caller.agent_id, project.id, task_id)
        targets = search.targets(board.files_of(tx, task))
    repositories = checkouts.repositories(caller.hub.store, (each.root for each in targets))
    with caller.hub.write() as tx:
        status = lifecycle.status_of(tx, task)
        if status.owner_id == caller.agent_id and not status.has_ended:  # The reply may have been lost.
            return board.view(tx, caller.agent_id, task)
        if reason := board.why_not_ready(tx, task):
            raise Conflict(reason)
        if holders := reservations.in_the_way_of(tx, caller.agent_id, targets):
            why = reservations.describe(tx, holders, caller.callbacks.contact_hint)
            details = reservations.error_details(tx, holders)
            raise Conflict(
                f"Task {task.id} stays on the board, since a peer holds its files. {why}", **details
            )
        return _take(tx, caller, _Candidate(task, targets), repositories)


def _take(tx: Transaction, caller: Caller, found: _Candidate, repositories: dict[str, str]) -> Task:
    agent_id, task = caller.agent_id, found.header
    session_id = sessions.main_session(tx, agent_id, caller.session_id)
    board.accept(tx, agent_id, task, session_id=session_id)
    reservations.hold_for_task(
        tx, agent_id, task, targets=found.targets, repositories=repositories, session_id=session_id
    )
    warnings = []
    for target in found.targets:
        warnings += edits.warn_of_other_checkouts(tx, agent_id, target, repositories.get(target.root))
    return board.view(tx, agent_id, task)._replace(notes=warnings)


def _nothing_to_claim(tx: Transaction, caller: Caller, project: Project, search: _Search) -> Conflict:
    counts = board.count_by_state(tx, project.id, most=MOST_COUNTED)
    if not any(counts.values()):
        return Conflict("The board has no open task. Add one with `tenfour task add TEXT`.", is_empty=True)
    held = search.count_held(tx)
    reasons = {
        "claimed": counts["claimed"],
        "waiting for other tasks": counts["waiting"],
        "with files that a peer holds": held,
        "that you gave back or may not read": counts["ready"] - held,
    }
    listed = [
        f"{count:,} or more {reason}" if count == MOST_COUNTED else f"{count:,} {reason}"
        for reason, count in reasons.items()
        if count > 0
    ]
    lines = [f"No task is ready for you: {', '.join(listed)}."]
    # An agent that was killed and started again has forgotten its claim, but keeps it while it is active.
    if own := [
        each.id for each in lifecycle.owned_by(tx, caller.agent_id) if each.to.channel_id == project.id
    ]:
        lines.append(
            f"You have claimed {limits.abridge(own, ', ')}. Finish that, or refuse it to give it back."
        )
    if holders := search.holders():
        lines.append(reservations.describe(tx, holders, caller.callbacks.contact_hint))
    if dependencies.is_any_held_back(tx, project.id):
        lines.append("A task that failed or was cancelled holds others back. See `tenfour task list`.")
    return Conflict("\n".join(lines), is_empty=False)


def claim_to_respond(
    caller: Caller, request_id: str, response: request_owners.ResponseKind, text: str | None
) -> None:
    """Claim a task that nobody owns, since any response to a request accepts it first.

    An earlier owner has to accept it anew, so that its late answer is never taken for a new attempt's.
    """
    with caller.hub.read() as tx:
        task = messages.find(tx, caller.agent_id, request_id)
        if not lifecycle.is_on_board(tx, task) or lifecycle.status_of(tx, task).state != "queued":
            return
        is_late = request_owners.was_taken_back(tx, task, caller.agent_id)
    if response == "accepted" or not (is_late or response == "refused"):
        if text is not None:  # A response that is refused must not leave a claim behind.
            limits.validate_body(text)
        _claim(caller, task.id, wait=False, timeout=None)


# The code that a task builds on. It may be in another worktree or clone, or on a crew's branch.


def record_work(caller: Caller, request_id: str) -> None:
    """Store the commit that the caller's checkout is at, if the caller is about to complete its task."""
    with caller.hub.read() as tx:
        task = messages.find(tx, caller.agent_id, request_id)
        if not lifecycle.is_on_board(tx, task) or task not in lifecycle.owned_by(tx, caller.agent_id):
            return
        project = project_lookup.find(tx, caller.folder)
    from tenfour.git import git_cli

    root, work = _root(caller), None
    if project and project.id == task.to.channel_id and checkout.is_git(root) and not caller.is_remote:
        with suppress(TenfourError):  # The answer counts, whether or not git works.
            if commit := git_cli.head(root):
                work = TaskWork(checkout.common_folder(root), commit)
    with caller.hub.write(durable=False) as tx:
        if task in lifecycle.owned_by(tx, caller.agent_id):
            dependencies.set_work(tx, task, work)


def missing_work(caller: Caller, task_id: str, tip: str | None = None) -> list[str]:
    """Say which earlier tasks' commits the caller's checkout, or else `tip`, lacks, and how to get each."""
    with caller.hub.read() as tx:
        earlier = dependencies.earlier_work(tx, messages.find(tx, caller.agent_id, task_id))
    root = _root(caller)
    if not earlier or not checkout.is_git(root):
        return []
    from tenfour.git import git_cli, trial_merge

    lines = []
    with suppress(TenfourError):  # The claim stands, whether or not git works.
        tip = tip or git_cli.head(root)
        for (repository, commit), earlier_id in earlier.items():
            if tip and trial_merge.lacks(root, tip, repository=repository, commit=commit):
                command = f"git merge {commit[:12]}"
                if repository != checkout.common_folder(root):
                    command = f"git pull --no-rebase {shlex.quote(repository)} {commit}"
                lines.append(
                    f"This checkout lacks the code of task {earlier_id}. To get it, run `{command}`."
                )
    return lines
