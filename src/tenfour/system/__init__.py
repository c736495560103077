"""Everything that differs between Linux, macOS and Windows, and the plumbing that any process needs.

`posix` and `windows` implement the same few primitives, and this package exports the ones for the system that
it runs on. A `FileLock` queues writers. A `LivenessLock` is held for as long as its process lives. A
`Listener` sleeps until another process calls `notify_listener`. The rest sync files and keep them private.

The other modules are imported by name, and branch on `sys.platform` inside. No module here knows about the
store or about agents.
"""

import sys

if sys.platform == "win32":
    from tenfour.system.windows import (
        PRIVATE_FOLDER,
        FileLock,
        Listener,
        LivenessLock,
        is_exposed,
        is_held,
        is_mine,
        is_stopped,
        make_private,
        notify_listener,
        privacy_command,
        sync,
        sync_folder,
    )
else:
    from tenfour.system.posix import (
        PRIVATE_FOLDER,
        FileLock,
        Listener,
        LivenessLock,
        is_exposed,
        is_held,
        is_mine,
        is_stopped,
        make_private,
        notify_listener,
        privacy_command,
        sync,
        sync_folder,
    )

__all__ = [
    "PRIVATE_FOLDER",
    "FileLock",
    "Listener",
    "LivenessLock",
    "is_exposed",
    "is_held",
    "is_mine",
    "is_stopped",
    "make_private",
    "notify_listener",
    "privacy_command",
    "sync",
    "sync_folder",
]
