"""The peer-to-peer transport, which connects machines directly or through a relay with iroh (QUIC).

`p2p_service` runs in the daemon. It learns where peers may be (`peer_addresses`) from a relay and the local
network (`discovery`), from the DHT (`dht`), a ticket (`tickets`), other peers and earlier connections.
`peer_connections` dials those addresses and accepts calls, within the limits in `endpoints`. Each connection
carries the sync protocol, in which both sides first prove that they know a secret.

Commands open no endpoint. They read what the service has stored in `peer_state`.
"""
