"""Offers the peer_* tools over the Model Context Protocol, as `tenfour mcp`.

The server holds no session itself. Under a host that has hook commands, it passes each call to that host's
hook server, so that tools and hooks share one session. Any other client gets a handler in this process.
`rpc.mcp_endpoint` offers the same server over HTTP.

The SDK is slow to import, so `mcp_command` connects first, and imports `mcp_server` afterwards.
"""
