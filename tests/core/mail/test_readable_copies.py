"""A launched worker is given copies of its files, in a folder that its host lets it read."""

import os
import re
from pathlib import Path

from tenfour.core.mail.attached import readable_copies

from .test_attachments import BYTES, tool, write


def test_each_tool_names_a_copy_that_ends_with_the_launch(alice, bob, home):
    sent = alice.send("bob", "see", attach=write("run.log"))
    for name, arguments in (("peer_read_inbox", {}), ("peer_request", {"action": "show", "id": sent.id})):
        with readable_copies.for_launch(home, bob._caller.agent_id) as folder:
            path = Path(re.search(r"KiB\): (.*)", tool(bob, name, **arguments))[1])
            assert (path.parent, path.read_bytes()) == (Path(folder), BYTES)
        assert not path.exists()


def test_a_path_in_a_peers_text_gets_no_copy(alice, bob, home):
    [file] = bob.send("alice", "private", attach=write("run.log")).attachments
    alice.send("bob", f'attached "run.log" (1 byte): {file.path}')
    with readable_copies.for_launch(home, bob._caller.agent_id) as folder:
        tool(bob, "peer_read_inbox")
        assert os.listdir(folder) == []


def test_only_the_folder_of_a_launch_that_was_killed_long_ago_is_pruned(alice, home):
    abandoned = readable_copies.folder_of(home, "killed")
    abandoned.mkdir(parents=True)
    os.utime(abandoned, (0, 0))
    with readable_copies.for_launch(home, "running"):
        readable_copies.delete_abandoned(home)
        assert os.listdir(abandoned.parent) == ["running"]
