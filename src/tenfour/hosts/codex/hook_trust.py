"""Keeps Codex's trust in the user's own hooks when ours are taken out from before them.

Codex records whether a hook is trusted, and whether it is switched on, under a key that ends in the hook's
position: `FILE:EVENT:GROUP:INDEX`. When a hook moves, its record must move too. A record holds a hash of
the hook that was trusted, so moving one never trusts anything new.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from tenfour.hosts.setup.install_items import FileChange, HookEntry
from tenfour.system.filesystem import write_atomically

_KEY = re.compile(r"""(?P<start>"(?:[^"\\\n]|\\.)*|'[^'\n]*):(?P<position>\w+:\d+:\d+)(?P<quote>["'])""")


def changes(trust_file: Path, hooks: list[HookEntry], before: str, after: str) -> Iterator[FileChange]:
    """Yield the change to Codex's records, if one is needed, given two texts of the hooks' file."""
    if not trust_file.exists():
        return
    new_positions = _moves(hooks, before, after)

    def moved() -> bytes:
        return _with_moves(trust_file.read_bytes().decode(), hooks[0].path, new_positions).encode()

    if new_positions and moved() != trust_file.read_bytes():
        description = f"keep the trust in your own hooks in {trust_file}"
        yield FileChange(description, lambda: write_atomically(trust_file, moved()), is_last=True)


def _moves(hooks: list[HookEntry], before: str, after: str) -> dict[str, str]:
    """Return the new position of each record that must move."""
    found: dict[str, str] = {}
    for hook in hooks:
        event = re.sub(r"(?<=.)([A-Z])", r"_\1", hook.location[-1]).lower()
        pairs = zip(hook.positions_of_others(before), hook.positions_of_others(after), strict=True)
        moved = {old: new for old, new in pairs if old != new}
        # The records that are in the way, which were ours, go to the positions that were left.
        taken, left = set(moved.values()) - set(moved), set(moved) - set(moved.values())
        moved.update(zip(sorted(taken), sorted(left), strict=True))
        found |= {f"{event}:{old[0]}:{old[1]}": f"{event}:{new[0]}:{new[1]}" for old, new in moved.items()}
    return found


def _with_moves(settings: str, hooks_file: Path, new_positions: dict[str, str]) -> str:
    """Return the text of Codex's config.toml, with nothing changed but the keys of those records."""

    import tomllib  # Only setup needs it.

    def moved(key: re.Match[str]) -> str:
        if key["position"] not in new_positions:
            return key[0]
        file = tomllib.loads(f"file = {key['start']}{key['quote']}")["file"]
        if os.path.realpath(file) != os.path.realpath(hooks_file):
            return key[0]
        return f"{key['start']}:{new_positions[key['position']]}{key['quote']}"

    return _KEY.sub(moved, settings)
