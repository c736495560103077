from tests.flows.conftest import flow, settings  # noqa: F401
from tests.rpc.conftest import broker, end_orphaned_steps, machine, web  # noqa: F401
