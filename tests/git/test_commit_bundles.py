"""Bundles of one commit, and snapshots of a checkout."""

import os
import subprocess

import pytest

from tenfour.git import commit_bundles, snapshots
from tenfour.git.commit_bundles import BadBundle
from tests.rig import repositories
from tests.rig.repositories import commit, contents, git, write


@pytest.fixture
def sender(user):
    return repositories.create(user / "sender", {"big": os.urandom(50_000).hex(), "a": "one\n"})


@pytest.fixture
def receiver(user):
    return repositories.create(user / "receiver")


def bundle(root, tip="HEAD", held=()):
    file = root.parent / "code.bundle"
    commit_bundles.write(str(root), file, tip=git(root, "rev-parse", tip), held=held, label="test")
    return file


def unpack(root, file, may_be_shallow=True):
    return commit_bundles.unpack(str(root), file, may_be_shallow=may_be_shallow)


def snapshot(root):
    return snapshots.take(str(root), parent=git(root, "rev-parse", "HEAD"), message="Work")


def stored(root, kind, data):
    command = ["git", "-C", root, "hash-object", "-w", "--literally", "-t", kind, "--stdin"]
    return bytes.fromhex(subprocess.check_output(command, input=data).decode())


def test_git_itself_can_clone_a_bundle(sender, user):
    git(user, "clone", bundle(sender), "copy")
    assert (user / "copy/a").read_text() == "one\n"


def test_uncommitted_files_that_were_sent_before_are_not_sent_again(sender, receiver):
    write(sender, {"data": os.urandom(50_000).hex()})
    first = unpack(receiver, bundle(sender, snapshot(sender).commit))
    write(sender, {"a": "two\n"})
    file = bundle(sender, snapshot(sender).commit, held=[first, git(sender, "rev-parse", "HEAD")])
    assert file.stat().st_size < 2_000
    assert git(receiver, "show", f"{unpack(receiver, file)}:a") == "two"


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_a_shallow_history_is_taken_only_where_that_is_allowed(user, object_format):
    option = f"--object-format={object_format}"
    full = repositories.create(user / "full", {"a": "one"}, option)
    commit(full, {"a": "two"})
    file = bundle(repositories.clone(full, user / "shallow", "--depth=1"))
    receiver = repositories.create(user / "receiver", None, option)
    with pytest.raises(BadBundle):
        unpack(receiver, file, may_be_shallow=False)
    assert git(receiver, "rev-list", "--count", unpack(receiver, file)) == "1"


def cut_short(sender):
    (file := bundle(sender)).write_bytes(file.read_bytes()[:-100])
    return file


def not_a_bundle(sender):
    (file := bundle(sender)).write_bytes(b"hello\n\n")
    return file


def lacking_its_base(sender):
    commit(sender, {"a": "two"})
    return bundle(sender, held=[git(sender, "rev-parse", "HEAD^")])


def naming_a_branch(sender):
    (file := bundle(sender)).write_bytes(file.read_bytes().replace(b" HEAD\n", b" refs/heads/main\n", 1))
    return file


def writing_into_git_folder(sender):
    inner = stored(sender, "tree", b"100644 config\0" + stored(sender, "blob", b"x"))
    tree = stored(sender, "tree", b"40000 .GIT\0" + inner)
    return bundle(sender, git(sender, "commit-tree", "-m", "Bad", tree.hex()))


def of_a_billion_files(sender):
    mode, entry = b"100644", stored(sender, "blob", b"x")
    for _ in range(9):
        mode, entry = (
            b"40000",
            stored(sender, "tree", b"".join(b"%s %d\0%s" % (mode, n, entry) for n in range(10))),
        )
    return bundle(sender, git(sender, "commit-tree", "-m", "Bad", entry.hex()))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (cut_short, "damaged"),
        (not_a_bundle, "not a bundle"),
        (lacking_its_base, "builds on commits"),
        (naming_a_branch, "not a bundle"),
        (writing_into_git_folder, "unsafe"),
        (of_a_billion_files, "over the limit"),
    ],
)
def test_a_bad_bundle_is_refused_and_leaves_nothing(sender, receiver, make, words):
    file, before = make(sender), contents(receiver)
    with pytest.raises(BadBundle, match=words):
        unpack(receiver, file)
    assert contents(receiver) == before


def test_a_snapshot_names_the_inner_repositories_that_it_leaves_out(sender):
    repositories.create(sender / "empty")
    repositories.create(sender / "inner", {"b": "b"})
    assert snapshot(sender).left_out == ["empty", "inner"]
