"""How a host describes its tools to the guard: which of their arguments name files or hold commands."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple, TypeGuard

from tenfour.guards.effects import Effect, FileWrite, LimitReached
from tenfour.guards.parsers import patches
from tenfour.system.filesystem import forward_slashes

_UNUSABLE = re.compile("[\0\ud800-\udfff]")  # The tool itself will fail on these.
LONGEST_PATH = 3_900  # Linux takes 4,096 bytes, and a repository's id may be put in front.


class ToolSpec(NamedTuple):
    """Describes one tool. Each text field holds the name of one of the tool's arguments."""

    path: str = ""
    content: str = ""
    """The new text of a tool that replaces the whole file."""
    patch: str = ""
    command: str = ""
    folder: str = ""
    detached: str = ""
    """A flag that sends the command to the background."""
    runs_programs: bool = False
    """The tool runs programs, but has no command that could be read."""
    always_detached: bool = False
    """Its command goes on in the background, with no flag."""
    languages: tuple[Literal["bash", "powershell"], ...] = ("bash",)
    """What its command may be written in."""
    spellings: Callable[[str], Iterable[str]] = lambda path: [path]
    """The files that the tool may take its path to mean."""
    actions: Mapping[str, str] = {}
    """For values of an argument named `action`, the bash command that does the same."""

    @property
    def is_shell(self) -> bool:
        return bool(self.command) or self.runs_programs

    def is_detached(self, arguments: Mapping[str, Any]) -> bool:
        return self.always_detached or bool(arguments.get(self.detached))

    @property
    def arguments(self) -> list[str]:
        action = "action" if self.actions else ""
        names = (self.path, self.content, self.patch, self.command, self.folder, self.detached, action)
        return [name for name in names if name]

    def working_folder(self, arguments: Mapping[str, Any], folder: str) -> str:
        """Return where a call runs, given its session's folder."""
        named = arguments.get(self.folder)
        return os.path.join(folder, os.path.expanduser(named)) if _is_usable(named) else folder

    def effects(
        self, arguments: Mapping[str, Any], folder: str, mounts: Mapping[str, str] | None
    ) -> list[Effect]:
        """Return what a call would do. `mounts` maps a container's folders to this machine's, if there is
        one.
        """
        given = {name: value for name, value in arguments.items() if _is_usable(value)}
        folder = self.working_folder(arguments, folder)
        found = self._effects(given, host_path(folder, mounts) or folder)
        return [_within_limit(moved, folder) for effect in found if (moved := _on_host(effect, mounts))]

    def _effects(self, given: Mapping[str, str], folder: str) -> Iterator[Effect]:
        spellings = self.spellings(given[self.path]) if self.path in given else ()
        for name in filter(None, spellings):
            yield FileWrite(_absolute(folder, name), partial=not self.content)
        patch = given.get(self.patch, "")
        replaced = patches.replaced(patch)
        for name in patches.paths(patch):
            yield FileWrite(_absolute(folder, name), partial=name not in replaced)
        if command := given.get(self.command) or self.actions.get(given.get("action", "")):
            from tenfour.guards.parsers import bash, powershell  # Slow to import.

            for language in self.languages:
                # One that is too long is left as it is, for `bash` to report.
                is_restated = language == "powershell" and len(command) <= bash.MAX_LENGTH
                script = powershell.as_bash(command) if is_restated else command
                yield from bash.effects(script, folder, os.path.expanduser("~"))


def _is_usable(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and not _UNUSABLE.search(value)


def _absolute(folder: str, name: str) -> str:
    return forward_slashes(os.path.join(folder, forward_slashes(os.path.expanduser(name))))


def _within_limit(effect: Effect, folder: str) -> Effect:
    if isinstance(effect, FileWrite) and len(effect.path) >= LONGEST_PATH:
        return LimitReached(folder, f"A path may have at most {LONGEST_PATH - 1:,} characters.")
    return effect


def _on_host(effect: Effect, mounts: Mapping[str, str] | None) -> Effect | None:
    if isinstance(effect, LimitReached):
        return effect
    if isinstance(effect, FileWrite):
        path = host_path(effect.path, mounts)
        return effect._replace(path=path) if path else None
    folder = host_path(effect.folder, mounts)
    included = tuple(host_path(path, mounts) or path for path in effect.paths)
    excluded = tuple(host_path(path, mounts) or path for path in effect.excluded)
    return effect._replace(folder=folder, paths=included, excluded=excluded) if folder else None


def host_path(path: str, mounts: Mapping[str, str] | None) -> str | None:
    """Return where a container's path is on this machine, or None if it is not mounted."""
    if mounts is None:
        return path
    path = os.path.normpath(path)
    places = {outer: outer for outer in mounts.values()} | dict(mounts)
    for inner in sorted(places, key=len, reverse=True):
        if f"{path}/".startswith(f"{inner.rstrip('/')}/"):
            return places[inner].rstrip("/") + path[len(inner.rstrip("/")) :]
    return None
