"""A schedule can run a flow, so these tests share the fixtures for flows."""

from tests.flows.conftest import calls, flow  # noqa: F401
