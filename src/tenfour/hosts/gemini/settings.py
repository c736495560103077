"""Reads Gemini CLI's own settings, and which folders its user has trusted."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any


def folder() -> Path:
    return Path(os.environ.get("GEMINI_CLI_HOME") or "~", ".gemini").expanduser()


def read(file: Path, *keys: str) -> dict[str, Any]:
    """Return the mapping under these keys in one of its files. It is empty if it cannot be read."""
    from tenfour.hosts.setup.json_yaml_editor import JsonYamlEditor  # Its parser is slow to import.

    with suppress(OSError, ValueError):
        document = JsonYamlEditor(file.read_text("utf-8-sig"), is_json=True, allows_comments=True)
        return dict(document.get(keys, dict))
    return {}


def trust_in(project: Path) -> bool | None:
    """Say whether the user trusts the folder, or return None if they have not decided."""
    if os.environ.get("GEMINI_CLI_TRUST_WORKSPACE") in ("true", "false"):
        return os.environ["GEMINI_CLI_TRUST_WORKSPACE"] == "true"
    if read(folder() / "settings.json", "security", "folderTrust").get("enabled") is False:
        return True
    rules = read(Path(os.environ.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or folder() / "trustedFolders.json"))
    for path in sorted(rules, key=len, reverse=True):  # The longest rule decides.
        covered = Path(path).parent if rules[path] == "TRUST_PARENT" else Path(path)
        if project.resolve().is_relative_to(covered.resolve()):
            return rules[path] in ("TRUST_FOLDER", "TRUST_PARENT")
    return None
