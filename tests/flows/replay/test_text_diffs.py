"""A diff marks only what changed, and is short however long the texts are."""

import random
import re
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenfour.flows.replay import diffs, text_diffs

from ..helpers import echo


def numbered(count, prefix="w"):
    return [f"{prefix}{number}" for number in range(count)]


def marks(shown):
    return re.findall(r"\[-.*?-]|\{\+.*?\+}", shown, re.DOTALL)


@pytest.mark.parametrize("words", [numbered(2100), ["same"] * 2100, numbered(50_000)], ids=range(3))
def test_only_the_first_and_the_last_word_are_marked(words):
    shown = diffs.as_words(" ".join(words), " ".join(["first", *words[1:-1], "last"]))
    assert marks(shown) == [f"[-{words[0]}-]", "{+first+}", f"[-{words[-1]}-]", "{+last+}"]
    assert len(shown) < 200


@pytest.mark.parametrize("space", ["\r", "\xa0"])
def test_a_change_is_found_after_a_whole_window_of_unusual_white_space(space):
    words = numbered(30_000)
    shown = diffs.as_words(space.join(words), space.join([*words[:-1], "last"]))
    assert marks(shown) == ["[-w29999-]", "{+last+}"]


def test_distant_changes_get_a_hunk_each():
    lines = numbered(5000)
    shown = diffs.as_lines("\n".join(lines), "\n".join(["new", *lines[:-1], "last"]))
    assert shown.split("\n") == [
        *["@@ -1,3 +1,4 @@", "+new", " w0", " w1", " w2"],
        *["@@ -4997,4 +4998,4 @@", " w4996", " w4997", " w4998", "-w4999", "+last"],
    ]


def test_the_texts_are_matched_again_after_an_insertion_longer_than_a_window():
    old = numbered(30_000)
    new = [*old[:5], *numbered(25_000, "x"), *old[5:-1], "last"]
    inserted, *rest = marks(diffs.as_words(" ".join(old), " ".join(new)))
    assert re.fullmatch(r"\{\+x0 .* characters … .* x24999 \+}", inserted)
    assert rest == ["[-w29999-]", "{+last+}"]


@pytest.mark.slow
@pytest.mark.parametrize("separators", [b"", b" ", b" \n"])
@pytest.mark.parametrize("show", [diffs.as_words, diffs.as_lines])
def test_huge_texts_give_a_short_diff(show, separators):
    letters = ((b"abcdefghijklmnopqrstuvwxyz" + separators) * 10)[:256]
    old, new = (random.Random(seed).randbytes(15 << 20).translate(letters).decode() for seed in (1, 2))
    assert len(show(old, new)) < 2 * diffs.FIELD_CHARACTERS
    edited = show(old, f"{old[: 7 << 20]}CHANGED{old[7 << 20 :]}")
    assert "CHANGED" in edited
    assert len(edited) < diffs.FIELD_CHARACTERS


def test_a_value_with_very_many_changed_parts_is_one_difference(person, flow):
    file = flow(echo("a", "{{ input.x }}"))
    a, b = (person.run(file, input={"x": dict.fromkeys(numbered(500), x)}).id for x in (1, 2))
    assert [each.field for each in person.replay_diff(a, b) if each.step] == ["arguments", "output"]


TEXTS = st.text("ab \n\xa0", max_size=40)
SMALL_WINDOWS = patch.multiple(text_diffs, WINDOW=6, ANCHOR=2, CONTEXT_WORDS=100)


@pytest.mark.slow
@given(TEXTS, TEXTS)
def test_both_texts_can_be_read_from_the_words(old, new):
    with SMALL_WINDOWS:
        shown = text_diffs.by_words(old, new, 10_000)
    assert re.sub(r"\{\+[^+]*\+}|\[-|-]", "", shown) == old
    assert re.sub(r"\[-[^-]*-]|\{\+|\+}", "", shown) == new


@pytest.mark.slow
@given(*[st.lists(st.sampled_from(["a", "b", ""]), min_size=1, max_size=30)] * 2)
def test_the_hunks_turn_the_old_text_into_the_new(old, new):
    with SMALL_WINDOWS:
        shown = text_diffs.by_lines("\n".join(old), "\n".join(new), 100_000)
    result = list(old)
    for size, start, body in re.findall(r"@@ -\d+,(?=(\d+) \+(\d+))[^\n]*((?:\n[-+ ].*)*)", shown):
        start, size, lines = int(start) - 1, int(size), body.split("\n")[1:]
        assert result[start : start + size] == [line[1:] for line in lines if line[0] != "+"]
        result[start : start + size] = [line[1:] for line in lines if line[0] != "-"]
    assert result == new


@pytest.mark.parametrize(
    ("words", "separator"), [(numbered(2100), ","), (numbered(30_000), ";"), (list("你好世界") * 80, "")]
)
def test_only_what_changed_is_marked_in_text_without_spaces(words, separator):
    shown = diffs.as_words(separator.join(words), separator.join(["甲", *words[1:-1], "乙"]))
    assert marks(shown) == [f"[-{words[0]}-]", "{+甲+}", f"[-{words[-1]}-]", "{+乙+}"]
