"""Compares a checkout's branch, commits and stashes before and after a command.

That tells who made each commit and stash. It also catches what could not be predicted: when a script drops a
peer's commit or stash, both agents are told how to get it back. When the branch changes, everyone in the
checkout is told. Git is run only if the reflog has grown and agents have made commits there, or if the
command may delete or move a branch.
"""

import re
from contextlib import suppress
from typing import Any, NamedTuple

from tenfour.config import limits
from tenfour.core import feed
from tenfour.core.agents import addresses, identity
from tenfour.core.caller import Caller
from tenfour.core.files import edits, observed_calls, paths
from tenfour.core.files.edits import OpenEdit
from tenfour.core.mail import notices
from tenfour.core.projects import git_authors
from tenfour.core.projects.git_authors import ObjectKind
from tenfour.errors import TenfourError
from tenfour.git import checkout, git_cli, trial_merge
from tenfour.guards import destructive_git, ownership
from tenfour.guards.effects import Effect, GitEffect
from tenfour.store.database import Transaction

REBASED_COMMITS = 1_000  # A pull may bring many more, but the rebased ones are the newest.

_STASH_REMOVALS = {"git stash pop", "git stash drop", "git stash clear", "git stash branch"}
_REWRITES = {"git commit", "git reset"}
_SWITCHES = {"git checkout", "git switch"}
_MOVES_BRANCHES = re.compile(
    r"\b(?:branch|checkout|switch)\b[^|;&\n]{0,200}?\W(?:-[a-z]*[BCDMf][a-z]?|--force)\b|\bupdate-ref\b"
)
_RESTORE: dict[ObjectKind, str] = {"commit": "git cherry-pick", "stash": "git stash store -m recovered"}


class GitState(NamedTuple):
    root: str
    branch: str
    reflog_length: int
    stashes: list[str]
    commands: list[str]
    """The git commands that the call is expected to run there."""
    tips: dict[str, str]
    """The last commit of each branch, if the call may delete or move one."""


def before(effects: list[Effect], folder: str, command: str) -> list[dict[str, Any]]:
    """Return, as JSON values, the state of each checkout that a command runs in."""
    commands: dict[str, list[str]] = {checkout.root(paths.resolved(folder)): []}
    for effect in effects:
        if isinstance(effect, GitEffect):
            commands.setdefault(destructive_git.root_of(effect), []).append(effect.command)
    with_tips = bool(_MOVES_BRANCHES.search(command))
    roots = filter(checkout.is_git, commands)
    return [_state(root, commands[root], with_tips=with_tips)._asdict() for root in roots]


def after(caller: Caller, states: list[dict[str, Any]]) -> None:
    """Record and report what has changed since `before`. Call it outside any transaction."""
    for old in (GitState(**state) for state in states):
        new = _state(old.root, old.commands, with_tips=bool(old.tips))
        if new == old or not checkout.is_git(old.root):
            continue
        commits = [each[0] for each in checkout.commits(old.root, old.reflog_length, new.reflog_length)]
        switched = new.branch != old.branch and not _stayed_detached(old, new)
        left_head = {} if switched else _lost_commits(caller, old, new)
        lost = left_head | _lost_with_branches(caller, old, new)
        peers = destructive_git.peers_by_checkout(caller).get(old.root, set()) if switched else set()
        with caller.hub.write(durable=False) as tx:
            certain = "git commit" in old.commands
            git_authors.record(tx, caller.agent_id, "commit", commits, root=old.root, certain=certain)
            _compare_stashes(tx, caller.agent_id, old, new)
            for commit, author in lost.items():
                expected = commit not in left_head or not _REWRITES.isdisjoint(old.commands)
                if author == caller.agent_id or _is_callers_doing(tx, author, expected=expected):
                    _report_loss(tx, caller.agent_id, "commit", commit, author=author, root=old.root)
            _announce_switch(tx, caller.agent_id, peers, old, new)
        # This comes last, since one command may both commit and rebase.
        if rebased := _rebased_commits(caller, old, new):
            with caller.hub.write(durable=False) as tx:
                for commit, author in rebased.items():
                    git_authors.record(tx, author, "commit", [commit], root=old.root, certain=True)


def record_committed(tx: Transaction, root: str, owner_id: str, committed: list[OpenEdit]) -> None:
    """Stop watching an agent's edits that are in a commit, unless a peer's command may have made it.

    That peer is free to drop its commit again. So the owner is told, and the edits stay watched until the
    owner makes a commit on top, which no peer may drop.
    """
    calls = [
        call
        for call in observed_calls.in_checkout(tx, root)
        if call.is_shell and call.state in ("running", "background")
    ]
    own = [call for call in calls if owner_id in identity.lineage(tx, call.agent_id)]
    peer_ids = sorted({call.agent_id for call in calls if call not in own})
    owner_commits = any(
        root in edits.expected_changes(tx, call.session_id, call.call_id).commits_in for call in own
    )
    files = []
    for edit in committed:
        path = paths.storable(edit.path)
        subject = f"committed {path} {edit.time}"
        if owner_commits or not (peer_ids or edits.was_warned(tx, owner_id, subject)):
            edits.mark_committed(tx, edit)
        elif edits.mark_warned(tx, owner_id, subject):
            files.append(paths.for_display(path, root))
    if files:
        peers = limits.abridge([addresses.name_of(tx, peer_id) for peer_id in peer_ids], ", ")
        text = (
            f"While a command of {peers} ran, {root} moved to a commit that changes files you had edited: "
            f"{limits.abridge(files, ', ')}. If you did not commit them, check `git log`."
        )
        notices.send(tx, owner_id, text)


def _state(root: str, commands: list[str], *, with_tips: bool) -> GitState:
    return GitState(
        root=root,
        branch=checkout.branch(root),
        reflog_length=checkout.reflog_length(root),
        stashes=checkout.stashes(root),
        commands=commands,
        tips=_by_branch(root, "objectname") if with_tips else {},
    )


def _by_branch(root: str, field: str) -> dict[str, str]:
    with suppress(TenfourError):
        return git_cli.refs(root, "refs/heads", field=field)
    return {}


def _stayed_detached(old: GitState, new: GitState) -> bool:
    """Return whether it was on no branch, where each commit changes the name, and still is."""
    head = checkout.head_at(old.root, old.reflog_length)
    with suppress(TenfourError):
        return head[:8] == old.branch and (git_cli.head(old.root) or "")[:8] == new.branch
    return False


def _authors_if_head_moved(caller: Caller, old: GitState, new: GitState) -> dict[str, str]:
    if new.reflog_length <= old.reflog_length:
        return {}
    with caller.hub.read() as tx:
        return git_authors.of_commits(tx, old.root)


def _rebased_commits(caller: Caller, old: GitState, new: GitState) -> dict[str, str]:
    """Map each new copy of an agent's commit, as a rebase or a cherry-pick makes, to that agent."""
    if authors := _authors_if_head_moved(caller, old, new):
        with suppress(TenfourError):
            start = checkout.head_at(old.root, old.reflog_length)
            added = _dates_and_subjects(old.root, ["HEAD", f"^{start}"], f"--max-count={REBASED_COMMITS}")
            if unknown := added.keys() - authors.keys():
                known = _dates_and_subjects(old.root, list(authors), "--no-walk", "--ignore-missing")
                by_key = {key: authors[commit] for commit, key in known.items() if commit in authors}
                return {commit: by_key[added[commit]] for commit in unknown if added[commit] in by_key}
    return {}


def _dates_and_subjects(root: str, revisions: list[str], *options: str) -> dict[str, str]:
    """Map commits to what a copy of each keeps, even if a conflict has changed its patch."""
    arguments = ("log", "-z", "--no-show-signature", "--format=%H %at %s", *options, "--stdin")
    entries = git_cli.run_for_list(root, *arguments, stdin="\n".join(revisions).encode())
    return {entry[: git_authors.SHORT_ID]: entry.partition(" ")[2] for entry in entries}


def _lost_commits(caller: Caller, old: GitState, new: GitState) -> dict[str, str]:
    """Map each agent's commit that has left the branch to its author. One that was only rebased has not."""
    if authors := _authors_if_head_moved(caller, old, new):
        with suppress(TenfourError):
            lost = _missing_from_head(old.root, checkout.head_at(old.root, old.reflog_length))
            return {commit: authors[commit] for commit in lost if commit in authors}
    return {}


def _lost_with_branches(caller: Caller, old: GitState, new: GitState) -> dict[str, str]:
    """Map each agent's commit that was on some branch, and that no ref leads to now, to its author."""
    moved = {branch: tip for branch, tip in old.tips.items() if tip not in new.tips.values()}
    if not moved:
        return {}
    # A branch that another worktree is on is moved by whoever works there, as by a rebase.
    elsewhere = _by_branch(old.root, "worktreepath").keys() - {f"refs/heads/{new.branch}"}
    lost: dict[str, str] = {}
    for tip in {tip for branch, tip in moved.items() if branch not in elsewhere}:
        with suppress(TenfourError):
            lost |= _lost_with_tip(caller, old.root, tip)
    return lost


def _lost_with_tip(caller: Caller, root: str, tip: str) -> dict[str, str]:
    unreachable = _short_ids(root, tip, "--not", "--all")
    with caller.hub.read() as tx:
        authors = {each: author for each in unreachable if (author := git_authors.author(tx, "commit", each))}
    if not authors:
        return {}
    lost = {commit: authors[commit] for commit in _missing_from_head(root, tip) if commit in authors}
    return {} if lost and _is_squashed(root, tip) else lost


def _is_squashed(root: str, tip: str) -> bool:
    """Return whether HEAD has all the work up to this commit, though in other commits."""
    if head := ownership.head(root):
        with suppress(TenfourError):
            return not trial_merge.would_change(root, head, repository=root, commit=tip)
    return False


def _missing_from_head(root: str, tip: str) -> list[str]:
    """Return the commits up to this one that HEAD lacks, even in a rebased form. The oldest comes first."""
    return _short_ids(root, "--cherry-pick", "--left-only", "--reverse", f"{tip}...HEAD")


def _short_ids(root: str, *revisions: str) -> list[str]:
    listed = git_cli.run_for_line(root, "rev-list", *revisions, "--")
    return [commit[: git_authors.SHORT_ID] for commit in listed.split()]


def _compare_stashes(tx: Transaction, caller_id: str, old: GitState, new: GitState) -> None:
    # A stash that the command was not expected to make may as well be the user's.
    if any(command == "git stash" or command.endswith("--autostash") for command in old.commands):
        added = [stash for stash in new.stashes if stash not in old.stashes]
        git_authors.record(tx, caller_id, "stash", added, root=old.root, certain=True)
    expected = not _STASH_REMOVALS.isdisjoint(old.commands)
    for stash in old.stashes:
        if stash not in new.stashes:
            author = git_authors.author(tx, "stash", stash)
            if author == caller_id or _is_callers_doing(tx, author, expected=expected):
                _report_loss(tx, caller_id, "stash", stash, author=author, root=old.root)


def _is_callers_doing(tx: Transaction, author: str | None, *, expected: bool) -> bool:
    """Return whether a loss is worth reporting, and is not more likely to be its author's own wish."""
    return expected or (author is not None and not git_authors.is_running_command(tx, author))


def _report_loss(
    tx: Transaction, caller_id: str, kind: ObjectKind, object_id: str, *, author: str | None, root: str
) -> None:
    git_authors.forget(tx, kind, object_id)
    if author in identity.lineage(tx, caller_id):
        return
    remedy = f"`{_RESTORE[kind]} {object_id}` brings it back."
    whose = f"of {addresses.name_of(tx, author)}" if author else "that you did not make"
    notices.send(tx, caller_id, f"A {kind} {whose} was dropped while your command ran in {root}. {remedy}")
    if author:
        name = addresses.name_of(tx, caller_id)
        notices.send(tx, author, f"Your {kind} was dropped while a command of {name} ran in {root}. {remedy}")
        feed.record(tx, "commit", caller_id, f"ran a command while a {kind} {whose} was dropped", object_id)


def _announce_switch(tx: Transaction, caller_id: str, peers: set[str], old: GitState, new: GitState) -> None:
    if not peers:
        return
    # Every command that was running at the time sees the same switch, and only one should announce it.
    subject = f"branch {old.root} {old.branch} {new.branch}"
    is_news = edits.mark_warned(tx, caller_id, subject)
    if not is_news and _SWITCHES.isdisjoint(old.commands):
        return
    text = (
        f"Your checkout {old.root} moved from {old.branch} to {new.branch} while a command of "
        f"{addresses.name_of(tx, caller_id)} ran. Whatever you commit there goes to {new.branch}."
    )
    for peer_id in sorted(peers):
        edits.mark_warned(tx, peer_id, subject)
        notices.send(tx, peer_id, text)
