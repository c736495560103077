"""The flows that `flow add` copied into the home from git repositories.

Each repository has a folder with `source.json`, which names its commit, and `files/`. That holds its flows
and the Python files that they name, and nothing else, so the user has been shown all that is installed.
"""

import hashlib
import json
import os
import posixpath
import re
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path

from tenfour import structs
from tenfour.config import limits
from tenfour.errors import Invalid, NotFound, Refused
from tenfour.flows.definition import documents, flow_graph
from tenfour.flows.definition.documents import Document
from tenfour.flows.results import FlowFile
from tenfour.git.remote_files import RemoteCommit
from tenfour.system import filesystem

FOLDER = "added-flows"
MAX_FILES = 200
_PLACES = (".tenfour/flows", "flows", "")


@dataclass(frozen=True)
class AddedRepository:
    root: Path
    url: str
    commit: str
    flows: Path
    """The folder that holds its flows."""


def _name_of(url: str) -> str:
    return re.split(r"[/\\:]", _plain(url))[-1]


def _plain(url: str) -> str:
    return url.rstrip("/").removesuffix(".git").rstrip("/")


def _root(home: Path, url: str) -> Path:
    name = re.sub(r"[^\w-]", "_", _name_of(url))[:40]
    return (
        filesystem.real_path(home / FOLDER) / f"{name}-{hashlib.sha256(_plain(url).encode()).hexdigest()[:8]}"
    )


def repositories(home: Path) -> list[AddedRepository]:
    found = []
    for file in sorted(filesystem.real_path(home / FOLDER).glob("[!.]*/source.json")):
        try:
            source = json.loads(filesystem.read_text(file, limits.FLOW_BYTES))
            flows = file.parent / "files" / source["folder"]
            found.append(
                AddedRepository(root=file.parent, url=source["url"], commit=source["commit"], flows=flows)
            )
        except (ValueError, LookupError, TypeError):
            raise Invalid(f"{file} is damaged. Delete its folder, and add the repository again.") from None
    return found


def add(home: Path, commit: RemoteCommit, known: list[FlowFile], approve: str | None) -> None:
    """Install a commit's flows in place of the repository's earlier ones. `known` is what the home has.

    Without the approval code, which is only ever shown beside what they hold, this is refused.
    """
    root = _root(home, commit.url)
    root.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=root.parent) as temporary:
        staged = Path(temporary, "new")
        place, flows = _copy_flows(commit, staged / "files")
        _require_new_names(flows, [each for each in known if not Path(each.file).is_relative_to(root)])
        scripts = _copy_python_files(commit, flows, staged / "files")
        _require_consent(commit, flows, scripts, approve)
        source = {"url": commit.url, "commit": commit.id, "folder": place}
        filesystem.write_atomically(staged / "source.json", json.dumps(source).encode())
        if root.exists():
            root.rename(Path(temporary, "old"))
        staged.rename(root)


def remove(home: Path, wanted: str, known: list[FlowFile]) -> list[FlowFile]:
    """Remove the flows of the repository that has this name or URL, or else the added flow of this name."""
    added = [each for each in known if each.source]
    sources = {each.source for each in added if each.source}
    named = {url for url in sources if _plain(wanted).lower() in (_name_of(url).lower(), _plain(url).lower())}
    if len(named) > 1:
        raise Invalid(f"Several repositories have that name. Give one of: {', '.join(sorted(named))}")
    removed = [each for each in added if each.source in named]
    removed = removed or [each for each in added if each.name.lower() == wanted.lower()]
    if not removed:
        raise NotFound(f"No flow or repository {wanted!r:.80} was added. See `tenfour flow list`.")
    for each in removed:
        os.remove(each.file)
    kept = {each.source for each in added if each not in removed}
    for repository in repositories(home):
        if repository.url not in kept:
            shutil.rmtree(repository.root)
    return removed


def _copy_flows(commit: RemoteCommit, target: Path) -> tuple[str, list[Document]]:
    """Copy the flows of the first usual folder that has any. Return that folder, and the flows."""
    for place in _PLACES:
        paths = [
            path
            for path in commit.sizes
            if posixpath.dirname(path) == place and path.lower().endswith(documents.SUFFIXES)
        ]
        if len(paths) > MAX_FILES:
            raise Invalid(f"{commit.url} is over the limit of {MAX_FILES} flow files. Split it.")
        if not place:  # The top of a repository holds other YAML and JSON too, which may not even parse.
            small = (path for path in paths if commit.sizes[path] <= limits.FLOW_BYTES)
            paths = [path for path in small if _is_flow(commit.read(path))]
        if flows := [flow for path in paths if (flow := _copy_flow(commit, path, target))]:
            return place, flows
    raise Invalid(f"{commit.url} has no flows. They belong in .tenfour/flows/, in flows/ or at its top.")


def _is_flow(content: bytes) -> bool:
    """Say whether a file has the two keys that each flow has. A broken flow is then reported, not skipped."""
    if content.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
        return bool(re.search(rb'"steps"\s*:\s*\[', content)) and b'"name"' in content
    return len(set(re.findall(rb"^(?:\xef\xbb\xbf)?(name|steps) *:", content, re.MULTILINE))) == 2


def _copy_flow(commit: RemoteCommit, path: str, target: Path) -> Document | None:
    """Copy a flow. A file with no steps, such as a sample input or a schema, is left out."""
    file = _copy(commit, path, target)
    try:
        read = documents.read(file)
    except Invalid as error:
        raise Invalid(str(error).replace(str(file), path)) from None
    if not (isinstance(read.value, dict) and "steps" in read.value):
        file.unlink()
        return None
    document = Document(path, read.value, read.text)
    flow_graph.check_keys(document)
    return document


def _copy(commit: RemoteCommit, path: str, target: Path) -> Path:
    if commit.sizes[path] > limits.FLOW_BYTES:
        raise Invalid(f"{path} is over the limit of 1 MiB. Split it.")
    file = target / path
    # On some systems two paths that differ in case are one file, and a backslash or a colon leaves a folder.
    if not (path.isprintable() and flow_graph.is_within_repository(path)) or ":" in path or file.exists():
        raise Invalid(f"{path!r:.200} cannot be the name of a file here. Rename it in the repository.")
    file.parent.mkdir(parents=True, exist_ok=True)
    filesystem.write_atomically(file, commit.read(path))
    return file


def _copy_python_files(commit: RemoteCommit, flows: list[Document], target: Path) -> dict[str, str]:
    """Copy the Python file of each flow. Return each one's text, decoded as Python will decode it."""
    scripts = {}
    for flow in flows:
        if not (name := flow.value.get("python")):
            continue
        folder = posixpath.dirname(flow.name)
        path = posixpath.normpath(posixpath.join(folder, name))
        if path not in commit.sizes or not path.endswith(".py"):
            raise flow.error_at(["python"], f"{name!r:.200} is no Python file of the repository. Commit it.")
        if path not in scripts:
            try:
                scripts[path] = decode_source(_copy(commit, path, target).read_bytes())
            except (SyntaxError, ValueError, LookupError):
                raise Invalid(f"{path} is not text. Save it as UTF-8.") from None
            if "\0" in scripts[path]:  # Python would run an archive or compiled code, which cannot be read.
                raise Invalid(f"{path} is not text. Save it as UTF-8.")
    return scripts


def _require_new_names(flows: list[Document], known: list[FlowFile]) -> None:
    wanted = {flow.value["name"].lower() for flow in flows}
    for each in known:
        if each.name.lower() in wanted:
            remedy = f"Run `tenfour flow remove {each.name}`" if each.source else "Rename that one"
            raise Refused(
                f"The home has a flow {each.name} already, from {each.source or each.file}. {remedy}."
            )


def _require_consent(
    commit: RemoteCommit, flows: list[Document], scripts: dict[str, str], approve: str | None
) -> None:
    code = hashlib.sha256(f"{commit.url}\n{commit.id}".encode()).hexdigest()[:16]
    if approve == code:
        return
    heading = f"{commit.url} at {commit.id} has these flows. They run as you, with your secrets:"
    plan = "\n".join([heading, *_contents(flows, scripts)])
    raise Refused(
        f"{plan}\n\nIf you trust them, repeat this command with: --approve {code}",
        plan=plan,
        commit=commit.id,
        approve=code,
    )


def _contents(flows: list[Document], scripts: dict[str, str]) -> Iterator[str]:
    """Yield all that the flows could do. Values are JSON and code is quoted, so neither forges a line."""
    for flow in flows:
        yield f"\n{flow.value['name']}, in {flow.name}:"
        for key, value in flow.value.items():
            if key not in ("name", "description", "steps"):
                yield f"  ({key}): {structs.as_text([value])[1:-1]}"
        for step in flow.value["steps"]:
            shown = {key: step[key] for key in step if key not in ("id", "description")}
            yield f"  {step['id']}: {structs.as_text(shown)}"
    for path, text in scripts.items():
        yield f"\nThe Python file {path}:"
        # Only a newline ends a line for Python. A break at any other could make code look like a comment.
        yield from (f"  | {line}" for line in text.removesuffix("\n").split("\n"))
