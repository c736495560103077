"""The official MCP client against a real `tenfour mcp`."""

import json
import os
import re
from contextlib import asynccontextmanager

import anyio
import pytest
from mcp import Client, StdioServerParameters
from mcp_types.version import LATEST_HANDSHAKE_VERSION, LATEST_MODERN_VERSION

from tenfour import Refused
from tests.rig.sealed import TENFOUR
from tests.rig.waiting import eventually

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@asynccontextmanager
async def client(mode="auto"):
    server = StdioServerParameters(command=str(TENFOUR), args=["mcp", "--as", "guest"], env=dict(os.environ))
    async with Client(server, mode=mode) as connected:
        yield connected


@pytest.mark.parametrize(
    ("mode", "version"), [("auto", LATEST_MODERN_VERSION), ("legacy", LATEST_HANDSHAKE_VERSION)]
)
async def test_every_tool_works_for_an_unknown_client(alice, shop, mode, version):
    async with client(mode) as guest:
        assert guest.protocol_version == version
        used = set()

        async def use(tool, **arguments):
            used.add(tool)
            result = await guest.call_tool(tool, arguments)
            assert not result.is_error, result
            return result.content[0].text

        assert "You are guest" in guest.instructions
        assert len(guest.instructions) < 800
        assert "role: tests" in await use("peer_profile", role="tests")
        assert "alice" in await use("peer_list_agents")
        assert "#ops" in await use("peer_channel", action="join", channel="ops")
        assert "Reserved" in await use("peer_reserve", paths=["src"])
        assert [each.path for each in alice.reservations()] == [f"{shop}/src/"]

        asked = alice.ask("guest", "ready?", wait=False)
        assert "cannot be woken" in asked.receipts[0].detail
        assert "You have 1 unread" in await use("peer_send_message", target="alice", message="hello")
        assert re.search(rf"alice: ready\?\n.*{asked.id}", await use("peer_read_inbox"))
        eventually(lambda: alice.show(asked.id).receipts[0].state == "delivered")
        await use("peer_request", action="complete", id=asked.id, message="yes")
        assert [message.body for message in alice.read()] == ["hello", "yes"]

        no_run = await guest.call_tool("peer_flow", {"action": "status"})
        assert no_run.content[0].text == "You have started no run."
        used.add("peer_flow")
        assert "The board is empty." in await use("peer_project")

        wrong = await guest.call_tool("peer_send_message", {"target": "alcie", "message": "x"})
        assert (wrong.is_error, "Did you mean alice" in wrong.content[0].text) == (True, True)

        tools = (await guest.list_tools()).tools
        assert {tool.name for tool in tools} == used
        hints = {tool.name: tool.annotations for tool in tools}
        assert hints.pop("peer_flow") is None
        assert [name for name, hint in hints.items() if hint.read_only_hint] == ["peer_list_agents"]
        listed = [tool.model_dump(by_alias=True, exclude_none=True) for tool in tools]
        assert len(json.dumps(listed, separators=(",", ":"))) < 5_000
    eventually(lambda: alice.reservations() == [])


async def test_a_cancelled_call_stops_waiting_and_loses_no_mail(alice, shop):
    alice.reserve("src")
    async with client() as guest:
        async with anyio.create_task_group() as calls:
            calls.start_soon(guest.call_tool, "peer_read_inbox", {"wait": 200})
            calls.start_soon(guest.call_tool, "peer_reserve", {"paths": ["src"], "wait": 200})
            await anyio.to_thread.run_sync(eventually, lambda: len(alice.reservations()) == 2)
            calls.cancel_scope.cancel()
        await anyio.to_thread.run_sync(eventually, lambda: len(alice.reservations()) == 1)
        alice.send("guest", "after the cancel")
        assert "after the cancel" in (await guest.call_tool("peer_read_inbox", {"wait": 60})).content[0].text


async def test_a_damaged_store_is_explained_by_each_call(home):
    home.mkdir()
    (home / "tenfour.db").write_text("junk" * 100)
    async with client() as guest:
        result = await guest.call_tool("peer_list_agents", {})
        assert (result.is_error, "is damaged" in result.content[0].text) == (True, True)


async def test_an_interrupt_reaches_a_client_only_as_mail(person):
    async with client() as guest:
        await guest.call_tool("peer_list_agents", {})
        with pytest.raises(Refused, match="cannot be stopped"):
            person.interrupt("guest")
        assert person.interrupt("guest", "Leave the schema alone.").how == "message_only"
        assert "Leave the schema alone." in (await guest.call_tool("peer_read_inbox", {})).content[0].text
