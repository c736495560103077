"""Links: channels that span machines.

A channel's name and its secret give a root key (`crypto`), and a channel that has one is linked
(`membership`). Any machine that knows the secret can take part, unless the machine that owns the channel
requires approval (`pairing`). `linking` is what the commands call to open a link.

An agent on another machine is a row like any other, so the core's rules apply to it unchanged. The core only
notes in its outbox what other machines must be told. `sync` turns each note into a signed entry, and applies
the entries of other machines to the core. It does no I/O.

A transport, which runs in the daemon, moves the entries: `p2p` over QUIC connections between the machines, or
`nats` through a broker. A channel uses one or the other. An entry only lists its attachments. `transfers`
fetches their bytes, in the same way over both.

Most modules here load a cryptography library, so a command imports them only if the home has a link.
"""
