"""Decides which environment variables a program gets when Tenfour starts it."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from tenfour.config import host_facts
from tenfour.errors import Invalid

WORKER = "TENFOUR_WORKER"

_USER_VARIABLES = (
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "TZ",
    "LANG",
    "LC_*",
    # Those of Windows.
    "SYSTEMROOT",
    "SYSTEMDRIVE",
    "WINDIR",
    "COMSPEC",
    "PATHEXT",
    "TEMP",
    "TMP",
    "USERPROFILE",
    "USERNAME",
    "APPDATA",
    "LOCALAPPDATA",
    "PROGRAMDATA",
    "PROGRAMFILES*",
)
_MINIMAL_VARIABLES = (*_USER_VARIABLES, "PATH", "TMPDIR", "VIRTUAL_ENV")
# These lead to the keyring, and to a Tenfour that was installed with `pip install --user`.
_LOGIN_VARIABLES = ("DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR", "PYTHONUSERBASE")
# Settings of the whole home. Without them a process could dial out, or prune, against the user's will.
_HOME_VARIABLES = (
    "TENFOUR_NETWORK_*",
    "TENFOUR_NATS_*",
    "TENFOUR_NOTIFY_*",
    "TENFOUR_PAIRING_*",
    "TENFOUR_RETENTION_*",
    "TENFOUR_WORK_*",
    "TENFOUR_HOME_AGENT",
    "TENFOUR_LOG_LEVEL",
)
NETWORK_VARIABLES = (
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "no_proxy",
    "SSL_CERT_*",
)
# These say whose session a process is in, so no child inherits them. Each host adds its own.
_SESSION_VARIABLES = (
    "TENFOUR_AS",
    "WALKIE_ID",
    "TENFOUR_HOST",
    "TENFOUR_STEP",
    WORKER,
    "TMUX",
    "TMUX_PANE",
    "TENFOUR_SECRET",
)


def inherited() -> dict[str, str]:
    """Return this process's variables, without what a host has put in PYTHONPATH for itself."""
    variables = dict(os.environ)
    if foreign := _host_paths():
        entries = variables.pop("PYTHONPATH").split(os.pathsep)
        if own := os.pathsep.join(each for each in entries if each not in foreign):
            variables["PYTHONPATH"] = own
    return variables


def drop_host_paths() -> None:
    """Keep a host's packages, which may be for another Python, from this process and its children."""
    if foreign := _host_paths():
        import site

        _replace_environment(inherited())
        # Tenfour may be installed beside the host.
        unwanted = {os.path.abspath(each) for each in foreign} - set(site.getsitepackages())
        sys.path[:] = [each for each in sys.path if each not in unwanted]


def _host_paths() -> list[str]:
    """Return a host's entries in PYTHONPATH. One that runs from source lists its checkout, then
    site-packages.
    """
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    found = []
    for entry, following in zip(entries, [*entries[1:], ""], strict=True):
        if os.path.isabs(entry) and _is_host_checkout(entry):
            found.append(entry)
            if Path(following).name == "site-packages":
                found.append(following)
    return found


def _is_host_checkout(folder: str) -> bool:
    return any(os.path.isfile(os.path.join(folder, marker)) for marker in host_facts.checkout_markers())


def python_for_steps() -> list[str]:
    """Return the command of a Python that runs the user's code. It obeys PYTHONPATH if this one does."""
    return [sys.executable, "-E", "-P"] if sys.flags.ignore_environment else [sys.executable, "-P"]


def outside_sessions() -> dict[str, str]:
    """Return this process's variables, without those of any agent's session that it runs in."""
    of_sessions = [*_SESSION_VARIABLES, *host_facts.session_variables()]
    return {name: value for name, value in inherited().items() if not _is_among(name, of_sessions)}


def minimal(also: Iterable[str]) -> dict[str, str]:
    """Return only the variables that any program needs, and `also`. A secret may have any name."""
    return _only([*_MINIMAL_VARIABLES, *also])


def project_neutral(home: Path) -> dict[str, str]:
    """Return the variables that describe the user and the home, and so nothing of this shell's project."""
    from tenfour.config import settings
    from tenfour.system import programs

    wanted = [*_USER_VARIABLES, *_LOGIN_VARIABLES, *_HOME_VARIABLES]
    with suppress(Invalid):  # Whatever loads the settings reports their mistake.
        wanted += settings.required_variables(home)
    path = os.pathsep.join(programs.standard_folders())
    return _only(wanted) | {"PATH": path, "TENFOUR_HOME": str(home)}


def for_daemon(home: Path) -> dict[str, str]:
    """Return the variables of the daemon, which serves every project and holds the links."""
    return project_neutral(home) | _only(NETWORK_VARIABLES)


def for_desktop(home: Path) -> dict[str, str]:
    """Return the variables of the process that sends desktop notifications."""
    return project_neutral(home) | _only(["PATH", "DISPLAY", "WAYLAND_DISPLAY"])


def restrict_to_daemon(home: Path) -> None:
    """Drop this process's other variables, as a shell or a service manager may have started it."""
    _replace_environment(for_daemon(home))


def _replace_environment(variables: dict[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)


def _only(patterns: Iterable[str]) -> dict[str, str]:
    return {name: value for name, value in inherited().items() if _is_among(name, patterns)}


def _is_among(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
