"""Offers the peer_* tools over the Model Context Protocol, as `tenfour mcp`.

The server holds no session itself. Under a host that has hook commands, it passes each call to that host's
hook server, so that tools and hooks share one session. Any other client gets a `generic_client` handler in
this process. `rpc.mcp_endpoint` offers the same tools over HTTP.

Every session of such a host starts this process, waits for its list of tools, and keeps it running. So it
does not use the MCP SDK, and under a host it does not import the store or the operations either.
"""
