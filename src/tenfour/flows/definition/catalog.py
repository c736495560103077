"""Finds flows, and keeps the list of those that the user has allowed tools to start.

A flow is looked for beside the one that calls it, then in the project, then in the home, and last among those
that were added from repositories. A flow is allowed only as it was at the time, so an edit to it must be
allowed again.
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

from tenfour.config import limits, names
from tenfour.errors import Invalid, NotFound, Refused
from tenfour.flows.definition import added_flows, documents, flow_graph
from tenfour.flows.definition.documents import SUFFIXES, Document
from tenfour.flows.definition.flow_graph import Flow, definitions_of
from tenfour.flows.results import AllowedFlow, FlowFile
from tenfour.flows.step_registry import BUILT_IN
from tenfour.store.database import Transaction
from tenfour.system import filesystem


class Catalog:
    def __init__(
        self,
        home: Path,
        folder: Path,
        beside: Path | None = None,
        find_remote: Callable[[str], Document | None] = lambda _: None,
    ) -> None:
        """`find_remote` returns a stand-in for a flow that is called, and that only workers have."""
        self._home, self._folder, self._find_remote = home, folder, find_remote
        projects = (parent / ".tenfour/flows" for parent in (folder, *folder.parents))
        places = [beside, next(filter(os.path.isdir, projects), None), home / "flows"]
        self._places = list(dict.fromkeys(filesystem.real_path(place) for place in places if place))

    @cached_property
    def files(self) -> list[FlowFile]:
        """The flow files, nearest first. One that cannot be read has its file name and the error."""
        added = {each.flows: each for each in added_flows.repositories(self._home)}
        found = []
        for place in dict.fromkeys([*self._places, *added]):
            paths = (path for path in sorted(place.glob("*")) if path.suffix.lower() in SUFFIXES)
            listed = [_listed(path) for path in paths if path.is_file()]
            if origin := added.get(place):
                listed = [each._replace(source=origin.url, commit=origin.commit) for each in listed]
            found += listed
        return found

    @property
    def files_in_home(self) -> list[FlowFile]:
        own = filesystem.real_path(self._home / "flows")
        return [each for each in self.files if each.source or Path(each.file).parent == own]

    def find(self, wanted: str) -> Document:
        """Find a flow by name. Without a version, it is the highest in the nearest folder that has one."""
        name = wanted.lower().partition("@")[0]
        named = [each for each in self.files if each.name.lower() == name]
        found = [
            each for each in named if names.matches_flow(wanted, each.name, each.version) and not each.error
        ]
        if not found and (broken := next((each.error for each in named if each.error), None)):
            raise Invalid(broken)
        if not found:
            known = [f"{each.name}@{each.version}" for each in named] or [each.name for each in self.files]
            hint = names.suggestion(wanted, [*known, *BUILT_IN]) or " See `tenfour flow list`."
            raise NotFound(f"There is no flow {wanted!r:.80}.{hint}")
        found = [each for each in found if Path(each.file).parent == Path(found[0].file).parent]
        best = max(found, key=lambda each: names.version_key(each.version))
        if len(twins := [each.file for each in found if each.version == best.version]) > 1:
            raise Invalid(f"{' and '.join(twins)} are both {name}@{best.version}. Give one a new version.")
        return documents.read(Path(best.file))

    def _called(self, wanted: str) -> Document:
        try:
            return self.find(wanted)
        except NotFound as error:
            if stand_in := self._find_remote(wanted):
                return stand_in
            raise NotFound(f"{error} If a worker has it, start that and set remote.workers.") from None

    def load(self, wanted: str) -> Flow:
        """Load a flow, given its file or its name."""
        if "/" not in wanted and not wanted.lower().endswith(SUFFIXES):
            document = self.find(wanted)
            # An added flow calls those that came with it, whatever the project has under their names.
            if not any(each.source and each.file == document.name for each in self.files):
                return flow_graph.build(document, self._called)
        else:
            document = documents.read(self._folder / os.path.expanduser(wanted))
        beside = Catalog(self._home, self._folder, Path(document.name).parent, self._find_remote)
        return flow_graph.build(document, beside._called)

    def warnings(self) -> Iterator[str]:
        for each in self.files:
            try:
                yield from version_warnings(flow_graph.build(documents.read(Path(each.file)), self._called))
            except Invalid as error:
                yield str(error)


def _listed(file: Path) -> FlowFile:
    try:
        given = documents.read(file).value
    except Invalid as error:
        return FlowFile(file.stem, "", "", str(file), str(error))
    if not isinstance(given, dict) or not given.keys() >= {"name", "steps"}:
        return FlowFile(file.stem, "", "", str(file), f"{file} is not a flow. Give it a name and steps.")
    return FlowFile(
        str(given["name"]),
        str(given.get("version", names.DEFAULT_VERSION)),
        str(given.get("description", "")),
        str(file),
        None,
    )


def version_warnings(flow: Flow) -> list[str]:
    return [
        f"{flow.label} calls {step.uses} with no version. Write {step.flow.label} in {flow.document.name}."
        for step in flow.steps.values()
        if step.flow and "@" not in step.uses and step.flow.version != names.DEFAULT_VERSION
    ]


def approval_digest(flow: Flow) -> str:
    """Return a hash of the flow, the flows that it calls, and their Python files."""
    scripts = filter(None, map(flow_graph.python_file, flow.family().values()))
    parts = [definitions_of(flow), *(filesystem.read_text(each, limits.OUTPUT_BYTES) for each in scripts)]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def allow(tx: Transaction, flow: Flow, code: str) -> None:
    tx.run("INSERT OR REPLACE INTO allowed_flows VALUES (?, ?, ?)", flow.document.name, flow.name, code)


def forbid(tx: Transaction, wanted: str, folder: Path) -> None:
    tx.run("DELETE FROM allowed_flows WHERE name = ? OR file = ?", wanted, os.path.realpath(folder / wanted))


def forbid_all(tx: Transaction) -> list[str]:
    """Forbid every flow, and return their files."""
    return tx.column("DELETE FROM allowed_flows RETURNING file")


def list_allowed(tx: Transaction) -> list[AllowedFlow]:
    return [AllowedFlow(*row) for row in tx.all("SELECT name, file FROM allowed_flows")]


def find_allowed(tx: Transaction, wanted: str, folder: Path) -> list[tuple[str, str]]:
    """Return the file and the digest of each allowed flow of that name. It opens no file."""
    query = "SELECT file, digest FROM allowed_flows WHERE name = ? OR file = ?"
    if not (found := tx.all(query, wanted, str(filesystem.real_path(folder / wanted.replace("\0", ""))))):
        known = ", ".join(each.name for each in list_allowed(tx)) or "none"
        raise Refused(f"The user has not allowed that flow with `tenfour flow allow`. Allowed: {known}.")
    return [(file, code) for file, code in found]


def load_allowed(catalog: Catalog, found: list[tuple[str, str]]) -> Flow:
    (file, code), *others = found
    if others:
        raise Refused(f"Several allowed flows have that name. Give one of: {', '.join(f for f, _ in found)}")
    if approval_digest(flow := catalog.load(file)) != code:
        raise Refused(f"{file}, or a file that it calls, has changed. The user must allow it again.")
    return flow
