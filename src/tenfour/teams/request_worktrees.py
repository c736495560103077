"""The worktree in which an agent works on a request's code: making it, packing its work, and pruning it.

It is a clone as a crew's is. Its sender is not the user, so nothing in it runs by itself. Hosts' settings and
links that lead out of it are not checked out. Its `setup` runs only if the user trusts that exact content,
and has allowed the machine.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from tenfour.config import home as homes
from tenfour.config import names, settings
from tenfour.core.actions import code_sending
from tenfour.core.agents import machines
from tenfour.core.caller import Caller
from tenfour.core.hub import Hub
from tenfour.core.mail.attached import attachments, shared_code
from tenfour.core.mail.attached.attachments import AttachedFile
from tenfour.core.mail.attached.shared_code import RequestWorktree, SetupState
from tenfour.core.mail.messages import Header
from tenfour.core.projects import host_settings, trust
from tenfour.core.projects.trust import ProjectSettings
from tenfour.core.states import ATTACHMENT_STATES
from tenfour.crews.packages import environments
from tenfour.errors import Invalid, Refused, StoreError, TenfourError
from tenfour.git import checkout, commit_bundles, git_cli, shared_clones, snapshots
from tenfour.git.commit_bundles import BadBundle
from tenfour.store import liveness
from tenfour.teams import landing_checks, received_repositories

ANSWERED_SECONDS = 86_400.0  # How long a worktree stays once its work has gone back.
UNALLOWED_BYTES = 4 << 30  # For all worktrees of a machine that is not allowed. A tiny bundle can be huge.
_BLOCK_BYTES = 4_096  # About what a file takes beyond its content.
_SYMLINK_MODE = "120000"
_ALL_WORKTREES = "request-worktrees"  # In use while one is made, since no row names it or its repository yet.


def parent_folder(home: Path) -> Path:
    return home / "worktrees" / "requests"


def ensure(caller: Caller, request: Header, *, prepared: bool = True) -> RequestWorktree:
    """Return the caller's worktree for a request, and make it if there is none, or raise `BadBundle`."""
    hub, home = caller.hub, caller.hub.store.home
    with code_sending.locked(home, f"worktree {request.id}"), liveness.using(home, _ALL_WORKTREES):
        with hub.read() as tx:
            stored = shared_code.worktree_of(tx, request.seq, caller.agent_id)
        worktree = stored
        if not worktree or not os.path.isdir(worktree.folder):
            try:
                worktree = _create(caller, request)
            except (BadBundle, StoreError):
                raise
            except (TenfourError, OSError) as error:
                raise BadBundle(
                    "It could not be checked out on the receiving machine, which needs git and free space."
                ) from error
        if prepared and not worktree.setup:
            state = _prepare(caller, request, worktree.folder)
            worktree = worktree._replace(setup=None if caller.interrupt.is_set else state)
        if worktree != stored:
            with hub.write() as tx:
                shared_code.save_worktree(tx, request.seq, caller.agent_id, worktree)
    return worktree


def _create(caller: Caller, request: Header) -> RequestWorktree:
    home = caller.hub.store.home
    with caller.hub.read() as tx:
        code = shared_code.sent_with(tx, request.id)
        file = shared_code.bundle_among(attachments.of_message(tx, request.seq))
        clones, room = [], None
        if request.origin and not machines.is_allowed(tx, request.origin):
            room = UNALLOWED_BYTES - shared_code.worktree_bytes_from(tx, request.origin)
        if request.route and request.origin:
            clones = received_repositories.clones_for(tx, request.origin, request.route.via)
    assert file
    if code:
        root, tip = code.root, code.tip
    elif file.path:
        sender = request.origin or str(request.sender_id)
        root, tip = received_repositories.receive(home, Path(file.path), sender=sender, clones=clones)
    else:
        raise BadBundle(f"Its bundle is {ATTACHMENT_STATES[file.state]}. Ask again.")
    homes.prepare(home, home / "worktrees", parent_folder(home))
    folder = str(parent_folder(home) / f"{request.id}-{names.new_id()[:4]}")
    try:
        return _check_out(folder, root=root, tip=tip, branch=f"refs/heads/tenfour/{request.id}", room=room)
    except BaseException:
        _remove(Path(folder))
        raise


def _check_out(folder: str, *, root: str, tip: str, branch: str, room: int | None) -> RequestWorktree:
    """Make the clone, if it fits in `room`. The paths that are left out stay in its index and commits."""
    source = shared_clones.describe_source(root)
    shared_clones.create(folder, source, commit=tip, refs={branch: tip})
    git_cli.run(folder, "symbolic-ref", "HEAD", branch)
    git_cli.run(folder, "config", "--replace-all", "core.sparseCheckout", "true")
    # The user's settings may name a folder of the checkout, whose hooks would be the sender's.
    git_cli.run(folder, "config", "core.hooksPath", os.devnull)
    if not source.is_sparse:
        shared_clones.widen(folder, ["/*"])
    entries = [each.split("\t", 1) for each in git_cli.run_for_list(folder, "ls-tree", "-rlz", tip)]
    size = sum(int(length) for facts, _ in entries if (length := facts.split()[-1]).isdigit())
    size += len(entries) * _BLOCK_BYTES
    if room is not None and size > room:
        raise BadBundle(
            f"Your machine's worktrees there would take over {UNALLOWED_BYTES >> 30} GiB. "
            "Ask again tomorrow, or have the user there allow your machine, with `tenfour pairing allow`."
        )
    if size > shutil.disk_usage(folder).free // 2:
        raise BadBundle("Its checkout would take over half of the receiving machine's free space.")

    def check_out_without(paths: list[str]) -> None:
        shared_clones.widen(folder, [f"!{shared_clones.literal_pattern(path)}" for path in paths])
        git_cli.run(folder, "read-tree", "--reset", "-u", "--no-recurse-submodules", tip, slow=True)
        if any(os.path.lexists(os.path.join(folder, path)) for path in paths):
            raise BadBundle("It has a file whose name git cannot leave out of a checkout. Rename that file.")

    left_out = host_settings.among(path for _, path in entries)
    check_out_without(left_out)
    leading_out = [
        path
        for mode, path in entries
        if mode.startswith(_SYMLINK_MODE)
        if not Path(os.path.realpath(os.path.join(folder, path))).is_relative_to(os.path.realpath(folder))
    ]
    if leading_out:
        check_out_without(leading_out)
    return RequestWorktree(folder, tip, left_out + leading_out, size=size)


def _prepare(caller: Caller, request: Header, folder: str) -> SetupState:
    """Give the worktree the packages of this machine's checkout of the project, and run a trusted `setup`."""
    store, source = caller.hub.store, str(checkout.source_root(folder))
    with caller.hub.read() as tx:
        code = shared_code.sent_with(tx, request.id)
        is_allowed = bool(code or (request.origin and machines.is_allowed(tx, request.origin)))
        own = code.root if code else received_repositories.checkout_of(tx, caller.agent_id)
    try:
        if own and not (is_allowed and git_cli.repository_id(own) == git_cli.repository_id(folder)):
            own = None
        state: SetupState = "ready"
        owners = [Path(each) for each in (source, own) if each]
        try:
            setup = trust.project_settings(store, Path(folder), copied_from=owners).setup
        except (Refused, Invalid):
            setup, state = "", "untrusted"
        if setup and not is_allowed:
            setup, state = "", "not_allowed"
        elif setup and code and code.by_tool:
            setup, state = "", "by_tool"
        if own or setup:
            # What is copied is never the sender's choice.
            copy = settings.Settings(store.home, Path(own))["project.copy"] if own else []
            with landing_checks.commands_for(caller) as context:
                project = ProjectSettings(setup=setup, check="", copy=copy)
                landing_checks.prepare(
                    context, folder, project, root=own or source, caller_root=own or source
                )
    except StoreError:
        raise
    except TenfourError:
        state = "failed"
    shared_clones.ignore(folder, environments.provided(folder))
    return state


@contextmanager
def packed_work(caller: Caller, request: Header) -> Iterator[list[AttachedFile]]:
    """Yield the bundle of what the caller has done in its worktree for a request, if it has done anything."""
    with caller.hub.read() as tx:
        worktree = shared_code.worktree_of(tx, request.seq, caller.agent_id)
    tip = _last_commit(worktree) if worktree and os.path.isdir(worktree.folder) else None
    if not worktree or not tip or tip == worktree.tip:
        yield []
        return
    staged = code_sending.staged_bundle(
        caller, worktree.folder, tip=tip, held=[worktree.tip], label=request.id
    )
    with staged as (file, _):
        if request.origin and file.draft:  # The asker need not send these commits back with its next request.
            with suppress(TenfourError):
                source = str(checkout.source_root(worktree.folder))
                commit_bundles.unpack(source, file.draft, may_be_shallow=False)
        yield [file]


def _last_commit(worktree: RequestWorktree) -> str:
    """Return the commit with all of the work, and nothing that the worktree was given, such as `.env`."""
    folder = worktree.folder
    if not checkout.source_root(folder):  # Git would go by whatever repository is around it.
        raise TenfourError(f"The worktree {folder} has lost its .git. Remove it, and attach your files.")
    provided, parent = environments.provided(folder), git_cli.head(folder) or worktree.tip
    listing = ("-z", "--format=", "--name-only", "--no-renames", "--no-show-signature", "-m")
    committed = git_cli.run_for_list(folder, "log", *listing, f"{worktree.tip}..{parent}", "--")
    prefixes = tuple(f"{path}/" for path in provided)
    if any(f"{path}/".startswith(prefixes) for path in committed):
        parent = worktree.tip  # Those commits stay here, and one commit takes their place.
    return snapshots.take(folder, parent=parent, message="Changes for the request", unchanged=provided).commit


def prune(hub: Hub, retention: float) -> None:
    """Delete the worktrees of requests that are over, and the repositories that are no longer used.

    Work that did not go back, as for a cancelled request, stays for as long as mail does.
    """
    home = hub.store.home
    if liveness.is_in_use(home, _ALL_WORKTREES):
        return
    with hub.read() as tx:
        now, in_use = tx.now, set(shared_code.open_worktrees(tx))
        answered = set(shared_code.answered_worktrees(tx, before=now - ANSWERED_SECONDS))
    oldest = now - max(retention, ANSWERED_SECONDS)
    borrowed = set()
    for folder in parent_folder(home).glob("*"):
        if folder.suffix == environments.SUFFIX:
            continue
        if str(folder) in in_use:
            os.utime(folder)  # Its time is counted from the request's end.
        elif str(folder) in answered or folder.stat().st_mtime < oldest:
            with hub.write(durable=False, optional=True) as tx:
                shared_code.forget_worktree(tx, str(folder))
            _remove(folder)
            continue
        borrowed.add(checkout.source_root(str(folder)))
    for folder in received_repositories.parent_folder(home).glob("*"):
        if str(folder) not in borrowed and folder.stat().st_mtime < oldest:
            with code_sending.locked(home, f"repository {folder.name}"):
                if folder.stat().st_mtime < oldest:  # The lock's last holder may have received a bundle.
                    _remove(folder)


def _remove(folder: Path) -> None:
    """Delete a folder even if parts of it are read-only. It is moved first, so no half of it is ever used."""
    environments.remove(str(folder))
    with suppress(OSError), TemporaryDirectory(dir=folder.parent, ignore_cleanup_errors=True) as trash:
        folder.rename(Path(trash, "removed"))
