"""Starts and stops the network transports of `tenfour serve`."""

import asyncio
import os
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack, closing, suppress
from dataclasses import dataclass

from tenfour.api.resolve_caller import name_in_environment
from tenfour.config import home, names
from tenfour.core import tokens
from tenfour.core.agents import addresses, identity
from tenfour.core.projects import project_lookup
from tenfour.core.tokens import Grant
from tenfour.errors import Invalid, Refused, TenfourError
from tenfour.links import urls
from tenfour.links.nats import broker
from tenfour.rpc import http_server
from tenfour.rpc.token_dispatcher import Dispatcher
from tenfour.store.database import Store
from tenfour.system import programs
from tenfour.system.filesystem import current_folder

DEFAULT_NAME = "remote"
OPEN_FILES = 8_192


@dataclass(frozen=True)
class ServeOptions:
    """The options of `tenfour serve`."""

    name: str | None
    bind: str | None
    nats: str | None
    flows: list[str]
    runs: int
    cert: str | None
    key: str | None
    insecure: bool


def serve(
    options: ServeOptions, announce: Callable[[dict[str, str]], None], tell: Callable[[str], None]
) -> None:
    """Serve until SIGINT or SIGTERM. Runs that are interrupted then are resumed at the next start."""
    if options.key and not options.cert:
        raise Invalid("Give --cert with --cert-key.")
    if not options.runs:
        raise Invalid("Give --runs as 1 or more.")
    grants = {}
    token = os.environ.get(tokens.VARIABLE, "").strip()
    if token.startswith(tokens.PREFIX):  # As the server's own, it would escape its scope and revocation.
        tell(f"{tokens.VARIABLE} is from `tenfour token create`, so it counts only as `token list` shows it.")
    elif token:
        chosen = options.name or name_in_environment()
        name = _name_in_project(names.validate(chosen, "@")) if chosen else DEFAULT_NAME
        grants[token] = Grant(name, (tokens.EVERY_FLOW,), handoff=True)
        tell(f"Whoever has {tokens.VARIABLE} acts as {name}, and may run every offered flow.")
    # Each WebSocket has the store open for itself, and the usual limit of files would be reached first.
    programs.allow_open_files(OPEN_FILES)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as opened:
        dispatcher = opened.enter_context(
            Dispatcher(
                home.locate(),
                current_folder(),
                grants,
                flows=options.flows,
                runs_at_once=options.runs,
                tell=tell,
            )
        )
        with dispatcher.hub.read() as tx:
            if not (grants or tokens.list_all(tx)):
                tell("No call can get in yet. Make a token with `tenfour token create NAME`.")
        if dispatcher.offers.flows:
            tell(f"Offering {', '.join(dispatcher.offers.flows)}.")
        asyncio.run(_listen(dispatcher, options, announce))


async def _listen(
    dispatcher: Dispatcher, options: ServeOptions, ready: Callable[[dict[str, str]], None]
) -> None:
    addresses: dict[str, str] = {}
    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        with suppress(NotImplementedError):  # On Windows, where Ctrl-C cancels this task instead.
            asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    async with AsyncExitStack() as opened:
        server = None
        if options.bind or not options.nats:
            bind = options.bind or dispatcher.hub.settings["serve.bind"]
            is_loopback = urls.is_loopback_host(http_server.parse_address(bind)[0])
            if not (is_loopback or options.cert or options.insecure):
                raise Refused(
                    f"Tokens would cross the network to {bind} in the clear. "
                    "Give --cert and --cert-key or, on a network that you trust, --insecure."
                )
            app = http_server.make_app(dispatcher, is_loopback=is_loopback)
            server = http_server.TcpServer(
                app, dispatcher.disconnect_all, ssl_certfile=options.cert, ssl_keyfile=options.key
            )
            listening = opened.enter_context(http_server.bind(bind))
            addresses["url"] = http_server.url_of(listening, is_secure=bool(options.cert))
        dispatcher.offers.resume_all()
        if options.nats:
            addresses["nats"] = await _serve_on_broker(
                dispatcher, options.nats, opened, insecure=options.insecure
            )
        ready(addresses)
        await (server.serve([listening]) if server else stopped.wait())


async def _serve_on_broker(
    dispatcher: Dispatcher, url: str, opened: AsyncExitStack, *, insecure: bool
) -> str:
    """Take calls and remote steps from a broker, and return the URL by which to call this server."""
    address, settings = broker.parse_url(url), dispatcher.hub.settings
    if not (address.is_private or settings["nats.ca"] or settings["nats.cert"] or insecure):
        raise Refused(
            f"Tokens would cross the network to {address.shown} in the clear. "
            "Write tls:// or, on a network that you trust, give --insecure."
        )
    client = await broker.connect(url, settings)
    import nats.errors

    from tenfour.rpc.nats_server import NatsServer, QueueWorker

    name = address.name or names.generate(8)
    server = NatsServer(dispatcher, client)
    workers = [QueueWorker(dispatcher, client, name, flow) for flow in dispatcher.offers.flows.values()]
    tasks: list[asyncio.Task[None]] = []

    async def stop() -> None:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        dispatcher.disconnect_all()
        await server.close()
        await broker.close(client)

    opened.push_async_callback(stop)
    try:
        for worker in workers:
            await worker.subscribe()
        await server.listen(name)
        await client.flush()
    except nats.errors.Error as error:
        raise TenfourError(f"The broker has no work queue to give ({error}). Start it with -js.") from None
    tasks += [asyncio.create_task(worker.work()) for worker in workers]
    return f"{address.shown}/{name}"


def _name_in_project(name: str) -> str:
    """Return the address of the agent that this name means here, as it would for any other command."""
    with closing(Store(home.locate())) as store:
        project = project_lookup.of_folder(store, str(current_folder()))
        with store.write() as tx:
            return addresses.name_of(tx, identity.register(tx, name, project))
