"""What differs between operating systems. `posix` and `windows` offer the same names."""

import sys

if sys.platform == "win32":
    from tenfour.system.access import PRIVATE_FOLDER, is_exposed, is_mine, make_private, privacy_command
    from tenfour.system.windows import Bell, Life, Turnstile, is_held, press, sync, sync_folder
else:
    from tenfour.system.posix import (
        PRIVATE_FOLDER,
        Bell,
        Life,
        Turnstile,
        is_exposed,
        is_held,
        is_mine,
        make_private,
        press,
        privacy_command,
        sync,
        sync_folder,
    )

__all__ = [
    "PRIVATE_FOLDER",
    "Bell",
    "Life",
    "Turnstile",
    "is_exposed",
    "is_held",
    "is_mine",
    "make_private",
    "press",
    "privacy_command",
    "sync",
    "sync_folder",
]
