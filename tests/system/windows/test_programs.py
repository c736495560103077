import os
from pathlib import Path

from tests.flows.helpers import shell
from tests.system.test_programs import flow


def test_a_batch_file_is_found_on_path_and_never_gets_a_command_for_an_argument(person, user, monkeypatch):
    (user / "bin").mkdir()
    (user / "bin/greet.cmd").write_text("@echo hello %1\n")
    monkeypatch.setenv("PATH", f"{user / 'bin'};{os.environ['PATH']}")
    assert person.run(flow(shell("a", ["greet", "you"]))).output["stdout"].strip() == "hello you"
    refused = person.run(flow(shell("a", ["greet", "you&echo>ran"])), fail_on="never")
    assert "is a batch file" in refused.reason
    assert not Path("ran").exists()


def test_a_program_in_the_current_folder_is_not_taken_for_one_on_path(person):
    Path("greet.cmd").write_text("@echo hello\n")
    assert "not on PATH" in person.run(flow(shell("a", ["greet"])), fail_on="never").reason
