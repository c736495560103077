"""`tenfour serve`: the operations, and chosen flows, offered to other programs as JSON-RPC 2.0.

`jsonrpc` turns the bytes of a message into a reply, on every transport. Each call gets a reply, whatever it
raises. `call_handler` confirms the mail that a reply carries only after the reply has been sent.

`stdio_server` serves one local program, such as a host's plugin, and needs no token. It shares
`line_transport` with `tenfour mcp`. `serving` starts the network transports, `http_server` and `nats_server`.
Both pass their calls to `token_dispatcher`, which checks the token, bounds the calls in progress, and makes
each call as the token's agent. Operations are synchronous and may wait for hours, so each network call has a
thread of its own.

The methods are the operations declared in `tenfour.api`, and those in `offered_flows`, which start and
follow runs of the offered flows. `openapi` describes them, from the same declarations.
`mcp_endpoint` offers the models' tools at `/mcp`, through the same dispatcher.
"""
