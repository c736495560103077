"""Which branch of which repository a checkout's work lands on, and moving that branch."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from urllib.parse import urlparse
from urllib.request import url2pathname

from tenfour.core.caller import Caller
from tenfour.core.hub import Hub
from tenfour.errors import Invalid, NotFound
from tenfour.git import checkout, fast_forward, git_cli
from tenfour.git.fast_forward import BranchMove
from tenfour.guards.observing import observer
from tenfour.system import FileLock

TARGET_KEY = "branch.{}.tenfourTarget"
"""The git setting that names the branch which an agent's branch was started from."""
USUAL_BRANCHES = ("main", "master")
BRIEF_SECONDS = 0.1
QUEUE_SECONDS = 7 * 86_400.0
_FETCH = (
    "-c",
    "protocol.file.allow=always",
    "fetch",
    "--quiet",
    "--no-tags",
    "--no-write-fetch-head",
    "--no-recurse-submodules",
    "--no-auto-maintenance",
)


class LandingTarget:
    """The branch that work lands on. For a clone of a repository on this machine, it is in that one."""

    def __init__(self, hub: Hub, source: str, branch: str, onto: str | None) -> None:
        """`source` is the checkout that lands, and `branch` the branch that it is on."""
        self._hub, self._source = hub, source
        origin = _local_origin(source)
        self.is_origin = bool(origin)
        self.root = origin or source
        self.name = onto or self._usual_branch(branch)
        if not self.tip():
            raise NotFound(f"There is no branch {self.name!r:.80} in {self.root}. Name one with --onto.")
        if self.name == branch and not origin:
            raise Invalid(
                f"This checkout is on {branch} itself, so its commits are there already. Work on a branch "
                "of your own (`git worktree add ../NAME`), or name another target with --onto."
            )

    def _usual_branch(self, branch: str) -> str:
        def asked(*arguments: str) -> str:
            return git_cli.run_for_line(self._source, *arguments, accept=(0, 1, 128))

        default = asked("symbolic-ref", "--quiet", "refs/remotes/origin/HEAD").removeprefix(
            "refs/remotes/origin/"
        )
        first_checkout = list(fast_forward.checkouts(self.root).values())[:1]
        choices = [asked("config", TARGET_KEY.format(branch)), default, *USUAL_BRANCHES, *first_checkout]
        return next((each for each in choices if each and fast_forward.tip(self.root, each)), "main")

    def tip(self) -> str:
        return fast_forward.tip(self.root, self.name)

    def folders(self) -> list[str]:
        """List the checkouts that speak for the project: the target's own, the main one, and the lander's."""
        listed = fast_forward.checkouts(self.root)
        on_target = [folder for folder, branch in listed.items() if branch == self.name]
        return list(dict.fromkeys([*on_target, *list(listed)[:1], self._source]))

    def merge_command(self, folder: str) -> str:
        """Return the command that brings the target's commits into another checkout."""
        if _local_origin(folder) or (self.is_origin and _shares_refs(folder, self._source)):
            return f"git pull --no-rebase origin {self.name}"
        if _shares_refs(folder, self.root):
            return f"git merge {self.name}"
        return f"git pull --no-rebase {self.root} {self.name}"

    @contextmanager
    def turn(self, caller: Caller) -> Iterator[None]:
        """Wait until no other landing in the repository is under way. A killed one gives way at once."""
        file = fast_forward.state_folder(self.root) / "queue"
        with ExitStack() as held:
            try:
                held.enter_context(held.enter_context(closing(FileLock(file, BRIEF_SECONDS))))
            except TimeoutError:
                caller.callbacks.tell("Waiting for another landing in this repository.")
                held.enter_context(held.enter_context(closing(FileLock(file, QUEUE_SECONDS))))
            yield

    def receive(self, commit: str) -> None:
        """Give the target's repository a commit of the lander's."""
        if self.is_origin:
            git_cli.run(self.root, *_FETCH, "--", self._source, commit, slow=True)

    def send_back(self) -> None:
        """Give the lander's repository the target's commits."""
        if self.is_origin:
            refspec = f"+refs/heads/{self.name}:refs/remotes/origin/{self.name}"
            git_cli.run(self._source, *_FETCH, "--", self.root, refspec, slow=True)

    def require_room(self, tip: str, commit: str) -> None:
        """Refuse if moving the target would overwrite uncommitted work where it is checked out."""
        if folder := fast_forward.checkout_of(self.root, self.name):
            fast_forward.require_room(folder, tip, commit)

    def advance_from(self, tip: str, commit: str) -> bool:
        return advance(self._hub, BranchMove(self.root, self.name, tip, commit))


def advance(hub: Hub, wanted: BranchMove) -> bool:
    """Move a branch and its checkout. The guards put the files that change there down to no agent."""
    folder = fast_forward.checkout_of(wanted.root, wanted.branch)
    if not folder:
        return fast_forward.move(wanted)
    scope = observer.scope_of(folder)
    files = [f"{scope}/{name}" for name in git_cli.changed_files(folder, wanted.old, wanted.new)]
    guards = ExitStack()
    with suppress(OSError):  # A fault of the guards must neither stop a landing nor hide one.
        guards.enter_context(observer.changed_by_tenfour(hub, scope, files))
    try:
        return fast_forward.move(wanted)
    finally:
        with suppress(OSError):
            guards.close()


def _local_origin(root: str) -> str | None:
    """Return the repository on this machine that a checkout was cloned from. A linked worktree has none."""
    if not os.path.isdir(f"{root}/.git"):
        return None
    url = git_cli.run_for_line(root, "config", "remote.origin.url", accept=(0, 1))
    path = url2pathname(urlparse(url).path) if url.startswith("file://") else url
    origin = os.path.realpath(os.path.join(root, path))
    if not url or not (checkout.is_git(origin) or os.path.isfile(f"{origin}/HEAD")):
        return None
    return os.path.dirname(origin) if os.path.basename(origin) == ".git" else origin


def _shares_refs(one: str, other: str) -> bool:
    return checkout.common_folder(one) in (checkout.common_folder(other), os.path.realpath(other))
