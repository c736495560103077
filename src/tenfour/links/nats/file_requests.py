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
from tenfour.core.mail.attached import attachments
from tenfour.errors import Refused, TenfourError, Unreachable
from tenfour.links import crypto, transfers
from tenfour.links.membership import Link
from tenfour.links.nats import broker, jetstream
from tenfour.system.async_listener import on_notification

QUEUED_REQUESTS = 1_024
RETRY_SECONDS = 5.0


async def carry_files(hub: Hub, link: Link, settings: Settings, report: Callable[[str], None]) -> None:
    """Serve and fetch the channel's files until the task is cancelled. A failure leaves its mail alone.

    `report` is told why files cannot cross, and is given an empty text once they can.
    """
    await _wait_for_a_file(hub, link)
    while True:
        try:
            await _connect_and_carry(hub, link, settings, report)
        except* (TenfourError, nats.errors.Error) as errors:
            report(jetstream.explain_error(errors.exceptions[0]))
        jetstream.raise_if_cancelled()
        await asyncio.sleep(RETRY_SECONDS)


async def _connect_and_carry(hub: Hub, link: Link, settings: Settings, report: Callable[[str], None]) -> None:
    names, is_forbidden = jetstream.StreamNames(link.root), asyncio.Event()
    with hub.read() as tx:
        own_key = crypto.own_identity(tx).key

    async def on_error(error: Exception) -> None:
        if "permissions violation" in str(error).lower():  # Only the server's words tell this error.
            is_forbidden.set()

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
        await client.flush()  # The broker has then had its say on the subscription.
        if not is_forbidden.is_set():
            report("")
        fetcher = transfers.FileFetcher(
            hub,
            exchange,
            lambda source: source.via == link.channel_id,
            largest_part=client.max_payload - transfers.WRAPPING_BYTES,
        )
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(fetcher.run())
            await is_forbidden.wait()
            raise Refused("Let the broker's user publish and subscribe to tenfour.files.>.")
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
