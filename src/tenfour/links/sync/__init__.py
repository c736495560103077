"""Keeps a linked channel in step between machines, with no I/O of its own. docs/protocol.md has the formats.

Each machine keeps a log of entries (`entry_log`). An entry is one payload (`payloads`), encrypted and signed
by its origin, the machine that wrote it (`entries`). It is for every member or for one machine, and any
member may carry it. Entries are numbered within a stream, which is named by its origin and an incarnation: a
random number that the writing process picks. A stream's head is the last number that this machine has, and
its floor is the last that has been pruned.

A transport calls `Replica`. `Replica.flush` turns the core's outbox into entries (`encode`).
`Replica.receive` takes entries in any order: `receiver` verifies each, keeps it until those that it follows
have arrived, and applies it once. `apply` does that for mail and receipts, and `request_sync` for requests.

Two kinds of entry replace their predecessor. A roster lists a machine's agents (`rosters`), and a member list
is the owner's list of admitted machines (`member_list`).

`peer_protocol` runs all this over a byte stream between two machines. Tests join machines by byte queues.
"""
