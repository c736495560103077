"""Writes a git bundle of one commit, and takes one in that may be damaged or hostile.

The files are those of gitformat-bundle, so git itself can read them. They are written here because
`git bundle` needs a ref for each commit, and cannot say where a shallow history ends. Refs in the header
carry the commit, the repository's id and those ends. None is ever created in the receiving repository.
"""

import os
import re
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from tenfour.errors import Invalid, TenfourError
from tenfour.git import checkout, git_cli

HEADER_BYTES = 1 << 20
CHECKOUT_FILES, CHECKOUT_BYTES, CHECKOUT_DEPTH = 500_000, 4 << 30, 100
TREE_BYTES = 64 << 20
INDEX_SECONDS = 600.0

_ID = "[0-9a-f]{40}(?:[0-9a-f]{24})?"
_SIGNATURES = {40: "# v2 git bundle\n", 64: "# v3 git bundle\n@object-format=sha256\n"}
_HEADER = re.compile(
    f"(?:{'|'.join(_SIGNATURES.values())})(?P<needed>(?:-{_ID}\n)*)(?P<tip>{_ID}) HEAD\n"
    "(?P=tip) refs/tenfour/(?P<repository>[0-9a-z-]{1,80})/[0-9a-z]{1,20}\n"
    f"(?P<shallow>(?:{_ID} refs/tenfour/shallow/[0-9]+\n)*)\n"
)
# Real histories have these faults, and they harm nobody. A path such as `.git` or `..` is still refused.
_HARMLESS = (
    "badDate badEmail badName badTimezone missingEmail missingNameBeforeEmail missingSpaceBeforeDate "
    "missingSpaceBeforeEmail zeroPaddedDate zeroPaddedFilemode"
)
_AS_STORED = "--no-replace-objects"


class BadBundle(Invalid):
    """A bundle cannot be used. The message names no folder, so it may go to the bundle's sender."""


class BundleHeader(NamedTuple):
    tip: str
    repository: str
    needed: list[str]
    """The commits that the receiver must already have."""
    shallow: list[str]
    """The commits whose parents the sender lacks."""
    length: int


def repository_key(root: str) -> str:
    """Return the repository's id, in the form that a bundle holds."""
    return git_cli.repository_id(root).replace(":", "-")


def present(root: str, commits: Iterable[str]) -> list[str]:
    """Return those of these ids that are commits in the repository."""
    listed = git_cli.run_for_line(
        root, _AS_STORED, "cat-file", "--batch-check=%(objecttype) %(objectname)", stdin=_lines(commits)
    )
    return [line.removeprefix("commit ") for line in listed.split("\n") if line.startswith("commit ")]


def write(root: str, file: Path, *, tip: str, held: Sequence[str], label: str) -> int:
    """Write what the tip needs beyond the commits that the receiver holds. Return the number of commits."""
    excluded = [f"^{commit}" for commit in held]
    walked = git_cli.run_for_line(
        root, _AS_STORED, "rev-list", "--boundary", "--stdin", stdin=_lines([tip, *excluded]), slow=True
    ).split()
    new = {each for each in walked if not each.startswith("-")}
    needed = [each[1:] for each in walked if each.startswith("-")] if new else [tip]
    # The files of earlier uncommitted work are not sent again, though its commit is no ancestor of this one.
    if held:
        needed += git_cli.run_for_line(root, _AS_STORED, "merge-base", "--independent", *held).split()
    needed = list(dict.fromkeys(needed))
    lines = [f"-{commit}" for commit in needed]
    lines += [f"{tip} HEAD", f"{tip} refs/tenfour/{repository_key(root)}/{label}"]
    ends = [commit for commit in _shallow_ends(root) if commit in new]
    lines += [f"{commit} refs/tenfour/shallow/{number}" for number, commit in enumerate(ends)]
    wanted = [tip, *(f"^{commit}" for commit in needed), *(f"^{commit}^{{tree}}" for commit in needed)]
    with file.open("wb", buffering=0) as output:
        output.write(_SIGNATURES[len(tip)].encode() + _lines([*lines, ""]))
        options = ("--revs", "--thin", "--delta-base-offset", "--no-sparse", "--quiet", "--stdout")
        git_cli.run(
            root, _AS_STORED, "pack-objects", *options, stdin=_lines(wanted), stdout=output, slow=True
        )
    return len(new)


def read_header(file: Path) -> BundleHeader:
    with file.open("rb") as opened:
        found = _HEADER.match(opened.read(HEADER_BYTES).decode("latin-1"))
    if not found:
        raise BadBundle("It is not a bundle that Tenfour made. Send code with `tenfour ask --code`.")
    return BundleHeader(
        tip=found["tip"],
        repository=found["repository"],
        needed=[line[1:] for line in found["needed"].split()],
        shallow=found["shallow"].split()[::2],
        length=found.end(),
    )


def unpack(root: str, file: Path, *, may_be_shallow: bool) -> str:
    """Add a bundle's objects to the repository, and return its commit. No ref is changed.

    They are checked in a folder of their own, so a bundle that is refused leaves nothing behind.
    """
    header = read_header(file)
    if set(header.needed) - set(present(root, header.needed)):
        raise BadBundle("It builds on commits that are not on the receiving machine. Ask again.")
    git_folder = Path(checkout.common_folder(root))
    ends = {*_shallow_ends(root), *(header.shallow if may_be_shallow else ())}
    with TemporaryDirectory(prefix="tmp_objdir-tenfour-", dir=git_folder / "objects") as apart:
        for name in ("pack", "info"):
            Path(apart, name).mkdir()
        Path(apart, "info/alternates").write_bytes(b"..\n")
        variables = {"GIT_OBJECT_DIRECTORY": apart, "GIT_NO_REPLACE_OBJECTS": "1"}
        if ends:
            Path(apart, "shallow").write_bytes(_lines(sorted(ends)))
            variables["GIT_SHALLOW_FILE"] = os.path.join(apart, "shallow")
        _index(root, file, header, variables)
        _require_fit_to_check_out(root, header.tip, variables)
        if may_be_shallow and header.shallow:
            os.replace(Path(apart, "shallow"), git_folder / "shallow")
        (git_folder / "objects/pack").mkdir(exist_ok=True)
        for part in sorted(Path(apart, "pack").iterdir(), key=lambda each: each.suffix == ".idx"):
            if not (target := git_folder / "objects/pack" / part.name).exists():
                part.rename(target)  # Git sees a pack once its index is there, so that goes last.
    return header.tip


def _index(root: str, file: Path, header: BundleHeader, variables: dict[str, str]) -> None:
    """Have git check each object, and that all which the commit leads to is there."""
    strict = "--strict=" + ",".join(f"{fault}=ignore" for fault in _HARMLESS.split())
    too_slow = threading.Event()
    timer = threading.Timer(INDEX_SECONDS, too_slow.set)
    timer.daemon = True
    timer.start()
    try:
        with file.open("rb", buffering=0) as pack:
            pack.seek(header.length)
            options = ("--stdin", "--fix-thin", strict)
            git_cli.run(root, "index-pack", *options, stdin=pack, variables=variables, stopped=too_slow)
        if git_cli.run_for_line(root, "cat-file", "-t", header.tip, variables=variables) != "commit":
            raise TenfourError("Its tip is no commit")
        wanted = _lines([header.tip, *(f"^{commit}" for commit in header.needed)])
        git_cli.run(
            root, "rev-list", "--objects", "--quiet", "--stdin", stdin=wanted, variables=variables, slow=True
        )
    except TenfourError as error:
        reason = "it is damaged, incomplete or unsafe"
        if "No space left" in str(error):
            reason = "the disk is full"
        raise BadBundle(f"Git could not take it in, since {reason}. Run `git fsck`, and ask again.") from None
    finally:
        timer.cancel()


def _require_fit_to_check_out(root: str, tip: str, variables: dict[str, str]) -> None:
    """Refuse a commit that would fill the disk. A few small trees that repeat one another can do that."""
    too_large = BadBundle(
        f"Its checkout is over the limit of {CHECKOUT_FILES:,} files, {CHECKOUT_BYTES >> 30} GiB or "
        f"{CHECKOUT_DEPTH} folders deep. Send less."
    )

    def ask(option: str, ids: Iterable[str]) -> bytes:
        return git_cli.run(root, "cat-file", option, stdin=_lines(ids), variables=variables)

    def sizes(ids: Iterable[str]) -> list[int]:
        return [int(each) for each in ask("--batch-check=%(objectsize)", ids).split()]

    entry = re.compile(rb"([0-7]+) [^\0]*\0(.{%d})" % (len(tip) // 2), re.DOTALL)
    trees, entries, size = {f"{tip}^{{tree}}": 1}, 0, 0  # Each tree of one depth, and how often it occurs.
    for _ in range(CHECKOUT_DEPTH):
        lengths = sizes(trees)
        if sum(lengths) > TREE_BYTES:
            break
        contents, position = ask("--batch=", trees), 0
        below: dict[str, int] = {}
        blobs: dict[str, int] = {}
        for times, length in zip(trees.values(), lengths, strict=True):
            for mode, object_id in entry.findall(contents, position + 1, position + 1 + length):
                entries += times
                if (kind := int(mode, 8) & 0o170000) != 0o160000:
                    counts = below if kind == 0o40000 else blobs
                    counts[object_id.hex()] = counts.get(object_id.hex(), 0) + times
            position += length + 2
        size += sum(times * length for times, length in zip(blobs.values(), sizes(blobs), strict=True))
        if entries > CHECKOUT_FILES or size > CHECKOUT_BYTES:
            break
        if not (trees := below):
            return
    raise too_large


def _shallow_ends(root: str) -> list[str]:
    with suppress(FileNotFoundError):
        return Path(checkout.common_folder(root), "shallow").read_text("ascii").split()
    return []


def _lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
