"""The tools as an MCP server on stdio."""

import asyncio
import inspect
from importlib.metadata import version
from typing import Any, TextIO

import anyio
import msgspec
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

import dagwire
from dagwire_cli.assistant import guide, reports
from dagwire_cli.assistant.engines import Engine
from dagwire_cli.assistant.tools import LONGEST_WAIT_SECONDS, TOOLS, Tool
from dagwire_cli.assistant.truncation import to_text

_CALL_SECONDS = LONGEST_WAIT_SECONDS + 10
"""Many hosts give up on a call after a minute, and their model then learns nothing."""
_ANNOTATIONS = {
    "reads": types.ToolAnnotations(read_only_hint=True, open_world_hint=False),
    "starts": types.ToolAnnotations(
        read_only_hint=False, destructive_hint=True, idempotent_hint=False, open_world_hint=True
    ),
    # A cancel starts the `finally` nodes, which can reach whatever any node can.
    "stops": types.ToolAnnotations(
        read_only_hint=False, destructive_hint=True, idempotent_hint=True, open_world_hint=True
    ),
}


class _Input(anyio.AsyncFile[str]):
    """The SDK's own reader cannot be cancelled, so a signal would wait for the host's next line."""

    async def readline(self) -> str:
        return await anyio.to_thread.run_sync(self.wrapped.readline, abandon_on_cancel=True)


async def serve(engine: Engine, stdin: TextIO, stdout: TextIO) -> None:
    """Until the host closes stdin."""

    async def list_tools(context: ServerRequestContext[Any], _: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_describe(name, tool) for name, tool in TOOLS.items()])

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if params.name not in TOOLS:
            message = f"unknown tool: {to_text(params.name)} (available: {', '.join(TOOLS)})"
            raise MCPError(types.INVALID_PARAMS, message)
        listens = "progress_token" in (context.meta or {})
        try:
            # Models write null for an argument that they mean to leave out.
            given = {name: v for name, v in (params.arguments or {}).items() if v is not None}
            tool = msgspec.convert(given, TOOLS[params.name], strict=False)
            async with asyncio.timeout(_CALL_SECONDS):
                notify = context.session.report_progress if listens else None
                return _result(await tool.call(engine, notify))
        except msgspec.ValidationError as error:
            arguments = ", ".join(TOOLS[params.name].__struct_fields__) or "none"
            return _refusal("INVALID_ARGUMENTS", f"{error} (its arguments: {arguments})")
        except dagwire.InvalidGraphError as error:
            report = reports.faults(engine, error.faults, complete=error.complete)
            return _result(report, is_error=True)
        except dagwire.DagwireError as error:
            return _refusal(error.reason, error.message)
        except TimeoutError:
            return _refusal(
                "UNAVAILABLE",
                f"the engine did not answer in {_CALL_SECONDS} seconds. A change may still have "
                "been made: look with list_runs or get_run before you send it again",
            )

    server = Server(
        "dagwire",
        version=version("dagwire"),
        instructions=f"{guide.INSTRUCTIONS} {engine.lifetime}",
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    async with stdio_server(_Input(stdin), anyio.wrap_file(stdout)) as (requests, responses):
        await server.run(requests, responses, server.create_initialization_options())


def _describe(name: str, tool: type[Tool]) -> types.Tool:
    schema = msgspec.json.schema(tool)["$defs"][tool.__name__]
    return types.Tool(
        name=name,
        title=name.replace("_", " ").capitalize(),
        description=inspect.getdoc(tool),
        input_schema={key: schema[key] for key in schema if key not in ("title", "description")},
        annotations=_ANNOTATIONS[tool.effect],
    )


def _refusal(reason: str, message: str) -> types.CallToolResult:
    return _result({"reason": reason, "message": message}, is_error=True)


def _result(answer: reports.Report | str, *, is_error: bool = False) -> types.CallToolResult:
    """Text alone: a host that is given structured content as well may show its model both."""
    text = answer if isinstance(answer, str) else to_text(answer)
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=is_error)
