"""How a system spells paths."""

import sys

IGNORES_COMPOSITION = sys.platform == "darwin"
"""Whether `é` as one character and as two name the same file, even on a disk that minds case."""

if sys.platform == "win32":
    import re

    _DRIVE = re.compile(r"^(?:([a-z]):|/([a-z])(?:/|$))", re.IGNORECASE)

    def slashed(path: str) -> str:
        r"""The one spelling that is stored and compared: `c:\a`, and Git Bash's `/c/a`, are `C:/a`."""
        return _DRIVE.sub(lambda m: (f"{m[1]}:" if m[1] else f"{m[2]}:/").upper(), path.replace("\\", "/"))

else:

    def slashed(path: str) -> str:
        return path
