"""Reading a file that a person wrote, and writing one whole or not at all."""

import errno
import os
from pathlib import Path

from tenfour.errors import Invalid
from tenfour.store.home import PRIVATE_FILE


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


def text_of(file: Path, most: int) -> str:
    real_path(file)  # For its clear errors.
    try:
        with file.open("rb") as opened:
            data = opened.read(most + 1) if file.stat().st_size <= most else None
        if data is None or len(data) > most:
            raise Invalid(f"{file} is over the limit of {most >> 20} MiB. Is it the right file?")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise Invalid(f"{file} cannot be read: {error.strerror}. Check its name.") from None
    except UnicodeDecodeError as error:
        raise Invalid(f"{file} is not UTF-8 (at byte {error.start + 1}). Save it as UTF-8.") from None


def write(file: Path, content: bytes, mode: int = PRIVATE_FILE) -> None:
    """The mode is for a new file."""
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
