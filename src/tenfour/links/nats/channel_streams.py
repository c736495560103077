"""A channel's two JetStream streams. Their names come from the secret, and reveal nothing."""

import hmac

import nats.errors
from nats.aio.client import Client
from nats.js import api
from nats.js.errors import APIError, NoStreamResponseError, ServiceUnavailableError

from tenfour.config import limits
from tenfour.config.settings import Settings
from tenfour.errors import TenfourError, Unreachable
from tenfour.links.nats import broker

_TAG_BYTES = 12


class StreamNames:
    def __init__(self, root: bytes) -> None:
        self._key = hmac.digest(root, b"subjects", "sha256")
        tag = self._tag("")
        self.mail, self.latest = f"TENFOUR_MAIL_{tag}", f"TENFOUR_LATEST_{tag}"
        self.subjects = {self.mail: f"tenfour.mail.{tag}", self.latest: f"tenfour.latest.{tag}"}

    def _tag(self, text: str) -> str:
        return hmac.digest(self._key, text.encode(), "sha256")[:_TAG_BYTES].hex()

    def to(self, machine: str | None) -> str:
        """Return the subject of the mail for one machine, or for everyone."""
        return f"{self.subjects[self.mail]}.{self._tag(machine) if machine else 'all'}"

    def slot(self, machine: str, name: str) -> str:
        """Return a subject on which each message replaces the last."""
        return f"{self.subjects[self.latest]}.{self._tag(f'{machine} {name}')}"


async def ensure_streams(
    client: Client, names: StreamNames, settings: Settings
) -> tuple[api.StreamInfo, api.StreamInfo]:
    """Create the mail stream and the stream of latest entries if need be, and return both."""
    age = min(settings.retention, limits.LONGEST_DURATION)  # NATS counts nanoseconds in 64 bits.

    async def ensure(name: str, **more: int) -> api.StreamInfo:
        return await broker.ensure_stream(client, name, f"{names.subjects[name]}.>", max_age=age, **more)

    return await ensure(names.mail), await ensure(names.latest, max_msgs_per_subject=1)


def explain_error(error: Exception) -> str:
    """Say what went wrong with the broker, and what to check."""
    match error:
        case TenfourError():
            return str(error)
        case ServiceUnavailableError(description=None):
            return "JetStream is off, for the server or for this account. Start nats-server with -js."
        case APIError():
            return f"JetStream says: {error.description}. See the broker's log and its limits."
        case nats.errors.TimeoutError() | NoStreamResponseError():
            return "JetStream does not answer. Check the network, the cluster, and this user's permissions."
    return f"The broker failed ({error}). See its log."


async def check_broker(url: str, root: bytes, settings: Settings) -> None:
    """Raise an error if the broker cannot carry the channel."""
    client = await broker.connect(url, settings)
    try:
        await ensure_streams(client, StreamNames(root), settings)
    except nats.errors.Error as error:
        shown = broker.parse_url(url).shown
        raise Unreachable(f"The broker at {shown} cannot carry the channel. {explain_error(error)}") from None
    finally:
        await broker.close(client)
