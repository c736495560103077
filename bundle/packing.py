"""Joins the self-extracting script and the archive of a folder into one file."""

import hashlib
import io
import math
import platform
import re
import tarfile
from datetime import datetime
from pathlib import Path

HEADER = Path(__file__).with_name("header.sh")


def pack(folder: Path, target: Path, *, version: str, built_at: datetime, glibc: str) -> None:
    """Write the bundle of a folder that has `bin/python3`, and needs that version of glibc."""
    # The script orders builds with `sort -V`, for which a tilde marks what comes before a release.
    ordered = re.sub(r"\.?(dev|a|b|rc)", r"~\1", version)
    build = f"{ordered}+{built_at:%Y%m%d.%H%M%S}"
    (folder / "build").write_text(f"{build}\n")
    archive = _archive(folder)
    header = HEADER.read_text()
    values = {
        "VERSION": version,
        "BUILD": build,
        "MACHINE": platform.machine(),
        "GLIBC": glibc,
        "MEGABYTES": str(math.ceil(sum(path.lstat().st_blocks for path in folder.rglob("*")) * 512 / 1e6)),
        "SHA256": hashlib.sha256(archive).hexdigest(),
        "ARCHIVE_LINE": str(header.count("\n") + 1),
    }
    header = re.sub(r"@(\w+)@", lambda match: values[match[1]], header)
    target.write_bytes(header.encode() + archive)
    target.chmod(0o755)


def _archive(folder: Path) -> bytes:
    content = io.BytesIO()
    # Every system can unpack gzip, which is not so of xz or zstd.
    with tarfile.open(fileobj=content, mode="w:gz", compresslevel=6) as archive:
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name, filter=_without_owner)
    return content.getvalue()


def _without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    member.mtime = 0  # Otherwise tar warns on a machine whose clock is behind.
    member.mode &= 0o755
    return member
