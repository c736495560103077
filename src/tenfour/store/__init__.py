"""The one SQLite database that every process on this machine shares. This package knows nothing of agents.

A process opens a `Store` and works in its `read` and `write` transactions (`database`). Writers queue on a
file lock. A write commits, releases the lock, notifies the listeners of its topics (`notifications`), and
only then syncs, so no writer waits for another's disk.

There is no server and no heartbeat. A process is alive while it holds a file lock named by its process token
(`liveness`), and SQL can ask with `alive(token)`.

The tables are created by the numbered files in `migrations/`, which `migrate` applies. Each table is written
by one package, as tests/test_table_owners.py checks. `failures` turns errors of the disk and of SQLite into
advice.

A few stored names differ from the glossary's, because released stores and links have them.

- `life` is a process token, and `lives/` holds the locks. `bells/` holds the listeners.
- `seat` is a terminal and a folder, by which a restarted host finds its agent.
- `machine` is the home's own state, and `errands` are the runs that are queued for the daemon.
- `spans` is the index of reservations' patterns. A `twin` is a pattern that is the same in every checkout.
- `losses` are notices of reservations that the user broke, and `patience` is a timeout.
- On a link, `charter` is the member list, `standing` a request's status, and `card` a peer's address.
"""
