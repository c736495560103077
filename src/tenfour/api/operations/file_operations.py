"""Operations on reservations and checkouts."""

from functools import partial

from tenfour.api.declare import Operations, Paths, operation, path_list
from tenfour.api.operations.request_operations import showing_question
from tenfour.config import limits
from tenfour.config.durations import Duration
from tenfour.core.actions import reserving
from tenfour.core.files import reservations
from tenfour.core.records import MergeConflict, Overwrite, Reservation
from tenfour.core.views import merge_conflicts
from tenfour.render import text


class FileOperations(Operations):
    @operation("agent")
    def reserve(
        self,
        paths: Paths,
        *,
        reason: str = "",
        shared: bool = False,
        ttl: Duration | None = None,
        wait: bool = False,
        timeout: Duration | None = None,
    ) -> list[Reservation]:
        """Keep other agents out of files, folders or globs. If one is taken, none is reserved.

        paths: They need not exist yet. Quote a glob.
        reason: Shown to whoever is kept out.
        shared: Let others who also say --shared in.
        ttl: End it after this long. It ends with your session anyway; a plain shell's lasts an hour.
        wait: Queue for them if they are taken.
        timeout: Wait no longer than this.

        Globs have `*`, `?`, `**`, `[a-z]` and `{a,b}`, and `*` stays within one folder. Two patterns conflict
        if one file could match both. `app/[id]/page.tsx` always covers that very file. A folder covers all
        that is in it. A path that does not exist counts as a folder if it ends in `/` or has no dot in its
        name.

        Every spelling of a path is the same path, including symbolic links but not hard links. Reserving
        again renews a reservation. The queue is served in order of arrival. Without a name, every terminal is
        the user, so none keeps another out.
        """
        with showing_question(self._caller):
            return reserving.reserve(
                self._caller,
                path_list(paths),
                reason=reason,
                shared=shared,
                ttl=ttl,
                wait=wait,
                timeout=timeout,
            )

    @operation("agent", nothing="There was no reservation to release.")
    def release(self, paths: Paths | None = None, *, force: bool = False) -> list[Reservation]:
        """End your reservations: all of them, or those at or beneath these paths.

        paths: In any spelling.
        force: Break every agent's reservations that touch these paths. User only.
        """
        return reserving.release(self._caller, path_list(paths) if paths else None, force=force)

    @operation("agent", nothing="No other agent has reserved that.")
    def check(self, paths: Paths | None = None, *, staged: bool = False) -> list[Reservation]:
        """Fail, naming the holder, if another agent's reservation keeps you out of these paths.

        paths: Files, folders or globs.
        staged: The files that git would commit here.

        Inside a host, the guard makes this check by itself for the tools that write, edit or patch a file,
        and for those that run a shell. In bash it knows redirections, `sed -i`, `perl -i`, `mv`, `cp`, `rm`,
        `tee`, `touch`, `ln` and the like, through `cd`, pipelines, loops, `sudo` and `sh -c`. In PowerShell
        it knows redirections, `Set-Content`, `Out-File`, `Remove-Item`, `Copy-Item`, `Move-Item` and the
        like.

        Of git's commands, it blocks `stash`, `reset`, `clean`, `checkout`, `restore`, `switch`, `add`,
        `commit`, `rebase --abort`, `worktree remove`, `worktree move` and `--autostash`, but only where they
        would take a peer's work.
        """
        reserving.check(self._caller, path_list(paths), staged=staged)
        return []

    @operation("agent", nothing="Nothing is reserved.")
    def reservations(self) -> list[Reservation]:
        """List every agent's reservations, and those queued for."""
        with self._hub.expire_and_read() as tx:
            reserved = reservations.as_seen_by(tx, self._caller.agent_id, reservations.list_all(tx))
            return [
                reservations.as_record(tx, reservation)
                for reservation in reserved
                if reserving.is_in_reach(self._caller, reservation.path)
            ]

    @operation("agent", nothing="No conflicts among the checkouts that were compared.")
    def conflicts(self) -> list[MergeConflict]:
        """Show which lately active checkouts would fail to merge now, uncommitted changes included.

        It covers your checkout, those of agents that are live, hold files or acted in the last day, and their
        other worktrees that changed in that time. Checkouts are of one repository if they have the same first
        commit or, if both are shallow, the same origin. The list of what was compared goes to standard error.
        """
        found: list[MergeConflict] = []
        in_reach = partial(reserving.is_in_reach, self._caller)
        active = merge_conflicts.active_checkouts(self._hub, self._caller.folder)
        repositories = [each for each in active if any(map(in_reach, each))]
        for agents_by_root in repositories:
            found += merge_conflicts.among(agents_by_root)
            self._caller.callbacks.tell(_compared(agents_by_root))
        if not repositories:
            self._caller.callbacks.tell("Nothing was compared: no git checkout was active in the last day.")
        return [conflict for conflict in found if any(map(in_reach, conflict.checkouts))]

    @operation("local", nothing="No command has changed another agent's files here.")
    def recover(
        self, paths: Paths | None = None, *, id: str | None = None, list: bool = False, all: bool = False
    ) -> list[Overwrite]:
        """Undo what a peer's command did to an agent's files, and keep what was written since.

        paths: Undo the latest change to each of these. The default is all of the latest command's files.
        id: Undo this command's changes instead.
        list: Only list the changes, newest first.
        all: List also the kept versions that no peer's command replaced.

        A binary file that has changed since is left as it is, and you are told where its earlier version is.
        If several agents' calls were running, nobody is named and all are told. What a background command
        changes is caught at a later tool call.

        An uncommitted file that changed during an agent's command is that agent's, unless a peer has reserved
        it. It is watched until that agent commits. A peer's checkout is compared too if it lies inside the
        caller's, or if the command has a path into it. Copies go after `retention.days`, or sooner once they
        take more than `retention.megabytes`.

        A small ignored file that a script wrote is watched too, unless it is a log, a compiler's output or in
        an ignored folder. Agents are told only if it is deleted. If it is rewritten, `--list --all` has the
        earlier version. No notice shows an ignored file's text.
        """
        from tenfour.guards.observing import recovery  # Slow to import.

        typed = path_list(paths)
        if list or all:
            return recovery.list_changes(self._caller, typed, id, every=all)
        return recovery.recover(self._caller, typed, id)


def _compared(agents_by_root: dict[str, list[str]]) -> str:
    places = [
        f"{text.short_path(root)} ({limits.abridge(names, ', ') or 'no agent'})"
        for root, names in agents_by_root.items()
    ]
    if len(places) == 1:
        return f"Not compared: {places[0]} is the only checkout of its repository that was lately active."
    return "\n  ".join([f"Compared {len(places)} checkouts:", *places])
