"""Connects to a NATS broker. `nats-py` is optional, so other modules import it only after `connect`."""

import asyncio
import os
import re
import ssl
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from tenfour.config.settings import Settings
from tenfour.errors import Invalid, Refused, TenfourError, Unreachable
from tenfour.links import urls

if TYPE_CHECKING:
    from nats.aio.client import Client
    from nats.js.api import StreamInfo

SCHEMES = ("nats", "tls")
REPLICAS = 3
CLOSE_SECONDS = 2
_TOO_FEW_SERVERS = (10005, 10023, 10074)


class BrokerAddress(NamedTuple):
    """The servers of one broker, and the name of a Tenfour server on it."""

    servers: list[str]
    name: str
    """The path of the last URL, which may be empty."""

    @property
    def shown(self) -> str:
        return ",".join(map(urls.without_secret, self.servers))

    @property
    def is_private(self) -> bool:
        return all(each.startswith("tls:") or urls.is_loopback(each) for each in self.servers)


def is_broker(url: str) -> bool:
    return url.strip().lower().partition("://")[0] in SCHEMES


def parse_url(url: str) -> BrokerAddress:
    """Parse `nats://HOST:PORT`, or `tls://` to require TLS. Commas separate a cluster's servers."""
    try:
        parts = [urlsplit(each.strip()) for each in url.split(",")]
        if not all(each.scheme in SCHEMES and each.hostname and each.port != 0 for each in parts):
            raise ValueError
    except ValueError:
        raise Invalid("That is not a broker's URL. Write nats://HOST:PORT, or tls://HOST:PORT.") from None
    if not re.fullmatch(r"[a-z0-9_-]{0,64}", name := parts[-1].path.strip("/").lower()):
        raise Invalid("A server's name, after the slash, has up to 64 letters, digits, _ and -. Correct it.")
    return BrokerAddress([f"{each.scheme}://{each.netloc}" for each in parts], name)


def require_library() -> None:
    if not (find_spec("nats") and find_spec("nkeys")):
        raise TenfourError(
            'NATS needs an extra. Install Tenfour again, in a clone: pipx install --force ".[nats]" '
            "(or pip install, if you used pip)."
        )


async def connect(url: str, settings: Settings, **callbacks: Any) -> "Client":
    """Connect, or fail at once if no server accepts. The client then reconnects until it is closed.

    `callbacks` are those of nats-py, such as `reconnected_cb`.
    """
    address = parse_url(url)
    require_library()
    import nats

    last_error: list[Exception] = []

    async def remember(cause: Exception) -> None:
        last_error[:] = [cause]

    try:
        client = await nats.connect(
            address.servers,
            name="tenfour",
            max_reconnect_attempts=1,
            reconnect_time_wait=0.25,
            connect_timeout=5,
            ping_interval=5,
            **_credential_options(settings),
            **{"error_cb": remember} | callbacks,
        )
    except (nats.errors.Error, OSError) as error:
        cause = last_error[0] if last_error else error
        why = str(cause) or "no reply"
        has_hung_up = isinstance(cause, ConnectionResetError | BrokenPipeError)  # Before it said why.
        if has_hung_up or re.search("authorization|certificate", why.lower()):
            raise Refused(
                f"The broker at {address.shown} and Tenfour do not trust each other ({why}). "
                "Check the URL, and the settings under [nats]."
            ) from None
        raise Unreachable(f"No broker answers at {address.shown} ({why}). Is nats-server running?") from None
    client.options["max_reconnect_attempts"] = -1
    return client


async def close(client: "Client") -> None:
    with suppress(Exception):  # The broker may be gone.
        await asyncio.wait_for(client.close(), CLOSE_SECONDS)


async def ensure_stream(client: "Client", name: str, subjects: str, **options: Any) -> "StreamInfo":
    """Create a stream unless it exists. An existing one keeps the settings that its operator gave it."""
    from nats.js.errors import APIError, NotFoundError

    jetstream = client.jetstream()
    with suppress(NotFoundError):
        return await jetstream.stream_info(name)
    try:
        return await jetstream.add_stream(name=name, subjects=[subjects], num_replicas=REPLICAS, **options)
    except APIError as error:
        if error.err_code not in _TOO_FEW_SERVERS:
            raise
    return await jetstream.add_stream(name=name, subjects=[subjects], **options)


def _credential_options(settings: Settings) -> dict[str, Any]:
    """Return the options of `nats.connect` for the credentials and certificates set under [nats]."""
    from nats.aio.client import RawCredentials

    credentials, ca, cert, key = (
        os.path.expanduser(settings[f"nats.{name}"]) or None for name in ("credentials", "ca", "cert", "key")
    )
    found: dict[str, Any] = {}
    try:
        if credentials:
            text = Path(credentials).read_text("utf-8-sig")
            if "BEGIN NATS USER JWT" not in text or "BEGIN USER NKEY SEED" not in text:
                raise ValueError(f"{credentials} is not a .creds file")
            found["user_credentials"] = RawCredentials(text)
        if ca or cert:
            found["tls"] = ssl.create_default_context(cafile=ca)
        if cert:
            found["tls"].load_cert_chain(cert, key)
    except (OSError, ValueError) as error:
        raise Invalid(f"A file named under [nats] cannot be used ({error}). Correct the setting.") from None
    return found
