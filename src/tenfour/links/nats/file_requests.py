"""Carries one channel's requests for parts of files through its broker, which stores none of them.

They use a connection of their own, so that mail never queues behind a file. It is opened only once a file
crosses the channel.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import nats.errors
from nats.aio.msg import Msg

from tenfour.config.settings import Settings
from tenfour.core.hub import RECHECK_SECONDS, Hub
from tenfour.core.mail import attachments
from tenfour.errors import Unreachable
from tenfour.links import crypto, transfers
from tenfour.links.membership import Link
from tenfour.links.nats import broker, jetstream
from tenfour.system.async_listener import on_notification

QUEUED_REQUESTS = 1_024
FORBIDDEN = "The broker lets no file through. Allow this user to publish and subscribe to tenfour.files.>."


async def carry_files(hub: Hub, link: Link, settings: Settings, on_problem: Callable[[str], None]) -> None:
    """Serve and fetch the channel's files until the task is cancelled."""
    await _wait_for_a_file(hub, link)
    names = jetstream.StreamNames(link.root)
    with hub.read() as tx:
        own_key = crypto.own_identity(tx).key

    async def on_error(error: Exception) -> None:
        if "permissions violation" in str(error).lower():  # Only the server's words tell this error.
            on_problem(FORBIDDEN)

    async def serve(request: Msg) -> None:
        if request.reply.startswith(f"{names.file_replies}."):
            with suppress(nats.errors.Error):  # The other machine asks again.
                await client.publish(request.reply, transfers.reply_to(hub, [link.channel_id], request.data))

    async def exchange(machine: str, request: bytes) -> bytes:
        try:
            return (await client.request(names.files(machine), request, transfers.REPLY_SECONDS)).data
        except nats.errors.Error as error:
            raise Unreachable(f"The broker brought no reply ({error}).") from None
        finally:
            jetstream.raise_if_cancelled()

    client = await broker.connect(
        str(link.broker), settings, error_cb=on_error, inbox_prefix=names.file_replies
    )
    try:
        jetstream.raise_if_cancelled()
        await client.subscribe(names.files(own_key), cb=serve, pending_msgs_limit=QUEUED_REQUESTS)
        await transfers.FileFetcher(
            hub,
            exchange,
            lambda source: source.via == link.channel_id,
            largest_part=client.max_payload - transfers.WRAPPING_BYTES,
        ).run()
    finally:
        await broker.close(client)


async def _wait_for_a_file(hub: Hub, link: Link) -> None:
    notified = asyncio.Event()
    with hub.store.notifier.listening(attachments.TOPIC) as listener, on_notification(listener, notified.set):
        while True:
            notified.clear()
            with hub.read() as tx:
                if attachments.crosses(tx, link.channel_id):
                    return
            with suppress(TimeoutError):
                async with asyncio.timeout(RECHECK_SECONDS):
                    await notified.wait()
