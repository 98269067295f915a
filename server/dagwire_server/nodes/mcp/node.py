"""The `mcp` type: its schemas and its review."""

from contextlib import AsyncExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from dagwire.authoring import NodeContext
from dagwire_server.base.limits import Limits
from dagwire_server.base.values import Json
from dagwire_server.graph.catalogue import TypeInfo
from dagwire_server.nodes.ai.schemas import TOOL
from dagwire_server.nodes.builtin import (
    Builtin,
    ObjectionError,
    check_size_with_json,
    described,
    known,
    object_schema,
    review_by,
)
from dagwire_server.nodes.extras import missing_extra, on_first_use
from dagwire_server.nodes.process.supervisor import Supervisor
from dagwire_server.nodes.services import Services, check_listed

if TYPE_CHECKING:
    from dagwire_server.nodes.mcp.tools import Tools

_INLINE_BYTES = 2**20

_MCP = TypeInfo(
    name="mcp",
    uses_service_keys=True,
    waits_on_network=True,
    description="Call a tool of an MCP server, or list its tools.",
    params_schema=object_schema(
        ["server"],
        server=described("string", "A server that the operator has named."),
        tool=described("string", "The tool to call. Without it, tools are listed.", minLength=1),
        arguments=described("object", "The tool's arguments."),
        inline_bytes=described(
            "integer", "Larger binary content is given as a file. Default 1 MiB.", minimum=0
        ),
    ),
    output_schema=object_schema(
        text=described("string", "The text of the result."),
        content=described("array", "The result's blocks, as MCP defines them."),
        json=described(None, "The structured content, or else the text, parsed, if it is JSON."),
        tools=described("array", "Without tool, this alone.", items=TOOL),
    ),
    only_reads=lambda params: isinstance(params, dict) and "tool" not in params,
)


def mcp_type(
    services: Services, supervisor: Supervisor, limits: Limits, resources: AsyncExitStack
) -> Builtin:
    @on_first_use
    def tools_of(name: str) -> Tools:
        from dagwire_server.nodes.mcp.sessions import Sessions
        from dagwire_server.nodes.mcp.tools import Tools

        sessions = Sessions(name, services.server(name), supervisor, limits)
        resources.push_async_callback(sessions.close)
        return Tools(sessions, services.server(name).tools)

    def check(params: Json) -> None:
        if "arguments" in params and "tool" not in params:
            raise ObjectionError("tool", "arguments are given, but no tool", "name the tool")
        if (name := known(params, "server")) is not None:
            server = services.server(name)
            if tool := known(params, "tool"):
                check_listed("tool", tool, server.tools)

    async def run(ctx: NodeContext) -> Json:
        tools = await tools_of(ctx.params["server"])
        if "tool" not in ctx.params:
            return {"tools": await tools.describe()}
        arguments = ctx.params.get("arguments", {})
        inline_bytes = ctx.params.get("inline_bytes", _INLINE_BYTES)
        output = await tools.call(ctx.params["tool"], arguments, ctx, inline_bytes)
        check_size_with_json(output, "the result", limits)
        return output

    offer = f" Servers: {', '.join(services.mcp)}." if services.mcp else ""
    info = replace(
        _MCP,
        description=_MCP.description + offer,
        review=review_by(check),
        disabled_reason=missing_extra("mcp", "mcp"),
    )
    return Builtin(info, run)
