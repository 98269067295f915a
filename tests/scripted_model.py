"""A model on loopback that answers from a script, in OpenAI's and Anthropic's wire formats.

    with ScriptedModel() as model:
        server = start_server("--services", model.services_file(tmp_path))
        model.script(
            Reply(calls=[("search", {"q": "owls"}), ("search", "{bad json")]),
            Error(429, retry_after=1),
            "Owls hunt at night.",                 # short for Reply("Owls hunt at night.")
            {"risk": "low"},                       # short for a Reply with that JSON as its text
        )
        ...                                        # run a graph with `ai` or `agent` nodes
        assert model.requests[0].body["messages"][-1]["content"] == "Tell me about owls"

Each request takes the next step. Where nodes run in parallel, or are repeated after a crash, use
`model.answer(function)` instead: it gives the step for a `Request`, in that request's own thread,
so it may block. The services file has the providers `openai`, the default, and `anthropic`; a
reply uses 10 input and 5 output tokens, at 1 and 2 per token, so it costs 20.
"""

import itertools
import json
import re
import select
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEYS = {"openai": "scripted-openai-key", "anthropic": "scripted-anthropic-key"}

_CALL_NUMBERS = itertools.count(1)


@dataclass
class Reply:
    text: str = ""
    calls: Sequence[tuple] = ()
    """`(name, arguments)` or `(name, arguments, id)`. Text for arguments is sent as it is."""
    ending: str = "done"
    """Or `length`, `refusal`; or mid-stream `hang up`, `overloaded`, `stall`."""
    input_tokens: int = 10
    output_tokens: int = 5
    cached_tokens: int = 0
    """How many of the input tokens came from the provider's cache."""


@dataclass
class Error:
    status: int
    message: str = "scripted failure"
    retry_after: float | None = None
    code: str | None = None
    headers: dict = field(default_factory=dict)


@dataclass
class Events:
    """A stream written out in full, for what `Reply` cannot say."""

    events: list[dict]
    stalls: bool = False


@dataclass
class Raw:
    """A response that is no stream of events."""

    body: bytes
    status: int = 200
    headers: dict = field(default_factory=lambda: {"content-type": "application/json"})


@dataclass
class Request:
    path: str
    headers: dict[str, str]
    """By lower-case name."""
    body: dict
    abandoned: threading.Event = field(default_factory=threading.Event)
    """Set when the client hangs up on a reply that stalls."""

    @property
    def last(self):
        """The content of the last message."""
        return self.body["messages"][-1]["content"]


class ScriptedModel(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.closing = threading.Event()
        self.script()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def script(self, *steps):
        """Answer with these in turn, and forget the requests so far."""
        left = deque(steps)
        self.answer(lambda _: left.popleft() if left else Error(400, "the script has run out"))

    def answer(self, function):
        """Answer with `function(request)`, and forget the requests so far."""
        self.step_for, self.requests = function, []

    def services_file(self, folder, more=""):
        """Write the file for `--services`, with `more` TOML at its end, and give its path."""
        text = 'default_model = "openai/scripted"\n'
        for name, base_url in ("openai", f"{self.url}/v1"), ("anthropic", self.url):
            text += (
                f'[providers.{name}]\nbase_url = "{base_url}"\nkey = "{KEYS[name]}"\n'
                "prices.scripted = {input = 1e6, output = 2e6, cached_input = 1e5}\n"
            )
        path = folder / "services.toml"
        path.write_text(text + more)
        return path


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request = Request(self.path, {k.lower(): v for k, v in self.headers.items()}, body)
        self.server.requests.append(request)
        step = self.server.step_for(request)
        with suppress(ConnectionError):
            if isinstance(step, Error):
                self._refuse(step)
            elif isinstance(step, Raw):
                self._begin(step.status, step.headers)
                self.wfile.write(step.body)
            elif isinstance(step, Events):
                self._stream(step.events)
                if step.stalls:
                    self._stall(request)
            else:
                reply = step if isinstance(step, Reply) else Reply(_as_text(step))
                self._stream((_anthropic if "/messages" in self.path else _openai)(reply))
                if reply.ending == "stall":
                    self._stall(request)

    def _stall(self, request):
        while not (self.server.closing.is_set() or request.abandoned.is_set()):
            if select.select([self.connection], [], [], 0.1)[0]:
                request.abandoned.set()

    def log_message(self, *_):
        pass

    def _refuse(self, error):
        wait = {} if error.retry_after is None else {"retry-after": error.retry_after}
        self._begin(error.status, {"content-type": "application/json", **wait, **error.headers})
        detail = {"type": error.code, "code": error.code, "message": error.message}
        self.wfile.write(json.dumps({"type": "error", "error": detail}).encode())

    def _stream(self, events):
        self._begin(200, {"content-type": "text/event-stream"})
        for event in events:
            name = (
                f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            )
            self.wfile.write(f"{name}data: {_as_text(event)}\n\n".encode())

    def _begin(self, status, headers):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()


def _as_text(value):
    return value if isinstance(value, str) else json.dumps(value)


def _pieces(value):
    return re.findall(r"\S+\s*|\s+", _as_text(value))


def _calls(reply):
    for name, arguments, *given in reply.calls:
        yield given[0] if given else f"call_{next(_CALL_NUMBERS)}", name, _pieces(arguments)


def _openai(reply):
    def chunk(finish_reason=None, **delta):
        return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    yield chunk(role="assistant", content="")
    for piece in _pieces(reply.text):
        yield chunk(refusal=piece) if reply.ending == "refusal" else chunk(content=piece)
    for index, (call_id, name, pieces) in enumerate(_calls(reply)):
        function = {"name": name, "arguments": ""}
        yield chunk(tool_calls=[{"index": index, "id": call_id, "function": function}])
        for piece in pieces:
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
    if reply.ending == "overloaded":
        yield {"error": {"type": "server_error", "message": "Overloaded"}}
    reasons = {"done": "tool_calls" if reply.calls else "stop", "refusal": "stop"}
    if reason := {**reasons, "length": "length"}.get(reply.ending):
        yield chunk(reason)
        usage = {
            "prompt_tokens": reply.input_tokens,
            "completion_tokens": reply.output_tokens,
            "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
        }
        yield {"choices": [], "usage": usage}
        yield "[DONE]"


def _anthropic(reply):
    def block(index, start, kind, key, pieces):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for piece in pieces:
            delta = {"type": kind, key: piece}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}

    usage = {
        "input_tokens": reply.input_tokens - reply.cached_tokens,
        "cache_read_input_tokens": reply.cached_tokens,
        "output_tokens": 1,
    }
    message = {"type": "message", "role": "assistant", "content": [], "usage": usage}
    yield {"type": "message_start", "message": message}
    yield {"type": "ping"}
    if reply.text:
        yield from block(0, {"type": "text", "text": ""}, "text_delta", "text", _pieces(reply.text))
    for index, (call_id, name, pieces) in enumerate(_calls(reply), 1 if reply.text else 0):
        start = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
        yield from block(index, start, "input_json_delta", "partial_json", pieces)
    if reply.ending == "overloaded":
        yield {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    reasons = {"done": "tool_use" if reply.calls else "end_turn", "refusal": "refusal"}
    if reason := {**reasons, "length": "max_tokens"}.get(reply.ending):
        usage = {"output_tokens": reply.output_tokens}
        yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
        yield {"type": "message_stop"}
