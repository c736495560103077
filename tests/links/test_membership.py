"""What linking a channel requires, and what a home with no link is spared."""

import subprocess
import sys

import pytest

from tenfour import Refused

from .simulated_network import bodies


def test_a_wrong_secret_is_refused_for_a_channel_that_this_machine_has(mesh):
    machine = mesh.machine()
    ann = machine.join("ann")
    with pytest.raises(Refused, match="not the secret"):
        machine.join("ben", secret="café noir")
    assert ann.channels("ops")[0].members == ["ann"]
    ann.leave("ops")
    machine.join("ben", secret="café noir")


def test_local_mail_loads_no_cryptography_and_leaves_nothing_to_carry(alice):
    script = "import sys; from tenfour.cli.main import main\ntry: main()\nfinally: print(*sys.modules)"
    sent = subprocess.run(
        [sys.executable, "-c", script, "send", "alice", "hi"], capture_output=True, text=True
    )
    assert "tenfour.core.mail.sending" in sent.stdout
    assert not {"nacl", "pydantic"} & set(sent.stdout.split())
    assert bodies(alice.read()) == ["hi"]
    with alice._hub.read() as tx:
        assert tx.all("SELECT 1 FROM outbox UNION SELECT 1 FROM machines") == []
