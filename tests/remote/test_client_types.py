"""What a type checker accepts on a `Client` is what a `Client` has."""

import pytest

import tenfour
from tenfour.api.connection import OPERATIONS
from tests.rig.type_checking import refused_by_mypy


def public_names(owner):
    return {name for name in dir(owner) if not name.startswith("_")}


def test_a_client_has_exactly_the_operations_that_an_agent_may_call():
    for_agents = {name for name, operation in OPERATIONS.items() if operation.kind == "agent"}
    for_runs = {"hello", "run", "run_start", "run_events", "run_stop", "replay_inspect"}
    assert public_names(tenfour.Client) == for_agents | for_runs | {"save", "close"}


@pytest.mark.slow
def test_mypy_accepts_a_method_of_a_client_only_if_it_exists(tmp_path):
    names = public_names(tenfour.Connection) | public_names(tenfour.Client)
    lines = [
        "import tenfour",
        "client = tenfour.Client('http://localhost')",
        "sent: tenfour.Sent = client.send('bob', 'hello', key='k')",
        "client.send('bob', 7)",
        *(f"client.{name}" for name in sorted(names)),
    ]
    refused = refused_by_mypy(lines, tmp_path)
    missing = {f"client.{name}" for name in names if not hasattr(tenfour.Client, name)}
    assert {"client.pause", "client.invite", "client.held"} <= missing
    assert refused.keys() == missing | {"client.send('bob', 7)"}, refused
