"""A crew's work is a run of a flow, so these tests share the fixtures for flows."""

from tests.flows.conftest import calls, flow, settings, web  # noqa: F401
