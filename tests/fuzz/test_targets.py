from ..rig.sealed import PROJECT


def test_each_target_passes_on_its_seeds_and_on_changes_to_them(run):
    rehearsal = run.script("from tests.fuzz.__main__ import rehearse; rehearse()", PYTHONPATH=str(PROJECT))
    assert set(rehearsal.stdout.read().split()) >= {"frames", "entries", "tickets", "patches", "patterns"}
    assert rehearsal.wait() == 0
