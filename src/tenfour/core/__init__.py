"""The rules of agents, mail, requests and files. They are synchronous, and know no host and no network.

Nearly every function here takes a transaction first, and reads or changes the store within it. The caller
gets that transaction from a `Hub`, which also lets it sleep until another process changes something.

The packages build on each other in this order, and each is the only writer of its tables:

- `common/`: the records that operations return, the state tables, access conditions and the feed.
- `agents/`: who exists, under which name, in which session and on which machine.
- `mail/`: messages, their deliveries, channels, wakes and the outbox.
- `projects/` and `files/`: checkouts, reservations and edits.
- `requests/`: messages that expect an answer, their attempts, and deadlocks.

What spans several subjects is a module of this folder. Ending a session, for example, releases its
reservations, gives back its mail and hands a subagent's work to its parent (`session_lifecycle`).
`actions/` is the top: what a caller can do, with its transactions and its waiting.

What every other part of the core builds on.

`records` holds what operations return, and `states` the legal moves of receipts and requests. `access` holds
the SQL conditions that say who may see what. `feed` is the log of events that every subject writes to.
`home_state` and `daemon_state` each own a table of one row. `schemas` checks an answer against a JSON Schema.
"""
