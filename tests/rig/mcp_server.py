"""An MCP server with tools that misbehave. With the argument `http`, it prints its URL and serves there."""

import os
import socket
import subprocess
import sys
from typing import Annotated

import anyio
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from pydantic import Field

server = MCPServer("rig")


@server.tool()
def pids() -> dict[str, int]:
    """Give its own pid, and that of a process that it detaches."""
    sleep = [sys.executable, "-c", "import time; time.sleep(300)"]
    quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    return {"own": os.getpid(), "child": subprocess.Popen(sleep, start_new_session=True, **quiet).pid}


@server.tool()
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool()
def header(name: str, context: Context) -> str:
    return context.request_context.request.headers[name]


@server.tool()
def letters(text: str) -> Annotated[str, Field(json_schema_extra={"pattern": r"^\p{L}+$"})]:
    return text


@server.tool()
def crash_once() -> str:
    if not os.path.exists("crashed"):
        open("crashed", "w").close()
        print("Out of luck", file=sys.stderr, flush=True)
        os._exit(1)
    return "fine"


@server.tool()
async def hang() -> str:
    with open("hanging.new", "w") as file:
        file.write(str(os.getpid()))
    os.replace("hanging.new", "hanging")
    await anyio.sleep_forever()


if __name__ == "__main__":
    if sys.argv[1:] == ["http"]:
        listening = socket.create_server(("127.0.0.1", 0))
        print(f"http://127.0.0.1:{listening.getsockname()[1]}/mcp", flush=True)
        uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listening])
    else:
        print("A banner, which is not JSON", flush=True)
        server.run()
