import asyncio
import base64
import binascii
import json
import os

import nkeys
import pytest

import tenfour
from tenfour.config.settings import Settings
from tenfour.links.nats import broker
from tests.rig.certificates import self_signed
from tests.rig.nats import Broker, free_ports


@pytest.fixture
def echo(home):
    async def echo(url):
        client = await broker.connect(url, Settings(home))
        inbox = await client.subscribe("test")
        await client.publish("test", b"heard")
        heard = await inbox.next_msg(30)
        await client.close()
        return heard.data

    return lambda url: asyncio.run(echo(url))


def test_no_broker_is_said_at_once_and_without_the_password(echo):
    with pytest.raises(tenfour.Unreachable, match="Is nats-server running") as caught:
        echo(f"nats://me:hunter2@127.0.0.1:{free_ports(1)[0]}")
    assert "hunter2" not in str(caught.value)
    with pytest.raises(tenfour.Invalid, match="nats://HOST:PORT"):
        echo("127.0.0.1:4222")


@pytest.mark.slow
def test_a_password_and_tls_with_a_client_certificate(echo, tmp_path, monkeypatch):
    cert, key = self_signed(tmp_path)
    tls = f'tls {{cert_file: "{cert}", key_file: "{key}", ca_file: "{cert}", verify: true}}'
    with Broker(tmp_path, config=f"authorization {{user: me, password: right}}\n{tls}") as running:
        url = running.url.replace("nats://", "tls://me:right@")
        with pytest.raises(tenfour.Refused, match="certificate"):
            echo(url)
        for name, file in {"CA": cert, "CERT": cert, "KEY": key}.items():
            monkeypatch.setenv(f"TENFOUR_NATS_{name}", file)
        assert echo(url) == b"heard"
        with pytest.raises(tenfour.Refused, match="do not trust"):
            echo(url.replace("right", "wrong"))


def test_a_tls_url_never_falls_back_to_plain_text(echo, tmp_path):
    with Broker(tmp_path) as running:
        assert echo(running.url) == b"heard"
        with pytest.raises(tenfour.Unreachable, match="secure connection"):
            echo(running.url.replace("nats:", "tls:"))


def key_pair(role):
    prefix = bytes([nkeys.PREFIX_BYTE_SEED | role >> 5, (role & 31) << 3]) + os.urandom(32)
    checked = prefix + binascii.crc_hqx(prefix, 0).to_bytes(2, "little")
    return nkeys.from_seed(base64.b32encode(checked).rstrip(b"="))


def jwt(issuer, subject, kind, **claims):
    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    ids = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode(), "iat": 1}
    parts = {"typ": "JWT", "alg": "ed25519-nkey"}, ids | {"nats": {"type": kind, "version": 2} | claims}
    signed = b".".join(encoded(json.dumps(part).encode()) for part in parts)
    return (signed + b"." + encoded(issuer.sign(signed))).decode()


def test_a_credentials_file_as_windows_saves_it(echo, tmp_path, monkeypatch):
    roles = (nkeys.PREFIX_BYTE_OPERATOR, *[nkeys.PREFIX_BYTE_ACCOUNT] * 2, nkeys.PREFIX_BYTE_USER)
    operator, system, account, user = map(key_pair, roles)
    free = dict.fromkeys(["subs", "data", "payload"], -1)
    accounts = {
        each.public_key.decode(): jwt(operator, each, "account", limits=free | {"conn": -1})
        for each in (system, account)
    }
    config = (
        f'operator: "{jwt(operator, operator, "operator")}"\nsystem_account: {system.public_key.decode()}\n'
        f"resolver: MEMORY\nresolver_preload: {json.dumps(accounts)}"
    )
    file = tmp_path / "me.creds"
    with Broker(tmp_path, config=config) as running:
        with pytest.raises(tenfour.Refused):
            echo(running.url)
        monkeypatch.setenv("TENFOUR_NATS_CREDENTIALS", str(file))
        file.write_text("not this")
        with pytest.raises(tenfour.Invalid, match=r"not a \.creds file"):
            echo(running.url)
        file.write_text(
            f"-----BEGIN NATS USER JWT-----\n{jwt(account, user, 'user', **free)}\n"
            "------END NATS USER JWT------\n"
            f"\n-----BEGIN USER NKEY SEED-----\n{user.seed.decode()}\n------END USER NKEY SEED------\n",
            "utf-8-sig",
            newline="\r\n",
        )
        assert echo(running.url) == b"heard"


@pytest.mark.slow
def test_a_connection_outlives_one_server_of_a_cluster(tmp_path, home):
    async def write_twice(cluster):
        client = await broker.connect(cluster.url, Settings(home))
        stream = client.jetstream(timeout=2)
        await client.jetstream(timeout=30).add_stream(name="kept", subjects=["kept"], num_replicas=3)
        await stream.publish("kept", b"one")
        cluster.leader_of("kept").kill()
        for _ in range(120):
            try:
                stored = await stream.publish("kept", b"two", headers={"Nats-Msg-Id": "two"})
                break
            except Exception:
                await asyncio.sleep(0.5)
        await client.close()
        return stored.seq

    with Broker(tmp_path, nodes=3) as cluster:
        assert asyncio.run(write_twice(cluster)) == 2
