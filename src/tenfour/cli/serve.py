"""The command that offers Tenfour to other programs."""

from tenfour.api.declare import operation
from tenfour.cli.shell import Shell, aside
from tenfour.errors import Invalid
from tenfour.system import streams


class ServeCommand:
    _shell: Shell

    @operation("local")
    def serve(
        self,
        *,
        stdio: bool = False,
        bind: str | None = None,
        nats: str | None = None,
        flows: list[str] | None = None,
        runs: int = 16,
        cert: str | None = None,
        cert_key: str | None = None,
        insecure: bool = False,
    ) -> None:
        """Offer the operations, and chosen flows, to other programs. Over a network they need a token.

        stdio: On standard input and output, one JSON-RPC message a line, instead of a network.
        bind: The HOST:PORT for HTTP and WebSocket. The default is 127.0.0.1:8104, or none with --nats.
        nats: Take calls and remote steps from this broker. nats://HOST:PORT/NAME names this server.
        flows: The flows to offer, by name or file, with commas between.
        runs: The most runs of each flow to drive at once. The default is 16.
        cert: A PEM file with the certificate for TLS.
        cert_key: A PEM file with its private key, if that is apart.
        insecure: Use no TLS, though the address or the broker is not on loopback.
        """
        offered = [each.strip() for each in ",".join(flows or ()).split(",") if each.strip()]
        if stdio:
            from tenfour.rpc import stdio as transport

            if bind or nats or cert or cert_key:
                raise Invalid("--stdio uses no network. Leave out either it or the other options.")
            self._shell.output = streams.reserve_output()
            transport.serve(self._shell.name, offered, runs, self._shell.output)
            return
        from tenfour.rpc.serve import Plan, serve

        def announce(addresses: dict[str, str]) -> None:
            self._shell.print(addresses, f"Serving on {' and '.join(addresses.values())}")

        self._shell.output = streams.reserve_output()
        serve(Plan(self._shell.name, bind, nats, offered, runs, cert, cert_key, insecure), announce, aside)
