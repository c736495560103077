"""Attachments through a broker that limits what a fleet may do."""

import os
import signal
from pathlib import Path

import pytest

from tests.rig.fleet import Fleet, mail
from tests.rig.nats import Broker
from tests.rig.waiting import eventually

pytestmark = pytest.mark.slow

CONFIG = """max_payload: 65536
authorization {users: [{user: fleet, password: hunter2, permissions: {
    publish: ["tenfour.mail.>", "tenfour.latest.>", "tenfour.FILES.>", "$JS.API.STREAM.INFO.*",
              "$JS.API.STREAM.CREATE.*", "$JS.API.CONSUMER.CREATE.>", "$JS.API.CONSUMER.MSG.NEXT.>"]
    subscribe: ["_INBOX.>", "tenfour.FILES.>"]
}}]}"""


def test_files_wait_for_the_permission_that_the_docs_give_and_mail_does_not(tmp_path, closing):
    broker = closing.enter_context(Broker(tmp_path / "broker", config=CONFIG))
    fleet = closing.enter_context(Fleet(tmp_path, broker.url.replace("//", "//fleet:hunter2@")))
    ann, ben = fleet.join("ann", "ben")
    content = os.urandom(1 << 20)
    (tmp_path / "file").write_bytes(content)
    sent = ann.send(ben.address, "large", attach=tmp_path / "file")
    eventually(lambda: "tenfour.files.>" in ann.status().links[0].note)
    ann.send(ben.address, "small")
    assert mail(ben, 1) == ["small"]

    [node] = broker.nodes
    config = node.folder / "nats.conf"
    config.write_text(config.read_text().replace("FILES", "files"))
    node.process.send_signal(signal.SIGHUP)
    assert mail(ben, 1) == ["large"]
    assert Path(ben.show(sent.id).attachments[0].path).read_bytes() == content
    eventually(lambda: "tenfour.files.>" not in ann.status().links[0].note)
