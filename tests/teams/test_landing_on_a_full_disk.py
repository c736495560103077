from tests.rig.needs import need_posix
from tests.rig.repositories import git

# With this limit a file can be created but not written, as on a full disk.
MOVE = """
import resource
from tenfour.git import fast_forward

resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
try:
    fast_forward.move(fast_forward.BranchMove({root!r}, "main", {old!r}, {new!r}))
except Exception as error:
    print(error)
"""


def test_a_move_that_cannot_write_leaves_no_lock_to_block_commits(shop, branch, run):
    need_posix("a limit on the size of files")
    old, new = git(shop, "rev-parse", "main"), git(branch("work", {"new.txt": "new\n"}), "rev-parse", "HEAD")
    mover = run.script(MOVE.format(root=str(shop), old=old, new=new))
    assert "could not be moved" in mover.stdout.read()
    assert git(shop, "rev-parse", "main") == old
    assert not (shop / ".git/index.lock").exists()
