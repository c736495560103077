import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenfour.hosts.setup.json_yaml_editor import JsonYamlEditor

words = st.text('ab é#:"\\😀', max_size=4)
values = st.recursive(
    words | st.integers() | st.booleans(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=6,
)


@given(
    st.dictionaries(words, values, max_size=3),
    st.none() | st.lists(values, min_size=1, max_size=3),
    st.sampled_from([None, 2, 4, "\t"]),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
)
@pytest.mark.slow
def test_json_gains_the_item_and_loses_it_again_without_another_change(
    rest, listed, indent, newline, escaped
):
    data = rest | ({"hooks": {"Stop": listed}} if listed else {})
    text = json.dumps(data, indent=indent, ensure_ascii=escaped).replace("\n", newline)
    document = JsonYamlEditor(text, is_json=True)
    document.append(["hooks", "Stop"], {"ours": [1]})
    assert json.loads(document.text) == rest | {"hooks": {"Stop": [*(listed or []), {"ours": [1]}]}}
    document.remove(["hooks", "Stop", -1])
    assert document.text == text


@pytest.mark.parametrize(
    "text",
    [
        "a:\n  b:\n  - x  # mine\n  # about c\n  c: 1\n",
        "a:\n    c: 1\n# the end\n",
        "a:\n  b: [x, y]\n",
        "a: {c: 1}\n",
        "---\nc: |\n  text\n",
        "# nothing\n",
    ],
)
def test_yaml_gains_the_item_and_loses_it_again_without_another_change(text):
    document = JsonYamlEditor(text, is_json=False)
    before = document.get(["a", "b"], list)
    document.append(["a", "b"], "ours")
    after = document.get(["a", "b"], list)
    assert sorted(after) == sorted([*before, "ours"])
    document.remove(["a", "b", after.index("ours")])
    assert document.text == text


@pytest.mark.parametrize(
    "text", ["a:\nz: 1", "a: null\nz: 1", "a:\n  b:  # none\nz: 1", "a:\n  b: []\nz: 1", "z: 1"]
)
def test_an_empty_or_missing_place_is_filled(text):
    document = JsonYamlEditor(text, is_json=False)
    document.append(["a", "b"], "ours")
    assert document.get([], dict) == {"a": {"b": ["ours"]}, "z": 1}


@pytest.mark.parametrize("text", ['{"model"\n: "x"}', json.dumps({"k" * 1100: 1})])
def test_json_whose_places_cannot_be_found_is_refused_by_its_cause(text):
    with pytest.raises(ValueError, match="a key is"):
        JsonYamlEditor(text, is_json=True).append(["hooks"], 1)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "text",
    [
        '// top\n{\n  "url": "http://x/*,]" // mine\n}\n// end',
        '{\n  "a": {\n    "b": [\n      1, // one, "two\n      // 2,\n    ],\n  },\n}\n',
        '{"a": {"b": [1 /* x, y */]}}',
        '{"a": {"b": [1, 2,],},}',
        '{"a": {"b": [1 // x\n]}}',
        '{\n  "a": {\n    // none yet\n  }\n}',
        '{ /* a\n\tb */ "z": 1, }',
        "{\n  // nothing\n}\n",
    ],
)
def test_json_keeps_its_comments_and_trailing_commas_through_adding_and_removing(text, newline):
    text = text.replace("\n", newline)
    document = JsonYamlEditor(text, is_json=True, allows_comments=True)
    before = document.get(["a", "b"], list)
    document.append(["a", "b"], {"ours": [1]})
    assert document.get(["a", "b"], list) == [*before, {"ours": [1]}]
    document.remove(["a", "b", -1])
    assert document.text == text


def test_a_comment_stays_on_the_line_of_its_entry():
    document = JsonYamlEditor('{\n  "a": 1 // about a\n}', is_json=True, allows_comments=True)
    document.put(["b"], 2)
    assert document.text == '{\n  "a": 1, // about a\n  "b": 2\n}'


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ('{\n  "ours": 1,\n  // about z\n  "z": 2\n}', '{\n  // about z\n  "z": 2\n}'),
        ('{"a": 1, // about a\n "ours": 1}', '{"a": 1 // about a\n }'),
        ('{"ours": 1,}', "{}"),
    ],
)
def test_removing_an_entry_leaves_the_comments_around_it(text, left):
    document = JsonYamlEditor(text, is_json=True, allows_comments=True)
    document.remove(["ours"])
    assert document.text == left


def test_a_file_of_only_comments_is_added_to():
    document = JsonYamlEditor("// mine", is_json=True, allows_comments=True)
    document.put(["a"], 1)
    assert document.text == '// mine\n{\n  "a": 1\n}\n'


@pytest.mark.parametrize(("text", "allows_comments"), [("{} // x", False), ("{,}", True), ("{} /* x", True)])
def test_json_that_its_host_could_not_read_is_refused(text, allows_comments):
    with pytest.raises(ValueError, match="line 1"):
        JsonYamlEditor(text, is_json=True, allows_comments=allows_comments)
