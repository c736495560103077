"""`tenfour serve` on a network."""

import asyncio
import os
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack, suppress
from dataclasses import dataclass

from tenfour.api.caller import current_folder, name_in_environment
from tenfour.core import names, tokens
from tenfour.core.tokens import Grant
from tenfour.errors import Invalid, Refused, TenfourError
from tenfour.links import broker, urls
from tenfour.rpc import http, listener
from tenfour.rpc.service import Service
from tenfour.store import home as homes
from tenfour.system import programs

DEFAULT_NAME = "remote"
OPEN_FILES = 8_192


@dataclass(frozen=True)
class Plan:
    name: str | None
    bind: str | None
    nats: str | None
    flows: list[str]
    runs: int
    cert: str | None
    key: str | None
    insecure: bool


def serve(plan: Plan, announce: Callable[[dict[str, str]], None], tell: Callable[[str], None]) -> None:
    """Until SIGINT or SIGTERM. The runs that are cut off then go on when it next starts."""
    if plan.key and not plan.cert:
        raise Invalid("Give --cert with --cert-key.")
    if not plan.runs:
        raise Invalid("Give --runs as 1 or more.")
    grants = {}
    token = os.environ.get(tokens.VARIABLE, "").strip()
    if token.startswith(tokens.PREFIX):  # As the server's own, it would outgrow its scope and its revocation.
        tell(f"{tokens.VARIABLE} is from `tenfour token create`, so it counts only as `token list` shows it.")
    elif token:
        name = names.checked(plan.name or name_in_environment() or DEFAULT_NAME, "@")
        grants[token] = Grant(name, (tokens.EVERY_FLOW,), handoff=True)
        tell(f"Whoever has {tokens.VARIABLE} acts as {name}, and may run every offered flow.")
    # Each WebSocket has the store open for itself, and the usual limit of files would be reached first.
    programs.allow_open_files(OPEN_FILES)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as opened:
        service = opened.enter_context(
            Service(
                homes.locate(), current_folder(), grants, flows=plan.flows, runs_at_once=plan.runs, tell=tell
            )
        )
        with service.hub.read() as tx:
            if not (grants or tokens.listing(tx)):
                tell("No call can get in yet. Make a token with `tenfour token create NAME`.")
        if service.offers.flows:
            tell(f"Offering {', '.join(service.offers.flows)}.")
        asyncio.run(_listen(service, plan, announce))


async def _listen(service: Service, plan: Plan, ready: Callable[[dict[str, str]], None]) -> None:
    addresses: dict[str, str] = {}
    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        with suppress(NotImplementedError):  # On Windows, where Ctrl-C cancels this task instead.
            asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    async with AsyncExitStack() as opened:
        server = None
        if plan.bind or not plan.nats:
            bind = plan.bind or ""
            is_loopback = urls.is_loopback_host(listener.address_of(bind)[0])
            if not (is_loopback or plan.cert or plan.insecure):
                raise Refused(
                    f"Tokens would cross the network to {bind} in the clear. "
                    "Give --cert and --cert-key or, on a network that you trust, --insecure."
                )
            app = http.app(service, is_loopback=is_loopback)
            server = listener.Server(app, service.dismiss_all, ssl_certfile=plan.cert, ssl_keyfile=plan.key)
            listening = opened.enter_context(listener.bind(bind))
            addresses["url"] = listener.url_of(listening, is_secure=bool(plan.cert))
        service.offers.resume_all()
        if plan.nats:
            addresses["nats"] = await _attach(service, plan.nats, opened, insecure=plan.insecure)
        ready(addresses)
        await (server.serve([listening]) if server else stopped.wait())


async def _attach(service: Service, url: str, opened: AsyncExitStack, *, insecure: bool) -> str:
    """Returns the URL by which to call this server."""
    address, settings = broker.address_of(url), service.hub.settings
    if not (address.is_private or settings["nats.ca"] or settings["nats.cert"] or insecure):
        raise Refused(
            f"Tokens would cross the network to {address.shown} in the clear. "
            "Write tls:// or, on a network that you trust, give --insecure."
        )
    client = await broker.connect(url, settings)
    import nats.errors

    from tenfour.rpc.nats import Responder
    from tenfour.rpc.worker import Worker

    name = address.name or names.made_up(8)
    responder = Responder(service, client)
    workers = [Worker(service, client, name, flow) for flow in service.offers.flows.values()]
    tasks: list[asyncio.Task[None]] = []

    async def detach() -> None:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        service.dismiss_all()
        await responder.close()
        await broker.close(client)

    opened.push_async_callback(detach)
    try:
        for worker in workers:
            await worker.subscribe()
        await responder.listen(name)
        await client.flush()
    except nats.errors.Error as error:
        raise TenfourError(f"The broker has no work queue to give ({error}). Start it with -js.") from None
    tasks += [asyncio.create_task(worker.work()) for worker in workers]
    return f"{address.shown}/{name}"
