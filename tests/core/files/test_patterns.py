from functools import cache
from itertools import combinations_with_replacement, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from wcmatch import glob

from tenfour.core.files.patterns import MAX_LENGTH, anchors, covers, escape, is_glob, overlap, unescape
from tenfour.errors import Invalid

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


def rows(items, longest, joint=""):
    return [joint.join(row) for size in range(1, longest + 1) for row in product(items, repeat=size)]


PATHS = rows(rows("ab", 2), 3, "/") + rows("abc", 3)
atoms = st.sampled_from(["a", "b", "*", "?", "[ab]", "[!a]", "[b-c]", "{a,bb}", "{a,b/a}", r"\a"])
segments = st.just("**") | st.lists(atoms, min_size=1, max_size=2).map("".join)
patterns = st.lists(segments, min_size=1, max_size=2).map("/".join) | segments.map("**/{}/**".format)
names = st.text(r"ab*?[]{},!-\\" + "\n é", min_size=1, max_size=6)
odd_paths = st.lists(names, min_size=1, max_size=3).map("/".join)


def matched_by_wcmatch(pattern, paths):
    spellings = [pattern]
    while spellings[-1].endswith("/**"):  # wcmatch's `p/**` leaves out `p` itself
        spellings.append(spellings[-1].removesuffix("/**"))
    return set(glob.globfilter(paths, spellings, flags=glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE))


@pytest.mark.parametrize(
    ("pattern", "covered", "not_covered"),
    [
        ("src/auth", "src/auth", "src/auth/x.py"),
        ("src/auth/**", "src/auth", "src/author"),
        ("src/**/x", "src/x", "src/ax"),
        ("/**", "/", "a"),
        ("**/x", "a/b/x", "/a/x"),
        ("*", ".env", "a/b"),
        ("a**b", "axb", "a/b"),
        ("[^a-c]", "d", "b"),
        ("[]a]", "]", "b"),
        ("[a-]", "-", "b"),
        (r"[a\-c]", "-", "b"),
        ("{a,b{c,d}}", "bd", "b"),
        ("{src/a,lib}/x", "src/a/x", "src/x"),
        ("a/{,b}/c", "a/c", "a/bc"),
        ("app/[id]/*.tsx", "app/[id]/page.tsx", "app/id/page.tsx"),
        ("app/[[...slug]]/[id].*", "app/[[...slug]]/[id].tsx", "app/x/[id].tsx"),
        ("{a,b}/*.{c,d}", "{a,b}/x.c", "a,b/x.c"),
        ("{{name}}", "{{name}}", "name"),
        ("a[b", "a[b", "ab"),
        ("{a,b", "{a,b", "a"),
        (r"\*", "*", "a"),
        ("a\\", "a\\", "a"),
    ],
)
def test_a_pattern_covers_what_its_syntax_says(pattern, covered, not_covered):
    assert covers(pattern, covered)
    assert not covers(pattern, not_covered)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("src/**/*.py", "src/**/*.md", False),
        ("**/*.py", "docs/readme.md", False),
        ("**/*.py", "docs/**", True),
        ("src/*.py", "src/auth/**", False),
        ("src/test_*", "src/*.py", True),
        ("[a-m]*", "[n-z]*", False),
        ("[!a-m]*", "[!n-z]*", True),
        ("app/[id]/**", escape("app/[id]/page.tsx"), True),
        ("app/[id]/**", "app/[slug]/**", False),
    ],
)
def test_patterns_overlap_when_they_could_name_one_file(a, b, expected):
    assert overlap(a, b) == overlap(b, a) == expected


@seeded
@given(patterns)
@pytest.mark.slow
def test_covers_agrees_with_wcmatch(pattern):
    assert {path for path in PATHS if covers(pattern, path)} == matched_by_wcmatch(pattern, PATHS)


@seeded
@given(patterns, patterns)
@pytest.mark.slow
def test_no_overlap_is_missed(a, b):
    if matched_by_wcmatch(a, PATHS) & matched_by_wcmatch(b, PATHS):
        assert overlap(a, b)


@pytest.mark.parametrize(
    ("every_pattern", "every_path"),
    [
        (rows(["a", "b", "*", "?", "[!a]"], 3), rows(["a", "b", "c", "[!a]"], 4)),
        (rows(["a", "b", "*", "**"], 3, "/"), rows("abc", 5, "/")),
    ],
    ids=["within a segment", "across segments"],
)
def test_overlap_equals_brute_force_for_every_small_pair(every_pattern, every_path):
    @cache
    def matched(pattern):
        literal_brackets = pattern.replace("[", r"\[")
        return matched_by_wcmatch(pattern, every_path) | matched_by_wcmatch(literal_brackets, every_path)

    for a, b in combinations_with_replacement(every_pattern, 2):
        assert overlap(a, b) == bool(matched(a) & matched(b)), (a, b)


@seeded
@given(odd_paths, odd_paths)
def test_an_escaped_path_covers_itself_alone(path, other):
    pattern = escape(path)
    assert unescape(pattern) == path
    assert not is_glob(pattern)
    assert anchors(pattern) == (path, path)
    assert covers(pattern, path)
    assert covers(pattern, other) == (other == path)


@seeded
@given(patterns | odd_paths, st.sampled_from(["", "/"]))
@pytest.mark.slow
def test_every_covered_path_has_the_anchors(pattern, root):
    prefix, suffix = anchors(root + pattern)
    for path in [*PATHS, unescape(pattern)]:
        if covers(root + pattern, root + path):
            assert (root + path).startswith(prefix)
            assert (root + path).endswith(suffix)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("/r/src/**", ("/r/src", "")),
        ("/r/**/*.py", ("/r", ".py")),
        ("src/test_*.py", ("src/test_", ".py")),
        ("app/[id]/page.tsx", ("app/", "/page.tsx")),
        ("src/{a,b}.py", ("src/", ".py")),
    ],
)
def test_anchors_are_the_literal_ends(pattern, expected):
    assert anchors(pattern) == expected


def test_only_working_syntax_makes_a_glob():
    assert all(map(is_glob, ["*", "**", "a?", "[id]", "{a,b}"]))
    assert not any(map(is_glob, ["", "a.py", "a[", "[]", "{a}", r"\*"]))


@pytest.mark.parametrize("pattern", ["a" * (MAX_LENGTH + 1), "{a,b}" * 40, "{a," * 900 + "}" * 900], ids=len)
def test_an_oversized_pattern_is_refused(pattern):
    with pytest.raises(Invalid, match="at most"):
        covers(pattern, "a")


def test_a_huge_pair_is_judged_by_its_ends():
    stars = "*" + "?" * 2000 + "{b,c,d}"
    assert overlap(stars, "a" * 4000 + "{b,y,z}")
    assert not overlap(stars + ".py", "a" * 4000 + ".md")


def test_patterns_that_defeat_backtracking_are_answered():
    assert not covers("*a" * 100 + "b", "a" * 255)
    assert not covers("**/a/" * 500 + "b", "a/" * 1500 + "c")
    assert covers("{" * 2000 + "}" * 2000, "{" * 2000 + "}" * 2000)
