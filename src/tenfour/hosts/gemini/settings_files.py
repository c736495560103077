"""Says where Gemini CLI keeps its settings, and which folders its user has trusted."""

import os
from pathlib import Path

from tenfour.hosts.host_files import read_settings


def folder() -> Path:
    return Path(os.environ.get("GEMINI_CLI_HOME") or "~", ".gemini").expanduser()


def trust_in(project: Path) -> bool | None:
    """Say whether the user trusts the folder, or return None if they have not decided."""
    if os.environ.get("GEMINI_CLI_TRUST_WORKSPACE") in ("true", "false"):
        return os.environ["GEMINI_CLI_TRUST_WORKSPACE"] == "true"
    if read_settings(folder() / "settings.json", "security", "folderTrust").get("enabled") is False:
        return True
    file = Path(os.environ.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or folder() / "trustedFolders.json")
    rules = read_settings(file)
    for path in sorted(rules, key=len, reverse=True):  # The longest rule decides.
        covered = Path(path).parent if rules[path] == "TRUST_PARENT" else Path(path)
        if project.resolve().is_relative_to(covered.resolve()):
            return rules[path] in ("TRUST_FOLDER", "TRUST_PARENT")
    return None
