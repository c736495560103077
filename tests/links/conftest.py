import pytest

from tenfour.core.home_wide import daemon_state
from tenfour.store import database, migrate

from .simulated_network import Clock, SimulatedNetwork


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    path = tmp_path_factory.mktemp("empty") / "tenfour.db"
    migrate.create(path)
    return path


@pytest.fixture
def new_mesh(monkeypatch, empty_database):
    """The test itself carries the bytes, so no background process starts."""
    clock = Clock()
    monkeypatch.setattr(database, "clock", clock)
    monkeypatch.setattr(database, "sync", lambda _: None)
    monkeypatch.setattr(daemon_state, "start", lambda _: None)
    return lambda folder: SimulatedNetwork(folder, clock, empty_database)


@pytest.fixture
def mesh(new_mesh, tmp_path, closing):
    made = new_mesh(tmp_path)
    closing.callback(made.close)
    return made


@pytest.fixture
def trio(mesh):
    """Three machines that know each other, with ann, ben and cat in #ops. The first created it."""
    machines = [mesh.machine() for _ in range(3)]
    ann = machines[0].join("ann", created=True)
    ben, cat = machines[1].join("ben"), machines[2].join("cat")
    mesh.connect(*machines).settle()
    for agent, machine in zip((ann, ben, cat), machines, strict=True):
        agent.machine, agent.address = machine, f"{agent.me().name}@{machine.label}"
    return ann, ben, cat
