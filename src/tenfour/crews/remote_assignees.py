"""An agent that does a task with `files` in a worktree of its own: one on another machine, or a resident.

Each request carries the task's worktree, as `tenfour ask --code` would. The answer's files are put back in
that worktree. From there on the task is checked, reviewed and merged as if a worker had edited them.
"""

from contextlib import ExitStack

from tenfour.config import limits, settings
from tenfour.core.actions import code_sending
from tenfour.core.agents import addresses, machines, residents
from tenfour.core.mail import messages
from tenfour.core.mail.attached import attachments, shared_code
from tenfour.core.mail.attached.attachments import AttachedFile
from tenfour.core.projects import host_settings
from tenfour.crews.assignees import CAPABILITY_PREFIX, LiveAssignee, TaskAnswer
from tenfour.crews.branches.worktrees import Worktree
from tenfour.errors import Invalid, NotFound, Refused, TenfourError
from tenfour.flows.steps import send
from tenfour.flows.steps.step_context import StepContext
from tenfour.git import git_cli
from tenfour.git.snapshots import CheckoutSnapshot


def require_able(context: StepContext, to: str) -> None:
    """Raise unless this agent may be given a task with `files`. Its code will run in the checks here."""
    agent_id = None
    try:
        if not to.startswith(CAPABILITY_PREFIX):
            address = send.address(context, to)
            with context.hub.read() as tx:
                agent_id = addresses.resolve(tx, address).agent_id
    except NotFound:
        if "@" in to.lstrip("@"):
            raise
    with context.hub.read() as tx:
        machine = machines.key_of(agent_id)
        if machine and not machines.is_allowed(tx, machine):
            raise Refused(
                f"The checks would run code from {to} as you, and you have not allowed its machine. "
                f"If you trust it, run `tenfour pairing allow {machines.label(tx, machine)}`, and retry."
            )
        if not machine and not residents.is_resident(tx, agent_id or ""):
            raise Invalid(
                f"A task with `files` needs a worker to launch, and {to!r:.40} is not one. "
                "Name a host, a worker from the settings, a resident, or an agent on an allowed machine."
            )


class RemoteAssignee(LiveAssignee):
    """Each of its requests has a new worktree and a new conversation, and so is given the whole task."""

    def __init__(self, context: StepContext, to: str, worktree: Worktree) -> None:
        super().__init__(context, to, context.schema)
        self._worktree = worktree

    def recall(self, memory: dict[str, object]) -> None:
        pass

    def bundle(self, stack: ExitStack, to: str, key: str) -> list[AttachedFile]:
        if earlier := code_sending.earlier_bundle(self._sender, key):
            return [earlier]
        so_far = self._worktree.save()
        changed = self._worktree.branch.changed(so_far)
        snapshot = CheckoutSnapshot(so_far if changed else self._worktree.base(), changed, [])
        return [stack.enter_context(code_sending.packed(self._sender, to, snapshot, wants_branch=False))]

    def ask(self, text: str, turn: object) -> TaskAnswer:
        answer, hub, root = super().ask(text, turn), self._context.hub, self._worktree.branch.root
        require_able(self._context, f"@{answer.agent}")  # The user may have revoked its machine meanwhile.
        with hub.read() as tx:
            request = messages.by_id(tx, self._context.details["request"])
            assert request
            has_commits = shared_code.bundle_among(attachments.of_message(tx, request.seq, "answer"))
        code = code_sending.collect(hub, request)
        if not has_commits or not code:
            return answer
        if not code.returned:
            reason = code.problem or "Its bundle could not be fetched."
            raise TenfourError(f"The commits of {answer.agent} were refused. {reason}")
        # Reviewers and later workers are launched on these files, and their hosts would obey such settings.
        changed = git_cli.changed_files(root, code.tip, code.returned)
        risky = host_settings.among(changed) + [
            each for each in changed if each.endswith(settings.PROJECT_FILE)
        ]
        if risky:
            problem = f"You may not change {limits.abridge(risky, ', ')}, so your work was not taken."
            return answer._replace(problem=problem)
        self._worktree.restore(code.returned)
        return answer
