"""Packing a caller's code for a request, and taking the answer's commits into its repository.

The caller's files, index, stash and branches stay as they are. Its repository gains objects, a ref under
`refs/tenfour/sent/` for as long as the request is kept, and the answer's branch.
"""

import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from tenfour.config import home as homes
from tenfour.config import limits, names
from tenfour.core.actions import attachable, attaching
from tenfour.core.agents import addresses, machines
from tenfour.core.caller import Caller
from tenfour.core.hub import Hub
from tenfour.core.mail import commit_queries, messages, outbox
from tenfour.core.mail.attached import attachments, shared_code
from tenfour.core.mail.attached.attachments import AttachedFile
from tenfour.core.mail.attached.shared_code import FOLDER, CodeContents, SentCode
from tenfour.core.mail.commit_queries import CommitQuery
from tenfour.core.mail.messages import Header
from tenfour.errors import Invalid, Refused, TenfourError
from tenfour.git import checkout, commit_bundles, git_cli, snapshots
from tenfour.git.snapshots import CheckoutSnapshot
from tenfour.store import liveness
from tenfour.store.database import Transaction
from tenfour.system import FileLock

LOCK_SECONDS = 3_600.0
REPLY_SECONDS = 15.0
SCRATCH = "scratch"
SENT_REFS = "refs/tenfour/sent"
RECENT_COMMITS, RECENT_SENDS = 200, 50


def snapshot_of(caller: Caller, *, unchanged: Sequence[str]) -> CheckoutSnapshot:
    """Commit the caller's current work, or say why it cannot be sent."""
    root = root_of(caller)
    if not checkout.is_git(root):
        raise Invalid(f"Sending code needs a git repository, and {caller.folder} is in none. Attach files.")
    git_cli.require_version(root)
    if caller.is_tool and Path.home().resolve().is_relative_to(root):
        raise Refused(
            "This repository holds the user's whole folder, so a tool does not send it. Attach files."
        )
    home = caller.hub.store.home.resolve()
    if home.is_relative_to(root) and not git_cli.is_ignored(root, str(home)):
        raise Refused(f"Tenfour's home, {home}, would be sent with the code. Add it to .gitignore.")
    uncommitted = git_cli.uncommitted(root) if caller.is_tool else {}
    withheld = [path for path in uncommitted if attachable.is_named_as_secret(os.path.basename(path))]
    snapshot = snapshots.take(
        root, parent=git_cli.head(root), message="Uncommitted changes", unchanged=[*unchanged, *withheld]
    )
    return snapshot._replace(left_out=[*snapshot.left_out, *withheld])


def root_of(caller: Caller) -> str:
    return checkout.root(os.path.realpath(caller.folder))


def earlier_bundle(caller: Caller, key: str | None) -> AttachedFile | None:
    """Return the bundle that was sent under this key, since a retry would pack different bytes."""
    with caller.hub.read() as tx:
        earlier = messages.by_key(tx, caller.agent_id, key) if key else None
        file = shared_code.bundle_among(attachments.of_message(tx, earlier.seq)) if earlier else None
    return AttachedFile(file.name, file.size, file.sha256) if file else None


@contextmanager
def packed(
    caller: Caller, to: str, snapshot: CheckoutSnapshot, *, wants_branch: bool = True
) -> Iterator[AttachedFile]:
    """Yield the bundle that gives `to` this snapshot of the caller's repository, ready to attach."""
    root, label = root_of(caller), names.new_id()
    held = _held_by(caller, to, root=root, tip=snapshot.commit)
    if held is None:  # On this machine, a worktree borrows the repository's own objects.
        held = [snapshot.commit]
    with staged_bundle(caller, root, tip=snapshot.commit, held=held, label=label) as (file, commits):
        if commits and snapshot.changed:
            commits -= 1
        code = SentCode(
            sha256=file.sha256,
            root=root,
            tip=snapshot.commit,
            ref=f"{SENT_REFS}/{label}",
            by_tool=caller.is_tool,
            wants_branch=wants_branch,
            contents=CodeContents(commits, snapshot.changed, snapshot.left_out),
        )
        with caller.hub.write() as tx:
            shared_code.add_sent(tx, caller.agent_id, code)
        git_cli.run(root, "update-ref", code.ref, code.tip)
        yield file


@contextmanager
def staged_bundle(
    caller: Caller, root: str, *, tip: str, held: Sequence[str], label: str
) -> Iterator[tuple[AttachedFile, int]]:
    """Yield a bundle as a file to attach, with the number of its commits."""
    with scratch_file(caller.hub.store.home) as path:
        commits = commit_bundles.write(root, path, tip=tip, held=held, label=label)
        if (size := path.stat().st_size) > limits.ATTACHMENT_BYTES:
            raise Invalid(
                f"The code that the other side lacks takes {size >> 20:,} MiB, and the limit is "
                f"{limits.ATTACHMENT_BYTES >> 20}. Have git ignore large files, or send from a shallow clone."
            )
        with attaching.staged(caller._replace(is_tool=False), [str(path)]) as [file]:
            path.unlink()
            yield file, commits


@contextmanager
def scratch_file(home: Path) -> Iterator[Path]:
    """Yield a path at which to write a bundle."""
    folder = home / FOLDER / SCRATCH / names.new_id()
    with liveness.using(home, folder.name):
        homes.prepare(home, home / FOLDER, folder.parent, folder)
        try:
            yield folder / shared_code.BUNDLE
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def locked(home: Path, name: str) -> Iterator[None]:
    """Keep other processes away from one repository or worktree. Names share a fixed number of lock files."""
    homes.prepare(home, home / FOLDER, locks := home / FOLDER / "locks")
    kind, _, _ = name.partition(" ")
    file = locks / f"{kind}-{hashlib.sha256(name.encode()).hexdigest()[:2]}"
    with closing(FileLock(file, LOCK_SECONDS)) as lock, lock:
        yield


def _held_by(caller: Caller, to: str, *, root: str, tip: str) -> list[str] | None:
    """Return the commits that every machine which gets the request has, or None if it stays on this one."""
    hub = caller.hub
    with hub.read() as tx:
        target = addresses.resolve(tx, to, by=caller)
        if not (route := outbox.route(tx, addresses.of_agent(tx, caller.agent_id), target, None)):
            return None
        asked = [route.toward] if route.toward else machines.in_channel(tx, route.via)
        for key in asked:
            if not machines.supports(tx, key, "attachments"):
                raise Refused(
                    f"Nothing was sent, since the Tenfour on {machines.label(tx, key)} is too old to take "
                    "code. Upgrade it, or ask an agent on another machine."
                )
        if not (asked and all(machines.is_online(tx, key) for key in asked)):
            return []
    query = CommitQuery(names.new_id(), "", route.via, commit_bundles.repository_key(root), _known(root, tip))
    with hub.write(durable=False) as tx:
        for key in asked:
            commit_queries.add(tx, query._replace(machine=key), is_incoming=False)

    def is_answered(tx: Transaction) -> bool:
        return all(each.held is not None for each in commit_queries.outgoing(tx, query.id))

    hub.wait(commit_queries.TOPIC, is_answered, REPLY_SECONDS, caller.interrupt)
    with hub.write(durable=False) as tx:
        replies = [set(each.held or ()) for each in commit_queries.outgoing(tx, query.id)] or [set()]
        commit_queries.remove(tx, query.id)
    if caller.interrupt.is_set:
        raise TenfourError("Nothing was sent, since the call was stopped.")
    return [commit for commit in query.commits if all(commit in held for held in replies)]


def _known(root: str, tip: str) -> list[str]:
    """Choose the commits to ask about: earlier sends, the latest ancestors, and a spread of older ones."""
    listing = ("--format=%(objectname)", "--sort=-committerdate", f"--count={RECENT_SENDS}", SENT_REFS)
    sent = git_cli.run_for_line(root, "for-each-ref", *listing).split()
    history = git_cli.run_for_line(root, "rev-list", tip, "--", slow=True).split()
    older = history[RECENT_COMMITS:]
    step = len(older) // (commit_queries.MOST_COMMITS - RECENT_COMMITS - RECENT_SENDS) + 1
    return list(dict.fromkeys([*sent, *history[:RECENT_COMMITS], *older[::step]]))


def collect(hub: Hub, request: Header) -> SentCode | None:
    """Take in the commits of a request's answer, if they are here, and return what came of its code.

    Only a granted answer has files, so the commits of an attempt that was superseded never get this far.
    """
    with locked(hub.store.home, f"answer {request.id}"):
        return _collect(hub, request)


def _collect(hub: Hub, request: Header) -> SentCode | None:
    with hub.read() as tx:
        code = shared_code.sent_with(tx, request.id)
        file = shared_code.bundle_among(attachments.of_message(tx, request.seq, "answer"))
    if not code or code.returned or not file or not file.path:
        return code
    commit = branch = problem = None
    try:
        returned = commit_bundles.unpack(code.root, Path(file.path), may_be_shallow=False)
        if code.wants_branch:
            branch = _add_branch(code.root, f"tenfour/{request.id}", returned)
        commit = returned
    except (TenfourError, OSError) as error:
        problem = f"{error} To try again: tenfour show {request.id}"
    with hub.write() as tx:
        shared_code.record_return(tx, code, commit=commit, branch=branch, problem=problem)
        return shared_code.sent_with(tx, request.id)


def _add_branch(root: str, name: str, commit: str) -> str:
    """Create a branch, and return its name. One that exists is never moved."""
    for candidate in (name, name.replace("/", "-")):  # A branch named tenfour is in the way of the first.
        ref = f"refs/heads/{candidate}"
        git_cli.run(root, "update-ref", ref, commit, "", accept=(0, 1, 128))
        if git_cli.run_for_line(root, "rev-parse", "--quiet", "--verify", ref, accept=(0, 1)) == commit:
            return candidate
    raise TenfourError(f"Git could not create the branch {name}, at the commit {commit[:12]}.")


def prune(hub: Hub) -> None:
    """Delete the bundles that killed processes left, and the refs of code whose request is not kept."""
    for folder in (hub.store.home / FOLDER / SCRATCH).glob("*"):
        if not liveness.is_in_use(hub.store.home, folder.name):
            shutil.rmtree(folder, ignore_errors=True)
    with hub.write(durable=False, optional=True) as tx:
        unused = shared_code.take_unused(tx)
    for root, ref in unused:
        if checkout.is_git(root):
            with suppress(TenfourError):
                git_cli.run(root, "update-ref", "-d", ref)
