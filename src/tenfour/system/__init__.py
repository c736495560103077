"""What differs between operating systems. `posix` and `windows` offer the same names."""

import sys

if sys.platform == "win32":
    from tenfour.system.windows import (
        FileLock,
        Listener,
        LivenessLock,
        is_held,
        notify_listener,
        sync,
        sync_folder,
    )
    from tenfour.system.windows_security import (
        PRIVATE_FOLDER,
        is_exposed,
        is_mine,
        make_private,
        privacy_command,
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
    "make_private",
    "notify_listener",
    "privacy_command",
    "sync",
    "sync_folder",
]
