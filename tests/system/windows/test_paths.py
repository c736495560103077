import pytest

import tenfour
from tenfour.core.files import paths
from tenfour.guards.tool_specs import ToolSpec


def spellings(shop):
    drive, rest = shop.drive[0].lower(), shop.as_posix()[2:]
    return [
        r"src\auth\login.py",
        r".\SRC\Auth/LOGIN.PY",
        r"docs\..\src\auth\login.py",
        r"~\shop\src\auth\login.py",
        rf"{shop}\src\auth\login.py",
        f"{drive}:{rest}/src/auth/login.py",
        f"/{drive}{rest}/src/auth/login.py",
    ]


def test_drives_backslashes_and_letter_case_spell_one_path(alice, bob, shop):
    for reserved in [*spellings(shop), r"SRC\**\*.PY", "Src\\"]:
        alice.reserve(reserved)
        for wanted in spellings(shop):
            with pytest.raises(tenfour.Conflict, match=r"(?i)alice reserved src/"):
                bob.check(wanted)
        assert bob.check(r"docs\guide.md") == []
        alice.release()


def test_a_tool_and_a_git_bash_command_reach_that_same_path(shop):
    shape, expected = (
        ToolSpec(path="path", command="command"),
        paths.of_file(f"{shop}/src/auth/login.py").pattern,
    )
    calls = [{"path": each} for each in spellings(shop)]
    calls += [{"command": f"rm '{each}'"} for each in spellings(shop) if "~" not in each]
    calls += [{"command": "cd ~/shop/src && rm auth/*.py"}]
    for call in calls:
        [effect] = shape.effects(call, str(shop), None)
        assert paths.of_file(effect.path).pattern == expected, call
