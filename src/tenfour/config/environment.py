"""The variables that a program gets when Tenfour starts it."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from tenfour.errors import Invalid

WORKER = "TENFOUR_WORKER"

_OF_THE_USER = (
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
_PLAIN = (*_OF_THE_USER, "PATH", "TMPDIR", "VIRTUAL_ENV")
# These lead to the keyring, and to a Tenfour that was installed with `pip install --user`.
_OF_THE_LOGIN = ("DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR", "PYTHONUSERBASE")
# Settings of the whole home. Without them a process could dial out, or prune, against the user's will.
_OF_THE_HOME = (
    "TENFOUR_NETWORK_*",
    "TENFOUR_NATS_*",
    "TENFOUR_PAIRING_*",
    "TENFOUR_RETENTION_*",
    "TENFOUR_WORK_*",
    "TENFOUR_HOME_AGENT",
    "TENFOUR_LOG_LEVEL",
)
_FOR_LINKS = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy", "SSL_CERT_*")
# What says whose session a process is in, and what that session was allowed. Neither is handed on.
_OF_A_SESSION = (
    "TENFOUR_AS",
    "WALKIE_ID",
    "TENFOUR_HOST",
    "TENFOUR_STEP",
    WORKER,
    "TMUX",
    "TMUX_PANE",
    "TENFOUR_SECRET",
    "CLAUDECODE",
    "CLAUDE_PID",
    "CLAUDE_ENV_FILE",
    "CLAUDE_PROJECT_DIR",
    "CLAUDE_CODE_ENTRYPOINT",
    "CLAUDE_CODE_*SESSION*",
    "CLAUDE_CODE_MESSAGING_*",
    "CODEX_THREAD_ID",
    "CODEX_SESSION_ID",
    "CODEX_SANDBOX*",
    "PI_SESSION_*",
    "HERMES_*SESSION*",
    "HERMES_CRON_AUTO_*",
    "HERMES_KANBAN_TASK",
    "HERMES_TUI*",
    "*HERMES_GATEWAY",
    "HERMES_YOLO_MODE",
    "HERMES_ACCEPT_HOOKS",
    "HERMES_INTERACTIVE",
    "HERMES_EXEC_ASK",
    "TERMINAL_CWD",
)


def inherited() -> dict[str, str]:
    """Gives this process's variables, without what Hermes has put in PYTHONPATH for itself."""
    variables = dict(os.environ)
    if foreign := _hermes_paths():
        entries = variables.pop("PYTHONPATH").split(os.pathsep)
        if own := os.pathsep.join(each for each in entries if each not in foreign):
            variables["PYTHONPATH"] = own
    return variables


def drop_host_paths() -> None:
    """Keeps Hermes's packages, which may be for another Python, from this process and its children."""
    if foreign := _hermes_paths():
        import site

        _replace_environment(inherited())
        # Tenfour may be installed beside Hermes.
        unwanted = {os.path.abspath(each) for each in foreign} - set(site.getsitepackages())
        sys.path[:] = [each for each in sys.path if each not in unwanted]


def _hermes_paths() -> list[str]:
    """Hermes, when installed from source, lists its checkout in PYTHONPATH and then its site-packages."""
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    found = []
    for entry, following in zip(entries, [*entries[1:], ""], strict=True):
        if os.path.isabs(entry) and os.path.isfile(os.path.join(entry, "hermes_constants.py")):
            found.append(entry)
            if Path(following).name == "site-packages":
                found.append(following)
    return found


def python_for_steps() -> list[str]:
    """Gives the command of a Python that runs the user's code. It obeys PYTHONPATH if this one does."""
    return [sys.executable, "-E", "-P"] if sys.flags.ignore_environment else [sys.executable, "-P"]


def outside_sessions() -> dict[str, str]:
    """This process's variables, without those of any agent's session that it runs in."""
    return {name: value for name, value in inherited().items() if not _is_among(name, _OF_A_SESSION)}


def minimal(also: Iterable[str]) -> dict[str, str]:
    """Only what any program needs. A secret may have any name, so nothing else is let through."""
    return _only([*_PLAIN, *also])


def project_neutral(home: Path) -> dict[str, str]:
    """Gives the variables that describe the user and the home, and so nothing of this shell's project."""
    from tenfour.config import settings
    from tenfour.system import programs

    wanted = [*_OF_THE_USER, *_OF_THE_LOGIN, *_OF_THE_HOME]
    with suppress(Invalid):  # Whatever loads the settings reports their mistake.
        wanted += settings.required_variables(home)
    path = os.pathsep.join(programs.standard_folders())
    return _only(wanted) | {"PATH": path, "TENFOUR_HOME": str(home)}


def for_daemon(home: Path) -> dict[str, str]:
    """Gives the variables of the background process, which serves every project and holds the links."""
    return project_neutral(home) | _only(_FOR_LINKS)


def restrict_to_daemon(home: Path) -> None:
    """Drops this process's other variables, as a shell or a service manager may have started it."""
    _replace_environment(for_daemon(home))


def _replace_environment(variables: dict[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)


def _only(patterns: Iterable[str]) -> dict[str, str]:
    return {name: value for name, value in inherited().items() if _is_among(name, patterns)}


def _is_among(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
