"""Shows a notification on the user's desktop, with the system's own command.

The words are passed as arguments or variables, and never become part of a script.
"""

import os
import shutil
import sys

TIMEOUT = 15.0

if sys.platform == "win32":
    _PROGRAM = "powershell"
    _SCRIPT = (
        "Add-Type -AssemblyName System.Windows.Forms, System.Drawing;"
        "$icon = New-Object System.Windows.Forms.NotifyIcon;"
        "$icon.Icon = [System.Drawing.SystemIcons]::Information; $icon.Visible = $true;"
        "$icon.ShowBalloonTip(5000, $env:TENFOUR_TITLE, $env:TENFOUR_BODY, 'Info');"
        "Start-Sleep 5; $icon.Dispose()"
    )

    def _call(title: str, body: str) -> tuple[list[str], dict[str, str]]:
        return ["-NoProfile", "-Command", _SCRIPT], {"TENFOUR_TITLE": title, "TENFOUR_BODY": body}

elif sys.platform == "darwin":
    _PROGRAM = "osascript"
    _SCRIPT = "on run argv\ndisplay notification (item 2 of argv) with title (item 1 of argv)\nend run"

    def _call(title: str, body: str) -> tuple[list[str], dict[str, str]]:
        return ["-e", _SCRIPT, "--", title, body], {}

else:
    _PROGRAM = "notify-send"

    def _call(title: str, body: str) -> tuple[list[str], dict[str, str]]:
        import html

        # The command expands backslash escapes in the body, and the desktop reads markup in it.
        plain = html.escape(body, quote=False).replace("\\", "\\\\")
        return ["--app-name=Tenfour", "--", title, plain], {}


def can_notify() -> bool:
    return bool(shutil.which(_PROGRAM))


def notify(title: str, body: str) -> None:
    """Show a notification. Raise OSError or SubprocessError if the command fails."""
    import subprocess

    arguments, variables = _call(title, body)
    subprocess.run([_PROGRAM, *arguments], env=os.environ | variables, timeout=TIMEOUT, check=True)
