"""An MCP server's tools and their results, as the outputs of nodes."""

from functools import partial

from mcp import Client
from mcp.types import CallToolResult, ContentBlock, TextResourceContents, Tool

from dagwire.authoring import NodeContext, NodeError
from dagwire_server.base.limits import MCP_TOOL_PAGES
from dagwire_server.base.values import Json, quote
from dagwire_server.nodes.builtin import as_text, with_json
from dagwire_server.nodes.mcp.sessions import Sessions


class Tools:
    def __init__(self, sessions: Sessions, allowed: tuple[str, ...] | None) -> None:
        self._sessions = sessions
        self._allowed = allowed

    async def describe(self) -> list[Json]:
        return [
            {"name": t.name, "description": t.description or "", "parameters": t.input_schema}
            for t in await self._sessions.use(_list_tools)
            if self._allowed is None or t.name in self._allowed
        ]

    async def call(self, tool: str, arguments: Json, ctx: NodeContext) -> dict[str, Json]:
        report = partial(_report, ctx)
        result = await self._sessions.use(
            lambda client: client.call_tool(tool, arguments, progress_callback=report)
        )
        output = _output(result)
        if result.is_error:
            raise NodeError(output["text"] or f"the tool {quote(tool)} failed", output=output)
        return output


async def _list_tools(client: Client) -> list[Tool]:
    tools: list[Tool] = []
    cursor = None
    for _ in range(MCP_TOOL_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    message = f"the list of tools has over {MCP_TOOL_PAGES} pages"
    raise NodeError(message, reason="LIMIT_EXCEEDED", retryable=False)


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
