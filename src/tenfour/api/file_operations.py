"""Operations on reservations and checkouts."""

from time import monotonic

from tenfour.api.declare import Operations, operation
from tenfour.config import durations, limits
from tenfour.config.durations import Duration
from tenfour.core import merge_conflicts
from tenfour.core.actions import waiting
from tenfour.core.agents import sessions
from tenfour.core.common.records import MergeConflict, Reservation
from tenfour.core.files import edits, refusals, reservations
from tenfour.core.files import paths as spelling
from tenfour.core.files.paths import FileTarget
from tenfour.core.files.reservations import ReservationTerms
from tenfour.core.projects import checkouts
from tenfour.core.requests import waits
from tenfour.errors import Invalid, TimedOut
from tenfour.git import checkout
from tenfour.store.database import Transaction

Paths = str | list[str]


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
        """Keep other agents out of files, folders or globs: all of them, or none.

        paths: They need not exist yet. Quote a glob.
        reason: Shown to whoever is kept out.
        shared: Let others who also say --shared in.
        ttl: End it after this long. It ends with your session anyway; a plain shell's lasts an hour.
        wait: Queue for them if they are taken.
        timeout: Wait no longer than this.
        """
        targets = self._targets(paths)
        lifetime = None if ttl is None else durations.seconds(ttl)
        patience = None if timeout is None else durations.seconds(timeout)
        if not targets or lifetime == 0:
            raise Invalid("Give at least one path, and a ttl above zero if any.")
        repositories = checkouts.repositories(self._hub, (target.root for target in targets))
        terms = ReservationTerms(self._me, shared, limits.validate_label(reason, "reason"), lifetime)
        with self._hub.write() as tx:
            wait_id = waits.begin(tx, self._me, self._hub.life())
            reservations.queue(tx, wait_id, terms, targets, repositories)
            if not (ahead := reservations.ahead_of(tx, wait_id)):
                return self._grant(tx, wait_id, terms, targets, repositories)
            if not wait and timeout is None:
                raise refusals.conflict(tx, ahead, self._caller.reach)
        give_up = None if patience is None else monotonic() + patience
        try:
            while True:
                left = None if give_up is None else give_up - monotonic()
                is_turn = waiting.wait_until(
                    self._caller,
                    wait_id,
                    reservations.TOPIC,
                    lambda tx: not reservations.ahead_of(tx, wait_id),
                    left,
                )
                with self._hub.write() as tx:
                    if not (ahead := reservations.ahead_of(tx, wait_id)):
                        return self._grant(tx, wait_id, terms, targets, repositories)
                    if not is_turn:
                        why = refusals.describe(tx, ahead, self._caller.reach)
                        raise TimedOut(
                            f"Time ran out, and nothing was reserved. {why}", **refusals.details(tx, ahead)
                        )
        finally:
            self._hub.retry_cleanup(lambda tx: waits.end(tx, wait_id))

    def _grant(
        self,
        tx: Transaction,
        wait_id: int,
        terms: ReservationTerms,
        targets: list[FileTarget],
        repositories: dict[str, str],
    ) -> list[Reservation]:
        granted = reservations.grant(
            tx, wait_id, terms, sessions.main_session(tx, self._me, self._caller.session_id)
        )
        waits.end(tx, wait_id)
        return [
            reservations.as_record(
                tx,
                reservation,
                edits.warn_of_other_checkouts(tx, self._me, target, repositories.get(target.root)),
            )
            for reservation, target in zip(granted, targets, strict=True)
        ]

    @operation("agent", nothing="Nothing was reserved there.")
    def release(self, paths: Paths | None = None, *, force: bool = False) -> list[Reservation]:
        """End your reservations: all of them, or those at or beneath these paths.

        paths: In any spelling.
        force: Break every agent's reservations that touch these paths. For the person only.
        """
        targets = self._targets(paths) if paths else None
        if force:
            self._caller.require_user("Breaking a reservation")
            if not targets:
                raise Invalid("Name the paths whose reservations to break.")
        with self._hub.write() as tx:
            ending = reservations.held_within(tx, self._me, targets)
            near = reservations.overlapping(tx, [target.pattern for target in targets or ()])
            others = [
                reservation
                for reservation in near
                if reservation.agent_id != self._me and reservation.wait_id is None
            ]
            if others and not (ending or force):
                raise refusals.conflict(tx, others, self._caller.reach)
            if near and not (ending or others):
                raise Invalid(f"That is part of your reservation of {near[0].path}. Release that instead.")
            broken = others if force else []
            reservations.release(tx, ending, None, "released")
            reservations.force_release(tx, broken, self._me)
            return [reservations.as_record(tx, reservation) for reservation in ending + broken]

    @operation("agent", nothing="No other agent has reserved that.")
    def check(self, paths: Paths | None = None, *, staged: bool = False) -> list[Reservation]:
        """Fail, naming the holder, if another agent's reservation keeps you out of these paths.

        paths: Files, folders or globs.
        staged: The files that git would commit here.
        """
        if not paths and not staged:
            raise Invalid("Give the paths to check, or --staged.")
        targets = self._targets(paths or [])
        if staged:
            from tenfour.git import git_cli

            root = checkout.root(self._caller.folder)
            targets += [spelling.of_file(f"{root}/{name}") for name in git_cli.staged(root)]
        with self._hub.read() as tx:
            if barring := reservations.blocking_edit(tx, self._me, targets):
                raise refusals.conflict(tx, barring, self._caller.reach)
        return []

    @operation("agent", nothing="Nothing is reserved.")
    def reservations(self) -> list[Reservation]:
        """List every agent's reservations, and those queued for."""
        with self._hub.read() as tx:
            reserved = reservations.select(tx, "1")
            return [
                reservations.as_record(tx, reservation)
                for reservation in reserved
                if self._reaches(reservation.path)
            ]

    @operation(
        "agent", nothing="No conflicts between the checkouts of agents that are live or hold reservations."
    )
    def conflicts(self) -> list[MergeConflict]:
        """Show which live agents' checkouts would fail to merge now, uncommitted changes included."""
        return [
            conflict
            for conflict in merge_conflicts.among_agents(self._hub)
            if any(self._reaches(root) for root in conflict.checkouts)
        ]

    def _reaches(self, path: str) -> bool:
        """A token reaches only the server's checkout."""
        if not self._hub.store.token_id:
            return True
        root = checkout.root(self._caller.folder).rstrip("/")
        return f"{path}/".startswith(f"{root}/")

    def _targets(self, paths: Paths) -> list[FileTarget]:
        typed = [paths] if isinstance(paths, str) else paths
        if len(typed) > limits.PATHS:
            raise Invalid(
                f"That is over the limit of {limits.PATHS:,} paths at once. Use a folder or a glob."
            )
        targets = [spelling.parse(self._caller.folder, text) for text in typed]
        if not all(self._reaches(target.path) for target in targets):
            self._caller.require_local("A path outside the server's checkout")
        return list({target.path.rstrip("/"): target for target in targets}.values())
