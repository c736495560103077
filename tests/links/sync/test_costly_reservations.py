"""Another machine's reserved patterns are compared under the write lock, so slow ones stand for a folder."""

import pytest

from tenfour.core.files import patterns


@pytest.mark.parametrize(
    "reserved",
    [["src/auth/*" + "[" * 1_000], [f"src/auth/{{a,b}}{n}*" for n in range(17)]],
    ids=["a long one", "many with braces"],
)
def test_a_slow_pattern_warns_for_its_whole_folder(mesh, shop, reserved):
    first, second = mesh.machine(), mesh.machine()
    ann, ben = first.join("ann", folder=shop), second.join("ben", folder=shop)
    mesh.connect(first, second).settle()
    ann.reserve(reserved)
    mesh.settle()
    assert ben.reserve("src/db.py")[0].warnings == []
    assert len(ben.reserve("src/auth/login.py")[0].warnings) == 1


def test_ordinary_patterns_stay_as_they_are():
    ordinary = [rf"repo/app/\[id\]/{n}/*.tsx" for n in range(100)] + ["repo/src/*.{js,ts}"]
    assert list(patterns.simplify_costly(ordinary)) == ordinary
