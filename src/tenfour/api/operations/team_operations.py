"""Starting teammates, and landing their work. Both run programs, so neither is a tool."""

from tenfour.api.declare import Operations, operation
from tenfour.core.records import Landing, Spawned


class TeamOperations(Operations):
    @operation("local")
    def land(self, *, onto: str | None = None) -> Landing:
        """Merge this worktree's commits into the main branch, if the project's check passes on the result.

        onto: The target. The default is the branch that `spawn` started from, or else the main branch.

        Landings take turns. A clone of a repository on this machine lands in that repository. If the branch
        changes a script that the check starts, the target's version must pass too. If `land` is killed, the
        target is at its old commit or at the checked one. If a checkout is left half updated, as on a full
        disk, git stays locked there until the next `land` finishes the update.
        """
        from tenfour.teams import landing

        return landing.land(self._caller, onto)

    @operation("local")
    def spawn(
        self, host: str, text: str | None = None, *, name: str | None = None, worktree: bool = False
    ) -> Spawned:
        """Start an agent in a new tmux window or terminal. With neither, print the command that starts it.

        host: The host to start, such as claude or codex.
        text: Its first task, which it gets as mail from you.
        name: Its name. The default is a generated one.
        worktree: Give it a prepared worktree, on a branch of its own.

        The host gets the permissions of its own settings. Agents may spawn too, from a shell, within
        `crew.depth` and `crew.tool_launches`. A worktree is on the branch `tenfour/NAME`, and stays until you
        run `git worktree remove`.
        """
        from tenfour.teams import spawning

        return spawning.spawn(self._caller, host, text, name=name, worktree=worktree)
