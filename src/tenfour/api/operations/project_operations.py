"""Operations on the current project."""

from pathlib import Path

from tenfour.api.declare import Operations, operation
from tenfour.core.records import Trust


class ProjectOperations(Operations):
    @operation("local")
    def trust(self, *, remove: bool = False) -> Trust:
        """Let the commands in this project's .tenfour/config.toml run, until that file changes. User only.

        remove: Take that back.

        Trust holds in this repository's worktrees, but not in other clones. It covers the file, and not the
        scripts that its commands call. Restoring a backup withdraws it.
        """
        from tenfour.core.projects import trust

        self._caller.require_user("Trusting a project")
        change = trust.withdraw if remove else trust.approve
        return change(self._hub.store, Path(self._caller.folder))
