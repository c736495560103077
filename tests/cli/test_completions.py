import subprocess

import pytest

from tests.rig.needs import need_program


def test_bash_completes_commands_flags_and_choices(run, user):
    (user / "script").write_text(run("completions", "bash").stdout)

    def offered(*words):
        ask = f"COMP_WORDS=(tenfour {' '.join(words)}); COMP_CWORD={len(words)}; _shtab_tenfour"
        command = [need_program("bash"), "-c", f'. ./script; {ask}; echo "${{COMPREPLY[@]}}"']
        return subprocess.check_output(command, text=True).split()

    assert offered("sen") == ["send"]
    assert offered("send", "--rep") == ["--reply-to"]
    assert offered("setup", "cod") == ["codex"]


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_the_other_shells_get_every_command(run, shell):
    assert "reservations" in run("completions", shell).stdout
