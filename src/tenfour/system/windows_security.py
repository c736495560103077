"""Keeps files and pipes private on Windows, with access lists that name only the user's SID."""

import sys
from functools import cache
from pathlib import Path
from typing import Any

import pywintypes
import win32api
import win32security as security

assert sys.platform == "win32"

PRIVATE_FOLDER = 0o777  # So that it inherits the home's list. For 0o700, Python would write its own.

_OWNER, _LIST = security.OWNER_SECURITY_INFORMATION, security.DACL_SECURITY_INFORMATION
# The system and the administrators, who are like root; and two names for a file's owner.
_HARMLESS = ("S-1-5-18", "S-1-5-32-544", "S-1-3-0", "S-1-3-4")


class AsOSError:
    """A context in which pywin32's errors become the ones that the rest of Tenfour explains."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, pywintypes.error):
            raise OSError(0, error.strerror, None, error.winerror) from None


@cache
def _identities() -> tuple[str, str]:
    """Return the SIDs of the user and of the owner of new files, which differ in an elevated process."""
    token = security.OpenProcessToken(win32api.GetCurrentProcess(), security.TOKEN_QUERY)
    user, _ = security.GetTokenInformation(token, security.TokenUser)
    owner = security.GetTokenInformation(token, security.TokenOwner)
    return security.ConvertSidToStringSid(user), security.ConvertSidToStringSid(owner)


def user() -> str:
    return _identities()[0]


def _descriptor(inheritance: str) -> Any:
    return security.ConvertStringSecurityDescriptorToSecurityDescriptor(
        f"O:{user()}D:P(A;{inheritance};FA;;;{user()})", security.SDDL_REVISION_1
    )


def private() -> Any:
    """Return the security attributes for a new object that only this user may open."""
    attributes = pywintypes.SECURITY_ATTRIBUTES()
    attributes.SECURITY_DESCRIPTOR = _descriptor("")
    attributes.bInheritHandle = False
    return attributes


def is_mine(what: Path | int) -> bool:
    """Return whether this user owns a path, or the pipe behind a handle."""
    with AsOSError():
        if isinstance(what, Path):
            found = security.GetNamedSecurityInfo(str(what), security.SE_FILE_OBJECT, _OWNER)
        else:
            found = security.GetSecurityInfo(what, security.SE_KERNEL_OBJECT, _OWNER)
        return security.ConvertSidToStringSid(found.GetSecurityDescriptorOwner()) in _identities()


def make_private(folder: Path) -> None:
    """Make a folder private, and with it everything that is created there later."""
    with AsOSError():
        for part in (_LIST, _OWNER):  # The list comes first, since it grants the right to set the owner.
            security.SetFileSecurity(str(folder), part, _descriptor("OICI"))


def is_exposed(path: Path) -> bool:
    with AsOSError():
        found = security.GetNamedSecurityInfo(str(path), security.SE_FILE_OBJECT, _LIST)
    if (entries := found.GetSecurityDescriptorDacl()) is None:  # No list lets everyone in.
        return True
    return any(
        kind == security.ACCESS_ALLOWED_ACE_TYPE
        and security.ConvertSidToStringSid(sid) not in (user(), *_HARMLESS)
        for (kind, _), *_, sid in map(entries.GetAce, range(entries.GetAceCount()))
    )


def privacy_command(paths: list[Path]) -> str:
    home = paths[0] if paths[0].is_dir() else paths[0].parent
    return (
        f'icacls "{home}" /reset /t, and then: icacls "{home}" /inheritance:r /grant:r "*{user()}:(OI)(CI)F"'
    )
