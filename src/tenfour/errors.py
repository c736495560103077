"""The errors that Tenfour raises. Each has a code and an exit status, and says what to do next."""

from typing import Any


class TenfourError(Exception):
    """The base of every error that Tenfour raises on purpose."""

    code = "failed"
    exit_status = 1

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.details = details


class StoreError(TenfourError):
    """The home or its database cannot be used. The message says if part of the call was carried out."""

    code = "store"


class Invalid(TenfourError):
    """The input is malformed, or past a limit."""

    code = "invalid"
    exit_status = 2


class NotFound(Invalid):
    """No agent, channel or message has that name or id."""

    code = "not_found"


class UnknownMethod(Invalid):
    """The server has no method of that name."""

    code = "unknown_method"


class TooLarge(Invalid):
    """A call is over the limit of what a server reads."""

    code = "too_large"

    def __init__(self, message: str = "The call is over the limit of 8 MiB. Send less at once.") -> None:
        super().__init__(message)


class Refused(TenfourError):
    """The caller may not do this."""

    code = "refused"
    exit_status = 3


class Unauthorized(Refused):
    """The token is missing, wrong or revoked."""

    code = "unauthorized"


class Conflict(Refused):
    """Someone else got there first."""

    code = "conflict"


class Deadlock(Conflict):
    """Waiting would close a cycle of agents that wait on each other."""

    code = "deadlock"


class Busy(TenfourError):
    """The server is at a limit, or is stopping. Nothing was done, so the call can be made again."""

    code = "busy"


class Unreachable(TenfourError):
    """No reply came. The call may or may not have been carried out."""

    code = "unreachable"


class TimedOut(TenfourError):
    """The wait timed out."""

    code = "timed_out"
    exit_status = 4
