"""`tenfour serve` on a network."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack, redirect_stdout, suppress
from dataclasses import dataclass

from tenfour.api.caller import current_folder, name_in_environment
from tenfour.core import names, tokens
from tenfour.core.tokens import Grant
from tenfour.errors import Invalid, Refused
from tenfour.links import urls
from tenfour.rpc import http, listener
from tenfour.rpc.service import Service
from tenfour.store import home as homes

DEFAULT_NAME = "remote"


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
        raise Invalid("Give --cert with --key.")
    if not plan.runs:
        raise Invalid("Give --runs as 1 or more.")
    grants = {}
    if token := os.environ.get(tokens.VARIABLE, "").strip():
        name = names.checked(plan.name or name_in_environment() or DEFAULT_NAME, "@")
        grants[token] = Grant(name, (tokens.EVERY_FLOW,), handoff=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    stdout = sys.stdout

    def ready(addresses: dict[str, str]) -> None:
        with redirect_stdout(stdout):
            announce(addresses)

    # What a Python step prints must not pass for the announcement.
    with suppress(KeyboardInterrupt), redirect_stdout(sys.stderr), ExitStack() as opened:
        service = opened.enter_context(
            Service(
                homes.locate(), current_folder(), grants, flows=plan.flows, runs_at_once=plan.runs, tell=tell
            )
        )
        with service.hub.read() as tx:
            if not (grants or tokens.listing(tx)):
                tell("No call can get in yet. Make a token with `tenfour token create NAME`.")
        asyncio.run(_listen(service, plan, ready))


async def _listen(service: Service, plan: Plan, ready: Callable[[dict[str, str]], None]) -> None:
    addresses: dict[str, str] = {}
    async with AsyncExitStack() as opened:
        server = None
        if plan.bind or not plan.nats:
            bind = plan.bind or ""
            is_loopback = urls.is_loopback_host(listener.address_of(bind)[0])
            if not (is_loopback or plan.cert or plan.insecure):
                raise Refused(
                    f"Tokens would cross the network to {bind} in the clear. "
                    "Give --cert and --key or, on a network that you trust, --insecure."
                )
            app = http.app(service, is_loopback=is_loopback)
            server = listener.Server(app, service.dismiss_all, ssl_certfile=plan.cert, ssl_keyfile=plan.key)
            listening = opened.enter_context(listener.bind(bind))
            addresses["url"] = listener.url_of(listening, is_secure=bool(plan.cert))
        service.offers.resume_all()
        ready(addresses)
        await (server.serve([listening]) if server else asyncio.Event().wait())
