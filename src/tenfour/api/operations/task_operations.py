"""Operations on a project's board. `answer`, `show` and `cancel` take a task's id too."""

import os

from tenfour.api.declare import Operations, Paths, operation
from tenfour.config.durations import Duration
from tenfour.core.actions import board_actions
from tenfour.core.records import Task


class TaskOperations(Operations):
    @operation("agent", piped="text")
    def task_add(
        self,
        text: str,
        *,
        after: str | list[str] | None = None,
        files: Paths | None = None,
        key: str | None = None,
    ) -> Task:
        """Put a task on this project's board, where it stays until it is done.

        text: What is to be done.
        after: The id of a task that must be completed first. Repeat it for several.
        files: The files, folders or globs that are reserved for whoever claims it.
        key: Makes a retry safe: the same key adds it only once.
        """
        listed = [files] if isinstance(files, str | os.PathLike) else files or []
        owned = [os.fspath(each) for each in listed]
        return board_actions.add(self._caller, text, after=_ids(after), files=owned, key=key)

    @operation("agent")
    def task_claim(
        self, id: str | None = None, *, wait: bool = False, timeout: Duration | None = None
    ) -> Task:
        """Take the next ready task, with its files reserved and the answers of those that it comes after.

        id: Take this task instead.
        wait: Wait until one is ready.
        timeout: Wait no longer than this.

        It passes over a task whose files a peer holds in your checkout. `answer`, `show`, `cancel` and
        `reassign` take a task's id.

        A shell outside any host has no session that could end. If it owns a task and runs no command for
        `work.stuck_after`, the task's author is told. After 4 hours the task goes back on the board.
        """
        return board_actions.claim(self._caller, id, wait=wait, timeout=timeout)

    @operation("agent", nothing="The board has no open task. Add one with `tenfour task add TEXT`.")
    def task_list(self, *, all: bool = False, limit: int | None = None) -> list[Task]:
        """List the tasks on this project's board, oldest first.

        all: Also those that are completed or cancelled.
        limit: The first this many.
        """
        return board_actions.list_tasks(self._caller, all=all, limit=limit)

    @operation("agent")
    def task_edit(
        self, id: str, *, after: str | list[str] | None = None, not_after: str | list[str] | None = None
    ) -> Task:
        """Change what a task comes after. A cycle is refused.

        id: The task's id.
        after: The id of a task that must be completed first. Repeat it for several.
        not_after: The id of a task that it need not wait for any more. Repeat it for several.
        """
        return board_actions.edit(self._caller, id, after=_ids(after), not_after=_ids(not_after))

    @operation("agent")
    def task_retry(self, id: str) -> Task:
        """Put a task that failed or was cancelled back on the board.

        id: The task's id.
        """
        return board_actions.retry(self._caller, id)


def _ids(given: str | list[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else given or []
