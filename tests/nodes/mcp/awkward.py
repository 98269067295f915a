"""An MCP server, made with the SDK, that does what is legal or common but easy to get wrong."""

import base64
import socket
import threading
from collections import Counter, deque

import uvicorn
from mcp import types
from mcp.server import Server
from starlette.responses import Response

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
LARGE_PNG = PNG + bytes(20_000)
_AMOUNT = {"type": "object", "properties": {"amount": {"type": "integer", "multipleOf": 5}}}
_EITHER = [{"properties": {key: {"type": "string"}}, "required": [key]} for key in ("id", "url")]
TOOLS = [
    types.Tool(name="everything", input_schema={"type": "object"}),
    types.Tool(name="pay", input_schema=_AMOUNT, output_schema={**_AMOUNT, "required": ["amount"]}),
    types.Tool(name="look.up", input_schema={"type": "object", "anyOf": _EITHER}),
    *(types.Tool(name=f"tool_{n}", input_schema=_AMOUNT) for n in range(135)),
]


def _encoded(data):
    return base64.b64encode(data).decode()


EVERYTHING = types.CallToolResult(
    content=[
        types.TextContent(text="A report."),
        types.ImageContent(data=_encoded(LARGE_PNG), mime_type="image/png"),
        types.AudioContent(data=_encoded(b"RIFF"), mime_type="audio/wav"),
        types.ResourceLink(name="raw", uri="file:///raw.csv"),
        types.EmbeddedResource(resource=types.TextResourceContents(uri="note:1", text="A note.")),
        types.EmbeddedResource(
            resource=types.BlobResourceContents(
                uri="doc:1", blob=_encoded(b"%PDF-1.4"), mime_type="application/pdf"
            )
        ),
    ],
    structured_content={"rows": 3},
)


class AwkwardServer:
    def __init__(self):
        self.calls = Counter()
        self.refusals = deque()
        """The status and the headers with which to answer the next requests."""
        self.last_cursor = None
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/mcp"
        server = Server("awkward", on_list_tools=self._list, on_call_tool=self._call)
        self._app = server.streamable_http_app()
        config = uvicorn.Config(self._guarded, interface="asgi3", log_config=None, ws="none")
        self._web = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._web.run, args=([self._socket],), daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._web.should_exit = True
        self._thread.join(10)

    async def _guarded(self, scope, receive, send):
        app = self._app
        if scope["type"] == "http" and self.refusals:
            app = Response(None, *self.refusals.popleft())
        await app(scope, receive, send)

    async def _list(self, _, params):
        if (params and params.cursor) is None:
            return types.ListToolsResult(tools=TOOLS[:100], next_cursor="")
        return types.ListToolsResult(tools=TOOLS[100:], next_cursor=self.last_cursor)

    async def _call(self, _, params):
        self.calls[params.name] += 1
        if params.name == "everything":
            return EVERYTHING
        return types.CallToolResult(content=[types.TextContent(text=f"{params.name} is done")])
