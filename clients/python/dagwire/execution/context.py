"""An attempt's NodeContext, which checks, masks and reports what its handler says."""

import asyncio
import contextlib
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

from dagwire.authoring import NodeContext, NodeError, NodeInput
from dagwire.execution.files.access import FileAccess, FileReader
from dagwire.execution.files.store import FileStore
from dagwire.execution.limits import CHUNK_CHARS, ID_CHARS, AttemptLimits, over_limit
from dagwire.execution.masking import Secrets, StreamMask
from dagwire.execution.reports import (
    OVER_LIMIT,
    AttemptProgressed,
    AttemptSpent,
    AttemptStreamed,
    Job,
    Report,
    Usage,
)
from dagwire.execution.values import decode, quote, shorten
from dagwire.file_values import FileValue, Source

# Each report counts as at least this much, so that empty ones cannot fill the log either.
_REPORT_BYTES = 16
_MOST_SPENT = 10**12


class _SomeInputs(Mapping[str, NodeInput]):
    """Inputs of which some were too large to give. Only reading one of those fails."""

    def __init__(self, node_ids: list[str], given: dict[str, NodeInput]) -> None:
        self._node_ids = dict.fromkeys(node_ids)
        self._given = given

    def __getitem__(self, node_id: str) -> NodeInput:
        if node_id in self._node_ids and node_id not in self._given:
            raise NodeError(
                f"the output of {quote(node_id)} is over value_bytes: "
                "pass the parts that you need in params",
                reason="LIMIT_EXCEEDED",
                retryable=False,
            )
        return self._given[node_id]

    def __contains__(self, node_id: object) -> bool:
        return node_id in self._node_ids

    def __iter__(self) -> Iterator[str]:
        return iter(self._node_ids)

    def __len__(self) -> int:
        return len(self._node_ids)


class LocalContext(NodeContext):
    def __init__(
        self,
        run_id: str,
        launch: Job,
        report: Callable[[Report], None],
        limits: AttemptLimits,
        files: FileStore | None = None,
        committed: Callable[[str], Awaitable[object]] | None = None,
    ) -> None:
        """A context that only passes on another process's reports has no `files`."""
        self.run_id, self.node_id, self.attempt = run_id, launch.node_id, launch.attempt
        self.idempotent, self.has_cost_budget = launch.idempotent, launch.has_cost_budget
        self.traceparent, self.timeout = launch.traceparent, launch.timeout_ms / 1000 or None
        self.metadata: dict[str, Any] = {}
        self.cancelled = False
        self.closed = False
        """The attempt is over, so only usage is still reported."""
        self.inputs_unread = True
        self.reported_from_thread = False
        self._launch = launch
        self.report = report
        self._limits = limits
        self._files = files
        self._committed = committed
        self.loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._streamed = 0
        self._masks: dict[str, StreamMask] = {}

    @property
    def key(self) -> str:
        return self._launch.key

    @cached_property
    def inputs(self) -> Mapping[str, NodeInput]:
        self.inputs_unread = False
        given = self._launch.inputs()
        inputs = {
            node_id: NodeInput(decode(output), decode(metadata or "{}"))
            for node_id, (output, metadata) in given.items()
            if output != OVER_LIMIT
        }
        return inputs if len(inputs) == len(given) else _SomeInputs([*given], inputs)

    def progress(self, fraction: float | None = None, message: str = "") -> None:
        if fraction is not None and not 0 <= (fraction := float(fraction)) <= 1:
            raise ValueError(f"progress is a fraction from 0 to 1, not {fraction}")
        progressed = AttemptProgressed(self.node_id, self.attempt, fraction, self._count(message))
        self._on_loop(self._emit, progressed)

    def stream(self, text: str, channel: str = "output") -> None:
        channel = shorten(str(channel), 2 * ID_CHARS) or "output"
        self._on_loop(self.send_masked, channel, self._count(text))

    def spend(self, input_tokens: int = 0, output_tokens: int = 0, cost: float = 0) -> None:
        usage = Usage(int(input_tokens), int(output_tokens), float(cost))
        if not all(0 <= amount <= _MOST_SPENT for amount in usage):
            raise ValueError(f"what is spent must be from 0 to {_MOST_SPENT:,}, not {usage}")
        self._on_loop(self._emit_spent, AttemptSpent(self.node_id, self.attempt, usage))

    def open(self, file: FileValue) -> FileReader:
        return self._file_access().open(file)

    def save(self, data: Source, media_type: str | None = None) -> Any:
        return self._file_access().save(data, media_type)

    @property
    def secrets(self) -> Secrets | None:
        """The run's, for a built-in type that masks more than text."""
        return self._launch.secrets

    def mask(self, text: str) -> str:
        return secrets.mask(text) if (secrets := self._launch.secrets) else text

    async def drain(self) -> None:
        """Wait until what has been streamed is stored. A worker drops what it cannot send."""
        if self._committed:
            await self._committed(self.run_id)

    def send_masked(self, channel: str, text: str) -> None:
        """Stream text that has already been counted against the limit."""
        if secrets := self._launch.secrets:
            if channel not in self._masks:
                self._masks[channel] = StreamMask(secrets)
            text = self._masks[channel].feed(text)
        self._send(channel, text)

    def end_streams(self) -> None:
        """Send what was held back in case it began a secret."""
        for channel, mask in self._masks.items():
            self._send(channel, mask.finish())

    def _file_access(self) -> FileAccess:
        if not self._files:
            raise NodeError("this process cannot reach the namespace's files", retryable=False)
        return FileAccess(self._files, self.loop, lambda: self.cancelled)

    def _count(self, text: str) -> str:
        if not isinstance(text, str):
            raise TypeError(f"only text can be sent to watchers, not {type(text).__name__}")
        data = text.encode(errors="backslashreplace")
        self._streamed += max(len(data), _REPORT_BYTES)
        if self._streamed > (limit := self._limits.stream_bytes):
            message = over_limit("the streamed output", self._streamed, limit, "stream_bytes")
            raise NodeError(message, reason="LIMIT_EXCEEDED", retryable=False)
        return data.decode()

    def _on_loop(self, function: Callable[..., None], *arguments: Any) -> None:
        if threading.get_ident() == self._loop_thread:
            function(*arguments)
        else:
            self.reported_from_thread = True
            with contextlib.suppress(RuntimeError):  # The thread has outlived the loop.
                self.loop.call_soon_threadsafe(function, *arguments)

    def _emit(self, report: Report) -> None:
        if not self.closed:
            self.report(report)

    def _emit_spent(self, spent: AttemptSpent) -> None:
        self.report(spent)

    def _send(self, channel: str, text: str) -> None:
        """The chunks are of even size, since the server counts a tiny one as `_REPORT_BYTES`."""
        count = -(-len(text) // CHUNK_CHARS)
        for at in range(count):
            chunk = text[at * len(text) // count : (at + 1) * len(text) // count]
            self._emit(AttemptStreamed(self.node_id, self.attempt, channel, chunk))
