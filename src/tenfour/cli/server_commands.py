"""The commands that keep running to serve others: `serve`, `mcp`, `web` and `demo`."""

import os

from tenfour.api.declare import operation
from tenfour.cli.terminal import Commands, print_note
from tenfour.config import settings
from tenfour.errors import Invalid
from tenfour.system import standard_streams
from tenfour.system.filesystem import current_folder


class ServerCommands(Commands):
    @operation("local")
    def serve(
        self,
        *,
        stdio: bool = False,
        bind: str | None = None,
        nats: str | None = None,
        flows: list[str] | None = None,
        runs: int = 16,
        max_workers: int | None = None,
        cert: str | None = None,
        cert_key: str | None = None,
        insecure: bool = False,
    ) -> None:
        """Offer the operations, and chosen flows, to other programs. Over a network they need a token.

        stdio: On standard input and output, one JSON-RPC message a line, instead of a network.
        bind: The HOST:PORT for HTTP and WebSocket. By default the setting serve.bind, or none with --nats.
        nats: Take calls and remote steps from this broker. nats://HOST:PORT/NAME names this server.
        flows: The flows to offer, by name or file, with commas between.
        runs: The most runs of each flow to drive at once. The default is 16.
        max_workers: How many steps of a run may run at once, in place of the setting run.max_workers.
        cert: A PEM file with the certificate for TLS.
        cert_key: A PEM file with its private key, if that is apart.
        insecure: Use no TLS, though the address or the broker is not on loopback.
        """
        offered = [each.strip() for each in ",".join(flows or ()).split(",") if each.strip()]
        if max_workers is not None:  # Each client's session loads the settings for itself.
            os.environ[settings.variable("run.max_workers")] = str(settings.parse_max_workers(max_workers))
        if stdio:
            from tenfour.rpc import stdio_server

            if bind or nats or cert or cert_key:
                raise Invalid("--stdio uses no network. Leave out either it or the other options.")
            self._terminal.output = standard_streams.reserve_output()
            stdio_server.serve(self._terminal.name, offered, runs, self._terminal.output)
            return
        from tenfour.rpc.serving import ServeOptions, serve

        def announce(addresses: dict[str, str]) -> None:
            self._terminal.print(addresses, f"Serving on {' and '.join(addresses.values())}")

        self._terminal.output = standard_streams.reserve_output()
        options = ServeOptions(
            name=self._terminal.name,
            bind=bind,
            nats=nats,
            flows=offered,
            runs=runs,
            cert=cert,
            key=cert_key,
            insecure=insecure,
        )
        serve(options, announce, print_note)

    @operation("local")
    def mcp(self, *, host: str | None = None) -> None:
        """Offer the peer_* tools to an MCP client, on standard input and output.

        host: Set by `tenfour setup`, for a host whose hooks also report to Tenfour.
        """
        from tenfour.mcp import mcp_command

        mcp_command.run(self._terminal.name, host)

    @operation("local")
    def web(self, *, port: int | None = None, open: bool = True, embedded: bool = False) -> None:
        """Open the control room: a live page of who is doing what, where you can step in.

        port: On 127.0.0.1. The default is 10004, or any if that is taken.
        open: Open it in your browser.
        embedded: For a host's plugin: let the page be framed, and end when standard input does.

        The page acts as you, so an agent's shell cannot start it. Press `?` there for its keys.

        Needs you lists all that waits for your answer or decision. Agents shows what each is doing, and lets
        you interrupt it. In Conversations you search, write and answer. Files shows coming merge conflicts,
        reservations and the latest 200 edits. In Runs you inspect each step, and fork, stop, resume or
        compare runs. An exported run can be opened there, but not forked. Health has doctor's findings, wakes
        and links. Board shows a project's tasks and notes.

        A button that has just appeared or moved ignores a click, and an action is refused if its subject has
        changed since you saw it. Looking at other agents' mail delivers nothing. Your own is delivered when
        Conversations shows all of its text. A fork or a resumed run outlasts the page.

        The token in the address ends with the command, so open the new address after a restart. From another
        machine, run `ssh -L 10004:127.0.0.1:10004 HOST tenfour web --no-open`.
        """
        from tenfour.web import page_server

        self._terminal.caller.require_user("The control room")
        page_server.run(current_folder(), port, lambda url: self._show_page(url, open), is_embedded=embedded)

    def _show_page(self, url: str, in_browser: bool) -> None:
        from tenfour.web import page_server

        self._terminal.print(
            {"url": url}, f"The control room is at {url}\nKeep that private. Ctrl-C stops it."
        )
        if in_browser:
            page_server.open_privately(url)

    @operation("local")
    def demo(self, *, web: bool = False, open: bool = True) -> None:
        """Watch real agent processes talk, in a throwaway home. It needs no key and no host.

        web: Show them in the control room, where you can step in.
        open: Open the control room in your browser.
        """
        from tenfour.demo import scenarios

        if web:
            scenarios.in_control_room(lambda url: self._show_page(url, open))
            return
        for line in scenarios.in_terminal():
            self._terminal.print({"line": line}, line)
