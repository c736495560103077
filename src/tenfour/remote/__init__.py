"""Using a Tenfour server on another machine: calling it, giving it steps, and handing it runs.

This package is the calling side, and `tenfour.rpc` is the serving side. `rpc_client` carries JSON-RPC calls
over HTTP, WebSocket or NATS, and starts and follows runs with them. The public `Client`, in
`tenfour.api.client`, adds the operations of an agent to that.

A step that calls a flow may be done by a remote worker, which is a server that offers that flow. The flow
engine knows only its extension point, which `worker_pool` implements. The pool either calls a server
directly, or posts a ticket to a broker's `work_queue`. In both cases the step is a request in the caller's
own store (`step_requests`). That request numbers the attempts, so only one worker's result is accepted.

`handoff` moves a whole run to a server, and makes sure that two homes never drive it at once.

`nats_requests` and `work_queue` import the optional NATS library, so they are imported only after a
connection to a broker has been made.
"""
