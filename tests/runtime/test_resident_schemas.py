"""A resident's answer cannot keep the background process busy."""


def test_an_answer_that_makes_a_pattern_backtrack_fails_its_request_alone(run, workers, alice):
    run("agent", "add", "sage", "--host", "script")
    workers.says("sage", '"The quick brown foxes jumped over several sleeping watchdogs."', '"Just words"')
    schema = {"type": "string", "pattern": "^([A-Za-z0-9]+ ?)*$"}
    first, second = (alice.ask("sage", "Say it", schema=schema, timeout=60) for _ in range(2))
    assert (first.state, second.state) == ("failed", "completed")
    assert "does not match" in first.answer
