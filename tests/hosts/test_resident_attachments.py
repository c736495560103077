"""A resident reads the files of its mail, on the hosts that keep a worker to its own folder."""

import re
from pathlib import Path

import pytest

from tenfour.workers.acp_permissions import AcpCall, is_in_plan
from tenfour.workers.launching import Permissions
from tests.rig.model import call, say

from .test_worker_permissions import new_host  # noqa: F401
from .test_workers import equip  # noqa: F401

pytestmark = pytest.mark.slow

READ_TOOLS = {
    "claude": ("Read", "file_path"),
    "copilot": ("view", "path"),
    "gemini": ("read_file", "file_path"),
    "opencode": ("read", "filePath"),
}


@pytest.mark.parametrize("name", READ_TOOLS)
def test_a_resident_reads_files_sent_before_and_in_a_turn(name, new_host, equip, model, run, alice, user):  # noqa: F811
    tool, argument = READ_TOOLS[name]
    paths = []

    def read(request):
        paths.append(re.search(r"bytes\): (/[\w./-]+\.log)", request.latest)[1])
        model.on("", lambda after: say("heron" if "the word is heron" in after.latest else after.latest))
        return call(tool, **{argument: paths[-1]})

    model.on("Which word?", read)
    (file := user / "run.log").write_text("the word is heron\n")
    run("agent", "add", "sage", "--host", name, **equip(new_host(name)))
    asked = alice.ask("sage", "Which word?", attach=file, timeout=100)
    assert asked.answer == "heron"
    assert paths != [asked.attachments[0].path]
    assert not Path(paths[0]).exists()

    def send_in_mid_turn(_):
        file.write_text("so the word is heron\n")
        alice.send("sage", "It is in here", attach=file)
        return call(tool, **{argument: str(other)})

    (other := Path("other.txt").absolute()).write_text("nothing")
    model.on("And now?", send_in_mid_turn)
    model.on("It is in here", read)
    assert alice.ask("sage", "And now?", timeout=100).answer == "heron"
    assert len(set(paths)) == 2


@pytest.mark.parametrize(
    ("kind", "path", "is_allowed"),
    [("read", "copies/a", True), ("edit", "copies/a", False), ("read", "copies/../a", False)],
)
def test_an_acp_agent_may_only_read_the_copies(user, shop, kind, path, is_allowed):
    permissions = Permissions(attachments=str(user / "copies"))
    assert is_in_plan(AcpCall(kind, paths=[str(user / path)]), permissions, str(shop)) == is_allowed
