"""The rules of agents, mail, requests and files. They are synchronous, and know no host and no network.

Nearly every function here takes a transaction first, and reads or changes the store within it. The caller
gets that transaction from a `Hub`, which also lets it sleep until another process changes something.

A few modules serve every subject. `records` holds what operations return, `states` the legal moves of
receipts and requests, and `visibility` the SQL conditions that say who may see what. `feed` is the log of
events. `home_wide/` has the records that belong to no agent.

The packages build on these, and on each other in this order. Each is the only writer of its tables.

- `agents/`: who exists, under which name, in which session and on which machine.
- `mail/`: messages, their deliveries, channels, wakes and the outbox.
- `projects/` and `files/`: checkouts, reservations and edits.
- `requests/`: messages that expect an answer, their attempts, and deadlocks.

The other modules of this folder span several subjects. Ending a session, for example, releases its
reservations, gives back its mail and hands a subagent's work to its parent (`agent_lifecycle`).
At the top, `views/` summarizes the store, and `actions/` is what a caller can do, with its transactions and
its waiting.
"""
