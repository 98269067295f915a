"""An MCP server's tools and their results, as the outputs of nodes."""

import asyncio
import base64
from contextlib import suppress
from functools import partial

from mcp import Client
from mcp.shared.exceptions import MCPError
from mcp.types import INVALID_PARAMS, CallToolResult, ContentBlock, TextResourceContents, Tool
from pydantic import ValidationError

from dagwire.authoring import NodeContext, NodeError
from dagwire_server.base.limits import MCP_TOOL_PAGES
from dagwire_server.base.values import Json, quote, shorten
from dagwire_server.graph.json_schema import InvalidSchemaError, Schema
from dagwire_server.nodes.builtin import as_text, with_json
from dagwire_server.nodes.mcp.sessions import Sessions


class Tools:
    def __init__(self, sessions: Sessions, allowed: tuple[str, ...] | None) -> None:
        self._sessions = sessions
        self._allowed = allowed
        self._output_schemas: dict[str, Json] | None = None
        self._first_listing = asyncio.Lock()

    async def describe(self) -> list[Json]:
        tools = await self._sessions.use(_list_tools)
        self._output_schemas = {tool.name: tool.output_schema for tool in tools}
        return [
            {"name": t.name, "description": t.description or "", "parameters": t.input_schema}
            for t in tools
            if self._allowed is None or t.name in self._allowed
        ]

    async def call(
        self, tool: str, arguments: Json, ctx: NodeContext, inline_bytes: int
    ) -> dict[str, Json]:
        """Once the tool has answered, only its own error result invites another attempt."""
        schema = await self._output_schema(tool)
        report = partial(_report, ctx)
        try:
            result = await self._sessions.use(
                lambda client: client.call_tool(tool, arguments, progress_callback=report)
            )
        except ValidationError as error:
            message = f"the tool {quote(tool)} ran, but its result is not MCP's: {error}"
            raise NodeError(shorten(message), reason="INVALID_OUTPUT", retryable=False) from None
        output = _output(result)
        for block in output["content"]:
            await _store_binary(block, ctx, inline_bytes)
        if result.is_error:
            raise NodeError(output["text"] or f"the tool {quote(tool)} failed", output=output)
        if mismatch := _mismatch(result, schema):
            ctx.metadata["schema_mismatch"] = mismatch
        return output

    async def _output_schema(self, tool: str) -> Json:
        """Listed before the call, so that a failure to list cannot undo a finished one."""
        async with self._first_listing:
            if self._output_schemas is None:
                with suppress(ValidationError, _TooManyPagesError):
                    await self.describe()
                self._output_schemas = self._output_schemas or {}
        return self._output_schemas.get(tool)


class _TooManyPagesError(NodeError):
    pass


async def _list_tools(client: Client) -> list[Tool]:
    """An empty cursor is a cursor, but some servers give it for the end, and then start again."""
    tools: dict[str, Tool] = {}
    cursor: str | None = None
    followed: set[str | None] = set()
    for _ in range(MCP_TOOL_PAGES):
        followed.add(cursor)
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            if cursor != "" or error.code != INVALID_PARAMS:
                raise
            return [*tools.values()]
        tools |= {tool.name: tool for tool in page.tools}
        if (cursor := page.next_cursor) in followed:
            return [*tools.values()]
    message = f"the list of tools has over {MCP_TOOL_PAGES} pages"
    raise _TooManyPagesError(message, reason="LIMIT_EXCEEDED", retryable=False)


async def _report(
    ctx: NodeContext, progress: float, total: float | None, message: str | None
) -> None:
    ctx.progress(progress / total if total and 0 <= progress <= total else None, message or "")


def _output(result: CallToolResult) -> dict[str, Json]:
    text = "\n".join(filter(None, map(_text_of, result.content)))
    blocks = [b.model_dump(mode="json", by_alias=True, exclude_none=True) for b in result.content]
    if (structured := result.structured_content) is None:
        return with_json({"text": text, "content": blocks}, text)
    return {"text": text or as_text(structured), "content": blocks, "json": structured}


def _text_of(block: ContentBlock) -> str:
    if block.type == "resource" and isinstance(block.resource, TextResourceContents):
        return block.resource.text
    return block.text if block.type == "text" else ""


async def _store_binary(block: Json, ctx: NodeContext, inline_bytes: int) -> None:
    """Puts a file in place of a block's base64, if that is large."""
    holder, key = (block["resource"], "blob") if block["type"] == "resource" else (block, "data")
    if not isinstance(text := holder.get(key), str) or len(text) <= inline_bytes:
        return
    try:
        data = base64.b64decode(text)
    except ValueError:
        return
    if len(data) > inline_bytes:
        try:
            holder[key] = await ctx.save(data, holder.get("mimeType", "application/octet-stream"))
        except NodeError as error:
            if not error.retryable:
                raise


def _mismatch(result: CallToolResult, schema: Json) -> str:
    if schema is None:
        return ""
    if "structured_content" not in result.model_fields_set:
        return "the tool has an output schema, but gave no structured content"
    try:
        mismatches = Schema(schema, from_plan=True).mismatches(result.structured_content)
    except InvalidSchemaError:
        return ""
    return shorten("; ".join(mismatch.describe("json") for mismatch in mismatches))
