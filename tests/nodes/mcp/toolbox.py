"""An MCP server with awkward tools: on stdio, or over HTTP on the socket that argv[1] numbers."""

import os
import socket
import sys

import uvicorn
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("toolbox", log_level="ERROR")


@server.tool()
def about() -> dict[str, object]:
    return {"pid": os.getpid(), "env": dict(os.environ)}


@server.tool()
def authorization(ctx: Context) -> dict[str, bool]:
    return {"right": ctx.request_context.request.headers["authorization"] == "Bearer toolbox-key"}


@server.tool(structured_output=False)
async def repeat(text: str, times: int, ctx: Context) -> str:
    await ctx.report_progress(1, 4, "repeating")
    return text * times


@server.tool()
def crash() -> None:
    print("out of cheese", file=sys.stderr, flush=True)
    os._exit(3)


if __name__ == "__main__":
    if sys.argv[1:]:
        config = uvicorn.Config(server.streamable_http_app(), log_level="error")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
    else:
        print("a banner, where none belongs", flush=True)
        server.run()
