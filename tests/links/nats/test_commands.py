"""`join --nats`, `status` and `doctor`, as people type them."""

import signal

import pytest

from tests.rig.certificates import self_signed
from tests.rig.command import Command
from tests.rig.fleet import SECRET
from tests.rig.nats import Broker, free_ports
from tests.rig.needs import need_offline
from tests.rig.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def other(tmp_path, closing, monkeypatch):
    monkeypatch.chdir(tmp_path)  # In one's HOME, the other would take its settings for a project's.
    return closing.enter_context(Command(tmp_path / "other"))


def test_a_broker_that_cannot_carry_the_channel_is_refused_and_nothing_is_joined(run, tmp_path):
    need_offline()
    nowhere = f"nats://127.0.0.1:{free_ports(1)[0]}"
    assert "needs a secret" in run("join", "ops", "--nats", nowhere, status=2).stderr
    for url in ("", "127.0.0.1:4222", f"{nowhere}/name"):
        assert "nats://HOST:PORT" in run("join", "ops", "-s", SECRET, "--nats", url, status=2).stderr
    assert "Is nats-server running" in run("join", "ops", "-s", SECRET, "--nats", nowhere, status=1).stderr
    accounts = "accounts {plain {users: [{user: me}]}}\nno_auth_user: me"
    with Broker(tmp_path / "broker", config=accounts) as broker:
        assert "JetStream" in run("join", "ops", "-s", SECRET, "--nats", broker.url, status=1).stderr
    assert run.json("channels") == []


def test_status_and_doctor_say_how_the_connection_is(run, other, broker):
    assert f"Connected to {broker.url}" in run("join", "ops", "--secret", SECRET, "--nats", broker.url).stderr
    assert "Nobody else is there" in run("doctor", status=1).stdout
    assert "--nats URL" in run("invite", "ops", status=2).stderr
    run("join", "ops", "-s", "another", "--nats", broker.url, status=3)

    other("join", "ops", "--nats", broker.url, TENFOUR_SECRET=SECRET)
    [peer] = other.json("status")["links"][0]["peers"]
    assert (peer["path"], peer["backlog"]) == ("broker", 0)
    assert "online: 1 of 1" in other("doctor").stdout

    broker.nodes[0].kill()
    other("send", "ops", "anyone?")
    eventually(lambda: "Is nats-server running" in other("doctor", status=1).stdout)
    [peer] = other.json("status")["links"][0]["peers"]
    assert (peer["path"], peer["backlog"]) == ("offline", 1)

    run("stop")
    assert "is not running" in run("doctor", status=1).stdout
    broker.nodes[0].start()
    assert [each["body"] for each in run.json("read", "#ops", "--wait", "--timeout", "60")] == ["anyone?"]


def test_a_home_that_keeps_its_mail_for_ever_can_join(run, broker):
    assert run.json("join", "ops", "-s", SECRET, "--nats", broker.url, TENFOUR_RETENTION_DAYS="999999")[
        "linked"
    ]


def test_new_credentials_take_over_when_the_broker_withdraws_the_old(run, other, tmp_path):
    with Broker(tmp_path / "broker", config="authorization {token: first}") as broker:
        [node], join = broker.nodes, ("join", "ops", "-s", SECRET, "--nats")
        run(*join, broker.url.replace("//", "//first@"))
        config = node.folder / "nats.conf"
        config.write_text(config.read_text().replace("token: first", "token: second"))
        node.process.send_signal(signal.SIGHUP)
        eventually(lambda: "do not trust each other" in run("status").stdout)
        run("send", "ops", "kept meanwhile")
        for machine in (run, other):
            assert "Connected" in machine(*join, broker.url.replace("//", "//second@")).stderr
        assert other.json("read", "#ops", "--wait", "--timeout", "60")[0]["body"] == "kept meanwhile"


def test_a_password_and_tls_with_the_permissions_that_the_docs_give(run, other, tmp_path):
    cert, key = self_signed(tmp_path)
    config = f"""
        tls {{cert_file: "{cert}", key_file: "{key}", ca_file: "{cert}", verify: true}}
        authorization {{users: [{{user: fleet, password: hunter2, permissions: {{
            publish: ["tenfour.mail.>", "tenfour.latest.>", "$JS.API.STREAM.INFO.*",
                      "$JS.API.STREAM.CREATE.*", "$JS.API.CONSUMER.CREATE.>", "$JS.API.CONSUMER.MSG.NEXT.>"]
            subscribe: ["_INBOX.>"]
        }}}}]}}"""
    with Broker(tmp_path / "broker", config=config) as broker:
        join = ("join", "ops", "-s", SECRET, "--nats", broker.url.replace("nats://", "tls://fleet:hunter2@"))
        assert "do not trust each other" in run(*join, status=3).stderr
        for machine in (run, other):
            (machine.user / ".tenfour").mkdir(0o700, parents=True, exist_ok=True)
            settings = f'[nats]\nca = "{cert}"\ncert = "{cert}"\nkey = "{key}"\n'
            (machine.user / ".tenfour/config.toml").write_text(settings)
            assert "hunter2" not in machine(*join).stderr
        run("send", "ops", "sealed twice")
        assert [each["body"] for each in other.json("read", "#ops", "--wait", "--timeout", "60")] == [
            "sealed twice"
        ]
        assert "hunter2" not in "".join(other(word).stdout for word in ("status", "doctor", "feed"))
