"""Reads a file that the user wrote, writes a file atomically, and spells paths alike on every system."""

import errno
import os
import sys
from pathlib import Path

from tenfour.errors import Invalid

PRIVATE_FILE = 0o600
READ_ONLY_FILE = PRIVATE_FILE if sys.platform == "win32" else 0o400  # Windows could not delete it.


def current_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise Invalid("The current folder no longer exists. Change to one that does.") from None


def real_path(path: str | Path) -> Path:
    """Return the path with its symlinks followed. It need not exist, but a loop is an error."""
    try:
        os.stat(path)
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise Invalid(
                f"{path} leads into a loop of symbolic links. Correct the link, or give another path."
            ) from None
    except ValueError:
        raise Invalid(f"{str(path)!r:.80} is not a path. Give one with no NUL character.") from None
    return Path(os.path.realpath(path))


def path_of_open_file(descriptor: int) -> Path:
    """Return where an open file really is, whatever links were followed to open it."""
    if sys.platform == "win32":
        import msvcrt

        import win32file

        path = str(win32file.GetFinalPathNameByHandle(msvcrt.get_osfhandle(descriptor), 0))
        return Path(path.replace("\\\\?\\UNC\\", "\\\\").removeprefix("\\\\?\\"))
    elif sys.platform == "darwin":  # noqa: RET505
        import fcntl

        return Path(os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).partition(b"\0")[0]))
    else:
        return Path(os.readlink(f"/proc/self/fd/{descriptor}"))


def read_text(file: Path, max_bytes: int) -> str:
    """Return a file's UTF-8 text, without any BOM. A file of over `max_bytes` is refused."""
    real_path(file)  # For its clear errors.
    try:
        with file.open("rb") as opened:
            data = opened.read(max_bytes + 1) if file.stat().st_size <= max_bytes else None
        if data is None or len(data) > max_bytes:
            raise Invalid(f"{file} is over the limit of {max_bytes >> 20} MiB. Is it the right file?")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise Invalid(f"{file} cannot be read: {error.strerror}. Check its name.") from None
    except UnicodeDecodeError as error:
        raise Invalid(f"{file} is not UTF-8 (at byte {error.start + 1}). Save it as UTF-8.") from None


def write_atomically(file: Path, content: bytes, mode: int = PRIVATE_FILE) -> None:
    """Write the whole file or leave it as it was. `mode` applies only if the file is new."""
    # A symlink stays one, unless it leads only to itself.
    target = Path(os.path.realpath(real_path(file.parent) / file.name))
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        draft.touch(mode)
        draft.write_bytes(content)
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


IGNORES_COMPOSITION = sys.platform == "darwin"
"""Whether `é` as one character and as two name the same file, even on a case-sensitive disk."""

if sys.platform == "win32":
    import re

    _DRIVE = re.compile(r"^(?:([a-z]):|/([a-z])(?:/|$))", re.IGNORECASE)

    def forward_slashes(path: str) -> str:
        r"""Return the spelling that is stored and compared: `C:/a` for `c:\a`, or for Git Bash's `/c/a`."""
        return _DRIVE.sub(lambda m: (f"{m[1]}:" if m[1] else f"{m[2]}:/").upper(), path.replace("\\", "/"))

else:

    def forward_slashes(path: str) -> str:
        return path
