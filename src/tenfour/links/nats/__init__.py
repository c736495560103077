"""The broker transport, which carries a channel's entries through NATS JetStream.

`nats_service` runs in the daemon, with one connection (`broker`) for each channel. A channel has two streams
(`jetstream`): one for mail, and one that keeps only each machine's latest roster, member list and tally.
`broker_sync` decides, with no I/O, what to apply and what to publish. Entries travel in encrypted `bundles`,
which `chunking` splits to fit the broker's payload limit.

The broker is not trusted to keep anything: senders keep their entries, and `broker_sync` fetches again what
was lost. Commands read the state of the connection from `broker_state`.
"""
