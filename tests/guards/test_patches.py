import pytest

from tenfour.guards.parsers.patches import paths

PATCH = """\
*** Begin Patch
*** Add File: new file.py
+*** Add File: content.py
*** Update File: old.py
*** Move to: renamed.py
@@
 *** Delete File: context.py
*** Delete File: gone.py
*** Move File: a.py -> b.py
*** Update File: old.py
*** End Patch
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_each_named_file_is_listed_once(newline):
    found = paths(PATCH.replace("\n", newline))
    assert found == ["new file.py", "old.py", "renamed.py", "gone.py", "a.py", "b.py"]


def test_headers_may_be_loosely_spaced():
    assert paths("  *** Add File: a\n***Update \t File:b  \n***  Move  File:c->d") == ["a", "b", "c", "d"]


def test_text_with_no_named_file_gives_nothing():
    assert paths("*** Add File: \n--- a/x\n+++ b/x") == []
