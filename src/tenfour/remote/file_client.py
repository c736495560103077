"""Uploads attachments to a server and downloads them, in parts, so that a cut costs only one part."""

import hashlib
import os
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from io import FileIO
from pathlib import Path
from typing import Any

from tenfour.config import limits
from tenfour.core.actions import attaching
from tenfour.core.mail.attached import attachment_files
from tenfour.core.records import Attachment
from tenfour.errors import Invalid, TenfourError
from tenfour.structs import from_json
from tenfour.system import filesystem

Call = Callable[..., Any]
"""Calls a method of the server with these parameters, and retries while the server cannot be reached."""


def upload(call: Call, paths: Sequence[str]) -> list[str]:
    """Upload what the server lacks of these files, and return what to give it as `attach`."""
    limits.validate_attachments(count=len(paths), size=0)
    with ExitStack() as opened:
        real = (filesystem.real_path(os.path.expanduser(path)) for path in paths)
        files = [
            opened.enter_context(attaching.open_to_attach(*each)) for each in zip(real, paths, strict=True)
        ]
        limits.validate_attachments(count=len(files), size=sum(os.fstat(f.fileno()).st_size for f in files))
        return [
            f"{_upload_one(call, file)}/{attachment_files.safe_name(Path(path).name)}"
            for file, path in zip(files, paths, strict=True)
        ]


def _upload_one(call: Call, file: FileIO) -> str:
    sha256, size = hashlib.file_digest(file, "sha256").hexdigest(), file.tell()
    offset = call("attachment_upload", sha256=sha256, size=size)
    while offset < size:
        file.seek(offset)
        if not (part := file.read(min(limits.ATTACHMENT_PART_BYTES, size - offset))):
            raise Invalid(f"{file.name} changed while it was being uploaded. Send it again.")
        offset = call(
            "attachment_upload", sha256=sha256, size=size, offset=offset, data=b64encode(part).decode()
        )
    return sha256


def save(call: Call, message_id: str, listed: Any, folder: str) -> list[Attachment]:
    """Download the files that `attachment_list` gave into a folder, and return them with their paths."""
    target = filesystem.real_path(os.path.expanduser(folder))
    with attaching.explaining_save(target):
        return [_save_one(call, message_id, file, target) for file in from_json(list[Attachment], listed)]


def _save_one(call: Call, message_id: str, file: Attachment, folder: Path) -> Attachment:
    digest, offset = hashlib.sha256(), 0
    with attachment_files.new_file(folder, file.name) as target:
        while offset < file.size:
            part = b64decode(call("attachment_download", id=message_id, sha256=file.sha256, offset=offset))
            if not part:
                break
            attachment_files.write_all(target, part)
            digest.update(part)
            offset += len(part)
        if digest.hexdigest() != file.sha256:
            raise TenfourError(f"The server's copy of {file.name!r} is damaged. Have it sent again.")
    return file._replace(path=str(target.name))
