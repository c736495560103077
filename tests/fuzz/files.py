"""Targets for what names files: patterns, patches and shell commands. No command is ever run."""

import os
from contextlib import suppress
from functools import cache

import tenfour
from tenfour import Conflict, Invalid
from tenfour.config import limits
from tenfour.core.files import paths
from tenfour.core.files import patterns as files_patterns
from tenfour.core.files import patterns as globs
from tenfour.core.mail.attached import attachment_files
from tenfour.guards.effects import FileWrite, LimitReached
from tenfour.guards.parsers import patches as v4a
from tenfour.guards.tool_specs import ToolSpec

from .harness import as_text, target

GLOBS = (
    "src/**/*.py\nsrc/{a,b}/?.[pq]y\nsrc/a/x.py",
    "a/[!b-d]\\*/**\n**/{x,y/z}\na/e*/y/z",
    "/a/[]x]\n/*/*\n/a/]",
)


@target(*GLOBS)
def patterns(data):
    a, b, path, *_ = *as_text(data).split("\n"), "", ""
    with suppress(Invalid):
        assert globs.overlap(a, b) == globs.overlap(b, a)
        assert globs.covers(globs.escape(path), path)
        assert globs.unescape(globs.escape(path)) == path
        assert not globs.is_glob(globs.escape(path))
        if globs.covers(a, path):
            assert globs.overlap(a, b) or not globs.covers(b, path)
            head, tail = globs.anchors(a)
            tidy = "/" * path.startswith("/") + "/".join(filter(None, path.split("/")))
            assert tidy.startswith(head)
            assert tidy.endswith(tail)


@target("a{b,c{d,e}}f\\{g,h}", "{,}{x}{a,b")
def brace_groups(data):
    with suppress(Invalid):
        found = files_patterns.expand_braces(text := as_text(data))
        assert 1 <= len(found) <= files_patterns.MAX_ALTERNATIVES
        assert found == [text] or all(len(each) < len(text) for each in found)
        assert set(found) <= set(files_patterns.expand_braces(text, keep_spelling=True))


@cache
def rivals():
    return tenfour.connect("ann"), tenfour.connect("ben")


@target(*GLOBS, "~/notes/../x\n./x/")
def reservations(data):
    """The index of spans rules out no pair that the patterns themselves would not."""
    (ann, ben), (a, b, *_) = rivals(), (*as_text(data).split("\n"), "")
    with suppress(Invalid):
        one, other = (paths.parse(os.getcwd(), text).pattern for text in (a, b))
        ann.reserve(a)
        try:
            ben.reserve(b)
        except Conflict:
            assert globs.overlap(one, other)
        else:
            assert not globs.overlap(one, other)
        finally:
            ann.release(), ben.release()


PATCH = """*** Begin Patch
*** Update File: a.py
*** Move to: b.py
  *** Delete File: context
*** Move File: c -> d
*** Add File: ~/e
+x
*** End Patch"""


@target(PATCH)
def patches(data):
    names = v4a.paths(text := as_text(data))
    assert len(set(names)) == len(names)
    assert all(name and name in text for name in names)
    assert v4a.paths(text.replace("\n", "\r\n")) == names
    assert v4a.paths("".join(f"*** Add File: {name}\n" for name in names)) == names
    _check_effects(ToolSpec(patch="text"), text)


@target(
    'cd src && sed -i.bak -e s/a/b/ *.py > ../log 2>&1; rm -rf "$HOME"/{a,b}',
    "for f in a 'b c'; do X=$f; mv -t d $X || cp -r ~/x \"${X}\"; done | tee -a out",
    "git -C x stash push -u -- a; git checkout HEAD~1 -- .; git clean -fdx",
    "git reset --hard; git commit -am x; git restore -SW a; git worktree remove -f w; git switch -f b",
    "sudo -D d env A=1 timeout 5 bash -c 'pushd e; eval touch f; popd' <<< $'x' & (ln -sf a b)",
    f"apply_patch <<'EOF'\n{PATCH}\nEOF\nif true; then dd of=x; else case a in b) : >> c;; esac; fi",
)
def commands(data):
    _check_effects(ToolSpec(command="text"), as_text(data))


@target(
    "Set-Content -Path a.txt -Value \"x\"; Remove-Item -Recurse -Force .\\b\\*, 'c d' | Out-File e >> f",
    "cd src\n& git stash; $x = @'\ntext\n'@\nMove-Item a -Destination `\n b # c",
)
def powershell_commands(data):
    _check_effects(ToolSpec(command="text", languages=("powershell",)), as_text(data))


@target("report.tar.gz", "..\\../con .txt", " .git. ", "é" * 300 + ".png")
def attachment_names(data):
    name = attachment_files.safe_name(data.decode(errors="surrogateescape"))
    assert 0 < len(name.encode()) <= limits.ATTACHMENT_NAME_BYTES
    assert name.lower() not in (".", "..", ".git")
    assert not set(name) & set("/\\:\0\n\x1b")
    assert attachment_files.safe_name(name) == name  # So each machine on its way gives it the same name.


def _check_effects(shape, text):
    for effect in shape.effects({"text": text}, os.getcwd(), None):
        if isinstance(effect, LimitReached):
            assert effect.reason
            continue
        for path in [effect.path] if isinstance(effect, FileWrite) else [effect.folder, *effect.paths]:
            assert os.path.isabs(path)
            assert "\0" not in path
        if not isinstance(effect, FileWrite):
            effect.reaches("/a/b")
