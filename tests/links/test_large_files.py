"""A large file crosses each transport, between real machines, through a crash and a partition."""

import hashlib
import os
from pathlib import Path

import pytest

from tests.links.p2p.helpers import address
from tests.rig.background import running_under
from tests.rig.lab import SYSTEM_PATH, Lab
from tests.rig.needs import need_namespaces
from tests.rig.transfers import link_directly, link_through_broker, peak_megabytes, throttle, write_random
from tests.rig.waiting import eventually

pytestmark = pytest.mark.slow

MIB = 1 << 20


@pytest.fixture
def lab(tmp_path, closing):
    need_namespaces(SYSTEM_PATH)
    return closing.enter_context(Lab(tmp_path))


def fetched(machine):
    return sum(path.stat().st_size for path in machine.home.glob("incoming/*"))


def mail(machine):
    found = machine.json("read", "--as", "ben", "--timeout", "90")
    return [each for each in found if each["kind"] != "notice"] or mail(machine)


@pytest.mark.parametrize("link", [link_directly, link_through_broker], ids=["p2p", "nats"])
def test_200_mib_arrive_whole_through_kills_and_a_partition_in_bounded_memory(lab, link):
    sender, reader = lab.machine("one"), lab.machine("two")
    link(lab, sender, reader)
    ben = address(sender, "ben")
    sha256 = write_random(sender.user / "large.bin", 200 * MIB)
    peaks = []
    # So slow that the file cannot arrive before the test lets it.
    with throttle(lab, reader, "4mbit"):
        sender("send", ben, "large", "--attach", "large.bin", "--as", "ann")
        eventually(lambda: fetched(reader))
        sender("send", ben, "small", "--as", "ann")
        assert [each["body"] for each in mail(reader)] == ["small"]

        reader.crash()
        [draft] = reader.home.glob("incoming/*")
        with draft.open("rb") as kept:  # If the fetch began again, this would no longer be the draft.
            had = fetched(reader)
            reader("status")
            eventually(lambda: fetched(reader) > had)
            with lab.partition(reader):
                eventually(lambda: not reader.peers())
                peaks += map(peak_megabytes, running_under(sender.user))
                sender.crash()
                sender("status")
                eventually(lambda: running_under(sender.user))
                assert 0 < fetched(reader) < 200 * MIB
            inode = os.fstat(kept.fileno()).st_ino
    [message] = mail(reader)
    [file] = message["attachments"]
    assert (file["name"], file["size"]) == ("large.bin", 200 * MIB)
    assert os.stat(file["path"]).st_ino == inode
    with Path(file["path"]).open("rb") as arrived:
        assert hashlib.file_digest(arrived, "sha256").hexdigest() == sha256
    peaks += [peak_megabytes(each) for machine in (sender, reader) for each in running_under(machine.user)]
    assert len(peaks) >= 3
    assert max(peaks) < 100, peaks
    for path in [*lab.folder.glob("*/large.bin"), *lab.folder.glob("*/.tenfour/attachments/*")]:
        path.unlink()
