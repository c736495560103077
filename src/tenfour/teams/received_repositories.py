"""The repositories in the home that hold what other machines have sent, one for each machine and project.

No machine's code is mixed with another's, or put in a clone of the user's. If an allowed machine builds on
commits that such a clone has, they are copied from there, and so need not cross the network.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from tenfour.config import home as homes
from tenfour.core.actions import code_sending
from tenfour.core.agents import identity, machines, residents
from tenfour.core.agents.addresses import Address
from tenfour.core.hub import Hub
from tenfour.core.mail import channels
from tenfour.core.mail.attached import shared_code
from tenfour.core.mail.commit_queries import CommitQuery
from tenfour.errors import TenfourError
from tenfour.git import checkout, commit_bundles, git_cli
from tenfour.store.database import Transaction

# Worktrees copy this. It outranks the sender's .gitattributes, which could start the user's filters.
_ATTRIBUTES = "* !filter !diff !merge\n"


def parent_folder(home: Path) -> Path:
    return home / shared_code.FOLDER / "repositories"


def folder_for(home: Path, sender: str, repository: str) -> Path:
    return parent_folder(home) / hashlib.sha256(f"{sender} {repository}".encode()).hexdigest()[:16]


def checkout_of(tx: Transaction, agent_id: str) -> str | None:
    """Return the checkout that an agent works in, unless that is one of Tenfour's own clones."""
    resident = residents.list_all(tx).get(agent_id)
    folder = resident.folder if resident else identity.profile(tx, agent_id).folder
    root = checkout.root(folder) if folder else ""
    return root if root and checkout.is_git(root) and not checkout.source_root(root) else None


def clones_for(tx: Transaction, machine: str, channel_id: str) -> list[str]:
    """List the checkouts that a machine may build on: if it is allowed, those of the channel's agents."""
    if not machines.is_allowed(tx, machine):
        return []
    members = channels.members(tx, Address("", None, channel_id), here_only=True)
    roots = sorted({root for agent_id in members if (root := checkout_of(tx, agent_id))})
    # A partial clone has commits without their files.
    return [
        root for root in roots if not any(Path(checkout.common_folder(root)).glob("objects/pack/*.promisor"))
    ]


def held(hub: Hub, query: CommitQuery) -> list[str]:
    """Return those of a query's commits that its machine need not send."""
    with hub.read() as tx:
        roots = clones_for(tx, query.machine, query.channel_id)
    folder = folder_for(hub.store.home, query.machine, query.repository)
    if checkout.is_git(str(folder)):
        roots.append(str(folder))
        os.utime(folder)  # It must outlast the request that follows.
    found = set()
    for root in roots:
        with suppress(TenfourError):
            found.update(commit_bundles.present(root, query.commits))
    return sorted(found)


def receive(home: Path, bundle: Path, *, sender: str, clones: list[str]) -> tuple[str, str]:
    """Take in a bundle, and return the repository that then has it, and its commit."""
    header = commit_bundles.read_header(bundle)
    folder = folder_for(home, sender, header.repository)
    root = str(folder)
    with code_sending.locked(home, f"repository {folder.name}"):
        if not (folder / ".git/info/attributes").exists():
            homes.prepare(home, folder.parent, folder)
            object_format = "sha256" if len(header.tip) == 64 else "sha1"
            git_cli.run(root, "init", "--quiet", "--template=", f"--object-format={object_format}")
            (folder / ".git/info").mkdir(exist_ok=True)
            (folder / ".git/info/attributes").write_text(_ATTRIBUTES, "ascii")
        os.utime(folder)
        for clone in clones:
            _copy_from(home, clone, root, header.needed)
        return root, commit_bundles.unpack(root, bundle, may_be_shallow=True)


def _copy_from(home: Path, clone: str, root: str, needed: list[str]) -> None:
    """Copy those of the needed commits that the clone has. Borrowed ones could be taken away."""
    with suppress(TenfourError):  # The bundle is then refused for what it lacks.
        for commit in commit_bundles.present(clone, needed):
            if commit_bundles.present(root, [commit]):
                continue
            recent = git_cli.run_for_line(clone, "rev-list", "--max-count=1000", commit, "--").split()
            copied = commit_bundles.present(root, recent)
            with code_sending.scratch_file(home) as file:
                commit_bundles.write(clone, file, tip=commit, held=copied, label="copy")
                commit_bundles.unpack(root, file, may_be_shallow=True)
