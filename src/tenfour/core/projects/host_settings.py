"""The files of a project from which a host, an editor or git would take commands, and run them unasked."""

import unicodedata
from collections.abc import Iterable
from functools import cache

from tenfour.config import host_facts

# Each host also has a folder of its own name, and the files that its facts name.
_SHARED = (".agents", ".cursor", ".env", ".envrc", ".lfsconfig", ".vscode")


@cache
def _names() -> frozenset[str]:
    names = set(_SHARED)
    for host in host_facts.of_all():
        names |= {f".{host.name}", *host.project_setup_files, *host.other_project_settings}
    return frozenset(names)


def among(paths: Iterable[str]) -> list[str]:
    """Return the outermost files and folders, at any depth, that hold such settings for these files.

    Names are compared as the most forgiving file system would. A file in the place of a folder such as
    `.github` counts, since it may be a link. So do the settings of a bare repository among the files.
    """
    folded = {path: unicodedata.normalize("NFKC", path).casefold() for path in paths}
    all_folded = set(folded.values())
    parents = {name.partition("/")[0] for name in _names()}
    longest = max(name.count("/") for name in _names()) + 1
    found = set()
    for path, name in folded.items():
        parts = name.split("/")
        for end in range(1, len(parts) + 1):
            if any("/".join(parts[start:end]) in _names() for start in range(max(end - longest, 0), end)):
                found.add("/".join(path.split("/")[:end]))
                break
        else:
            is_git_settings = parts[-1] in ("config", "commondir") and len(parts) > 1
            if parts[-1] in parents or (is_git_settings and "/".join([*parts[:-1], "head"]) in all_folded):
                found.add(path)
    return sorted(found)
