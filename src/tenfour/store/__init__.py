"""The one SQLite database that every process on this machine shares. This package knows nothing of agents.

A process opens a `Store` and works in its `read` and `write` transactions (`database`). Writers queue on a
file lock. A write commits, releases the lock, notifies the listeners of its topics (`notifications`), and
only then syncs, so no writer waits for another's disk.

There is no server and no heartbeat. A process is alive while it holds a file lock named by its process token
(`liveness`), and SQL can ask with `alive(token)`.

The tables are created by the numbered files in `migrations/`, which `migrate` applies. Each table is written
by one package, as tests/test_table_owners.py checks. `failures` turns errors of the disk and of SQLite into
advice.
"""
