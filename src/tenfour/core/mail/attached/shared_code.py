"""The records of code that goes with a request, and of the commits that come back with its answer.

Both travel as an attachment named `BUNDLE`. A reader's copy is held until the bundle is unpacked:
into a worktree for a request, and into a branch for an answer. `teams/code_requests.py` does that.
"""

import json
from typing import Literal

from tenfour.config import limits
from tenfour.core.records import Attachment
from tenfour.store.database import Transaction
from tenfour.structs import Struct

BUNDLE = "tenfour-code.bundle"
FOLDER = "code"
"""The folder of the home with the received repositories. It exists once any code was sent or received."""
UNSENT_SECONDS = 3_600.0  # Code that was packed has this long to be attached to a request.

SetupState = Literal["ready", "untrusted", "not_allowed", "by_tool", "failed"]
_SETUP_NOTES: dict[SetupState, str] = {
    "untrusted": "Its setup command was not run. To allow it next time, the user runs `tenfour trust` there.",
    "not_allowed": "Its setup command was not run, since the user has not allowed its sender's machine.",
    "by_tool": "Its setup command was not run, since a tool sent the code.",
    "failed": "Installing its packages failed, so you may have to do that yourself.",
}

# For a row of `messages` that is a request, this joins the code that its asker packed here.
_SENT = f"""attachments AS sent JOIN sent_code USING (sha256) JOIN messages AS request USING (seq)
    WHERE sent.name = '{BUNDLE}' AND sent.part = 'message' AND request.kind = 'request'
    AND sent_code.agent_id = request.sender_id"""
# The copies whose bundle is here and has yet to be unpacked. A task gets its worktree when it is accepted.
_PACKED = f"""attachments INDEXED BY code_attachments CROSS JOIN messages USING (seq)
    JOIN agents AS reader ON reader.id = messages.recipient_id
    WHERE attachments.name = '{BUNDLE}' AND attachments.part = 'message' AND attachments.state = 'stored'
    AND reader.machine IS NULL AND CASE messages.kind
        WHEN 'request' THEN NOT EXISTS (
            SELECT 1 FROM request_worktrees WHERE seq = messages.seq AND agent_id = reader.id)
        WHEN 'answer' THEN EXISTS (
            SELECT 1 FROM {_SENT} AND request.id = messages.reply_to AND coalesce(returned, problem) IS NULL)
    END"""


class CodeContents(Struct):
    """What a bundle holds, for its sender to see."""

    commits: int
    """The number of commits that the other side lacked."""
    uncommitted: list[str]
    left_out: list[str]
    """The submodules, the inner repositories, and the files that git could not add."""

    def describe(self) -> str:
        parts = ["1 commit" if self.commits == 1 else f"{self.commits} commits"] if self.commits else []
        if self.uncommitted:
            parts.append(f"uncommitted changes to {_listed(self.uncommitted)}")
        sentence = f"{', and '.join(parts) or 'your last commit, which the other side has'}."
        return f"{sentence} Left out: {_listed(self.left_out)}." if self.left_out else sentence


class SentCode(Struct):
    """A row of `sent_code`."""

    sha256: str
    root: str
    tip: str
    ref: str
    by_tool: bool
    wants_branch: bool
    contents: CodeContents
    returned: str | None = None
    branch: str | None = None
    problem: str | None = None


class RequestWorktree(Struct):
    """A row of `request_worktrees`."""

    folder: str
    tip: str
    left_out: list[str]
    setup: SetupState | None = None
    conversation: str | None = None
    size: int = 0


class CodeView(Struct):
    """What the record of a message or a request says of its code."""

    worktree: str | None
    branch: str | None
    notes: list[str]


def bundle_among(files: list[Attachment]) -> Attachment | None:
    return next((file for file in files if file.name == BUNDLE), None)


def is_request_with_code(tx: Transaction, message_id: str) -> bool:
    query = f"""SELECT 1 FROM messages JOIN attachments USING (seq) WHERE messages.id = lower(trim(?))
                AND kind = 'request' AND part = 'message' AND name = '{BUNDLE}'"""
    return bool(tx.value(query, message_id.encode(errors="replace").decode()))


# The asker's side


def add_sent(tx: Transaction, agent_id: str, code: SentCode) -> None:
    tx.run(
        "INSERT INTO sent_code VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL, NULL)",
        code.sha256,
        agent_id,
        code.root,
        code.tip,
        code.ref,
        code.by_tool,
        code.wants_branch,
        json.dumps([code.contents.commits, code.contents.uncommitted, code.contents.left_out]),
        tx.now,
    )


def sent_with(tx: Transaction, request_id: str | None) -> SentCode | None:
    """Return the code that a request's asker packed for it, if that was on this machine."""
    row = tx.one(f"SELECT {', '.join(SentCode._fields)} FROM {_SENT} AND request.id = ?", request_id)
    if row is None:
        return None
    code = SentCode(*row)
    return code._replace(contents=CodeContents(*json.loads(row[SentCode._fields.index("contents")])))


def record_return(
    tx: Transaction, code: SentCode, *, commit: str | None, branch: str | None, problem: str | None
) -> None:
    update = "UPDATE sent_code SET returned = ?, branch = ?, problem = ? WHERE sha256 = ?"
    tx.run(update, commit, branch, problem, code.sha256)


def take_unused(tx: Transaction) -> list[tuple[str, str]]:
    """Forget the code that no request carries any more, and return the checkout and the ref of each.

    Code whose bundle is still a draft is being sent, however long ago it was packed.
    """
    from tenfour.core.mail.attached import attachment_files  # Every command imports this module.

    return tx.all(
        """DELETE FROM sent_code WHERE time < ? AND sha256 NOT IN (SELECT sha256 FROM attachments)
           AND sha256 NOT IN (SELECT value FROM json_each(?)) RETURNING root, ref""",
        tx.now - UNSENT_SECONDS,
        json.dumps([draft.sha256 for draft in attachment_files.list_drafts(tx.home)]),
    )


# The receiver's side


def save_worktree(tx: Transaction, seq: int, agent_id: str, worktree: RequestWorktree) -> None:
    tx.run(
        "REPLACE INTO request_worktrees VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        seq,
        agent_id,
        worktree.folder,
        worktree.tip,
        json.dumps(worktree.left_out),
        worktree.setup,
        worktree.conversation,
        worktree.size,
    )


def worktree_of(tx: Transaction, seq: int, agent_id: str) -> RequestWorktree | None:
    query = (
        f"SELECT {', '.join(RequestWorktree._fields)} FROM request_worktrees WHERE seq = ? AND agent_id = ?"
    )
    if row := tx.one(query, seq, agent_id):
        folder, tip, left_out, setup, conversation, size = row
        return RequestWorktree(folder, tip, json.loads(left_out), setup, conversation, size)
    return None


def worktree_bytes_from(tx: Transaction, machine: str) -> int:
    """Return about how much room the worktrees of one machine's requests take."""
    query = "SELECT total(size) FROM request_worktrees CROSS JOIN messages USING (seq) WHERE origin = ?"
    return int(tx.value(query, machine))


def open_worktrees(tx: Transaction) -> list[str]:
    """List the folders of the requests that have not ended."""
    return tx.column("SELECT folder FROM request_worktrees JOIN requests USING (seq) WHERE ended IS NULL")


def answered_worktrees(tx: Transaction, *, before: float) -> list[str]:
    """List the folders whose own agent had completed their request by that time."""
    query = """SELECT folder FROM request_worktrees JOIN attempts USING (seq, agent_id)
               JOIN requests USING (seq) WHERE outcome = 'completed' AND ended < ?"""
    return tx.column(query, before)


def forget_worktree(tx: Transaction, folder: str) -> None:
    tx.run("DELETE FROM request_worktrees WHERE folder = ?", folder)


# Copies that wait to be unpacked


def is_packed(tx: Transaction, seq: int) -> bool:
    """Return whether this message's reader has to wait until its bundle is unpacked."""
    return bool(tx.value(f"SELECT 1 FROM {_PACKED} AND messages.seq = ?", seq))


def waiting(tx: Transaction, request_id: str | None = None) -> list[int]:
    """List the messages that are held with their bundle here: all, or one request and its answer."""
    query = f"""SELECT seq FROM attachments AS bundle INDEXED BY code_attachments
        CROSS JOIN deliveries USING (seq) CROSS JOIN messages USING (seq)
        WHERE name = '{BUNDLE}' AND part = 'message' AND agent_id = recipient_id
        AND deliveries.state = 'held' AND reason = 'awaiting_files'
        AND (?1 IS NULL OR ?1 IN (messages.id, reply_to))
        AND NOT EXISTS (SELECT 1 FROM attachments WHERE seq = bundle.seq AND state = 'remote')"""
    return tx.column(query, request_id)


# Describing


def view_of_message(tx: Transaction, message_id: str) -> CodeView:
    """Describe the code of a message that has a bundle, for its recipient."""
    [(seq, kind, recipient_id, reply_to)] = tx.all(
        "SELECT seq, kind, recipient_id, reply_to FROM messages WHERE id = ?", message_id
    )
    if kind == "answer":
        return _view_of_return(sent_with(tx, reply_to))
    if kind == "request":
        return _view_of_worktree(tx, worktree_of(tx, seq, recipient_id or ""))
    return CodeView(None, None, [])


def view_of_request(tx: Transaction, *, seq: int, request_id: str, viewer_id: str) -> CodeView:
    """Describe the code of a request that has a bundle, for its asker or for an agent that was asked."""
    if worktree := worktree_of(tx, seq, viewer_id):
        return _view_of_worktree(tx, worktree)
    if code := sent_with(tx, request_id):
        view = _view_of_return(code)
        return view._replace(notes=[f"Code sent: {code.contents.describe()}", *view.notes])
    return CodeView(None, None, [])


def _view_of_worktree(tx: Transaction, worktree: RequestWorktree | None) -> CodeView:
    if tx.token_id:  # Its agent cannot reach a folder of the server.
        return CodeView(None, None, [])
    if worktree is None:
        return CodeView(None, None, ["It carries code. Accept it to get a worktree with that code."])
    notes = [
        f"The asker's code is in the worktree {worktree.folder}",
        "Work there. Its commits and uncommitted changes go back with your answer.",
    ]
    if worktree.left_out:
        notes.append(f"Not checked out, for safety: {_listed(worktree.left_out)}.")
    if worktree.setup in _SETUP_NOTES:
        notes.append(_SETUP_NOTES[worktree.setup])
    return CodeView(worktree.folder, None, notes)


def _view_of_return(code: SentCode | None) -> CodeView:
    notes = []
    if code and code.problem:
        notes.append(f"The answer's commits are on no branch. {code.problem}")
    elif code and code.branch:
        command = f"git merge {code.branch}"
        if code.contents.uncommitted:  # Git merges nothing into files that have uncommitted changes.
            command = f"git diff --binary {code.tip[:12]} {code.branch} | git apply"
        notes.append(f"The answer's commits are on the branch {code.branch}. To take them: {command}")
    return CodeView(None, code.branch if code else None, notes)


def _listed(paths: list[str]) -> str:
    """List some paths in one line. A file's name must not be able to pass for a sentence."""
    shown = [each if each.isprintable() and " " not in each else ascii(each) for each in paths]
    return limits.abridge([each[:100] for each in shown], ", ")
