"""The upkeep of a home that spans the layers: noticing a restore, hourly pruning, and reviving the daemon.

No timer runs these. Each process opens its first hub with `open_hub`, and one that lives for long calls
`prune_if_due` as it goes. Flows, schedules and links are imported only when they have something to do, since
every command passes through here.
"""

import os
from contextlib import closing, suppress
from pathlib import Path

from tenfour.config.home import DATABASE
from tenfour.core import maintenance
from tenfour.core.agents import identity, residents
from tenfour.core.home_wide import home_state
from tenfour.core.hub import Hub
from tenfour.core.mail import notices, outbox
from tenfour.core.mail.attached import shared_code
from tenfour.errors import Invalid, StoreError
from tenfour.store import database
from tenfour.store.database import Transaction
from tenfour.store.failures import DiskFull

_RESTORED = (
    "This home was restored from a backup, or copied. What happened since is undone, so unread "
    "mail may have been handled already, and an unfinished run's `once` steps need --rerun."
)
LIGHT_CACHE_KIB = 256

_is_light = False


def keep_process_light() -> None:
    """Keep a small cache of the store from here on, and leave pruning to a child process.

    A process that lasts as long as a session would otherwise keep 2 MB of pages after one search, and the
    5 to 20 MB of code that pruning imports.
    """
    global _is_light
    _is_light = True


def prune_as_child(home: str) -> int:
    """Be that child process, and return its exit status."""
    from tenfour.config import log_file

    log_file.start("prune", home)
    with suppress(StoreError, Invalid), closing(Hub(Path(home), Path(home))) as hub:
        _prune_hourly(hub)
    return 0


def open_hub(home: Path, folder: Path, token: str | None = None, *, urgent: bool = False) -> Hub:
    """Open a hub. Then act on a restore, prune if that is due, and revive a daemon that has died."""
    if _is_light and not os.path.exists(home / DATABASE):
        _run_pruning_child(home)  # A new home is due anyway, and running its migrations takes memory too.
    hub = Hub(home, folder, token, urgent=urgent)
    try:
        if _is_light:
            hub.store.limit_cache(LIGHT_CACHE_KIB)
        hub.restore_notice = _handle_restore(hub)
        _prune_hourly(hub)
        hub.revive_daemon()
    except BaseException:
        hub.close()
        raise
    return hub


def prune_if_due(hub: Hub) -> None:
    """Prune, and revive the daemon, if this hub has not checked for an hour. Call it outside any transaction.

    It makes no query within that hour. It raises nothing, since the caller's own work is already done.
    """
    if abs(database.clock() - hub.last_prune_check) > maintenance.PRUNE_SECONDS:
        with suppress(StoreError, Invalid):
            _prune_hourly(hub)
        hub.revive_daemon()


def _prune_hourly(hub: Hub) -> None:
    with hub.read() as tx:
        hub.last_prune_check = tx.now
        if hub.is_urgent or not maintenance.is_prune_due(tx):
            return
    if not _is_light:
        _prune(hub)
    elif hub.store.is_in_place():  # The child opens what is at that path, and would make a deleted home anew.
        _run_pruning_child(hub.store.home)


def _run_pruning_child(home: Path) -> None:
    import subprocess

    from tenfour.system import programs

    command, null = [*programs.PYTHON, "-m", "tenfour", "_prune", str(home)], subprocess.DEVNULL
    with suppress(OSError):  # Pruning stays due, so the next process tries again.
        subprocess.run(command, stdin=null, stdout=null, stderr=null)


def _prune(hub: Hub) -> None:
    from tenfour.core.home_wide import saved_environments
    from tenfour.core.mail.attached import readable_copies
    from tenfour.crews.branches import kept_files
    from tenfour.flows.runs import run_store
    from tenfour.remote import handoff_records

    settings = hub.settings.reloaded()
    with hub.write(durable=False, optional=True) as tx:
        identity.user(tx)  # In a new home, this keeps the login name for the user.
        maintenance.prune(tx, settings)
        run_store.prune(tx, tx.now - settings.retention)
        handoff_records.prune(tx, tx.now - settings.retention)
        maintenance.prune_old_records(tx, settings)
        hub.store.liveness.remove_dead()
    hub.store.notifier.notify()  # Notifying everyone removes the listeners of dead processes.
    with suppress(DiskFull):
        saved_environments.delete_unused(hub.store)
    with suppress(DiskFull, OSError):
        kept_files.prune(hub, settings.retention)
    readable_copies.delete_abandoned(hub.store.home)
    if (hub.store.home / shared_code.FOLDER).exists():
        from tenfour.teams import code_requests

        with suppress(DiskFull, OSError):
            code_requests.prune(hub, settings.retention)


def _handle_restore(hub: Hub) -> str | None:
    """If the home was restored, suspend what may be out of date. Return the notice that the user is sent."""
    with hub.read() as tx:
        if home_state.file_id(tx) == hub.store.file_id:
            return None

    from tenfour.core import backups

    with hub.store.write() as tx:  # `hub.write` would first expire things by the old state.
        if not backups.adopt_file(tx, hub.store.file_id):
            return None
        notice = "\n- ".join([_RESTORED, *_suspend_after_restore(tx)])
        notices.send_to_user(tx, hub.settings, notice)
        notices.report_held_mail(tx, hub.settings)
    return notice


def _suspend_after_restore(tx: Transaction) -> list[str]:
    """Have each layer suspend its part, and return the steps that the user now has to decide on."""
    import shlex

    from tenfour.core import backups
    from tenfour.core.projects import trust
    from tenfour.flows.definition import catalog
    from tenfour.flows.runs import run_store
    from tenfour.links import pairing
    from tenfour.schedules import timetable

    backups.suspend_after_restore(tx)
    run_store.mark_restored(tx)
    pairing.pause_after_restore(tx)
    steps = backups.withdraw_permissions(tx)
    for file in catalog.forbid_all(tx):
        steps.append(f"If tools may still start this flow, run `tenfour flow allow {shlex.quote(file)}`.")
    if trust.withdraw_all(tx):
        steps.append("In each project whose commands you still trust, run `tenfour trust` again.")
    steps += pending_restore_steps(tx)
    if timetable.exists(tx) or residents.list_all(tx):
        steps.append(
            "Schedules and residents are as they were. See `tenfour schedule list` and `tenfour agent list`."
        )
    return steps


def pending_restore_steps(tx: Transaction) -> list[str]:
    """Say what a restore has suspended and the user has not yet decided on, each with its commands."""
    from tenfour.core import backups

    steps = backups.pending_restore_steps(tx)
    if outbox.has_links(tx):
        from tenfour.links import pairing

        steps += pairing.paused_notices(tx)
    return steps


def change_stamp(tx: Transaction) -> str:
    """Return a short text that changes whenever something that the control room shows does."""
    import zlib

    from tenfour.core.views import room_views
    from tenfour.flows.runs import run_store
    from tenfour.links import pairing

    markers = [room_views.change_marker(tx), run_store.change_marker(tx), pairing.change_marker(tx)]
    return f"{zlib.crc32(repr(markers).encode()):08x}"
