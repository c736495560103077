import pytest

from tests.hosts.helpers import outcome
from tests.rig.model import call
from tests.rig.repositories import write

pytestmark = pytest.mark.slow


def test_a_reserved_file_is_guarded_in_each_spelling_that_pi_takes(set_up, model, alice, shop):
    files = dict.fromkeys(["@types/g.d.ts", "src/db.py", "it\u2019s.md"], "alice's\n")
    write(shop, files)
    alice.reserve(list(files))
    window = set_up("pi").cli(model)
    attempts = [
        window.write("@types/g.d.ts", "x"),
        window.write("@src/db.py", "x"),  # Before 1.11, this is src/db.py.
        window.write((shop / "@types/g.d.ts").as_uri(), "x"),
        call("edit", path="it's.md", edits=[{"oldText": "alice's", "newText": "x"}]),
    ]
    for number, attempt in enumerate(attempts):
        assert "alice reserved" in outcome(window, attempt, f"attempt {number}")
    assert {name: (shop / name).read_text() for name in files} == files

    outcome(window, window.write("@types/free.d.ts", "x"), "write another")
    assert [event.action for event in alice.feed(kind="edit")][-1] == "edited @types/free.d.ts"


def test_the_powershell_tool_is_guarded(set_up, model, alice):
    alice.reserve("src/db.py")
    window = set_up("pi").cli(model, "--tools", "powershell")
    attempt = call("powershell", command=r"Set-Content -Path .\src\db.py -Value x")
    assert "alice reserved src/db.py" in outcome(window, attempt, "overwrite it")


def test_a_tool_that_a_script_calls_is_guarded(set_up, model, alice, shop):
    alice.reserve("src/db.py")
    window = set_up("pi").cli(model, "--tools", "codemode,write")
    attempt = call("codemode", code='return await tools.write({path: "src/db.py", content: "x"})')
    assert "alice reserved src/db.py" in outcome(window, attempt, "overwrite it")
    assert (shop / "src/db.py").read_text() == "one\ntwo\n"
