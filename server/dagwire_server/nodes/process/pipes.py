"""A child's standard streams, served by the event loop."""

import asyncio
import codecs
import os
import subprocess
from collections.abc import Callable, Coroutine
from tempfile import SpooledTemporaryFile
from typing import IO, Any, NamedTuple, cast

from dagwire.authoring import NodeContext, NodeError
from dagwire.execution.context import LocalContext
from dagwire.file_values import FileValue, OpenFile
from dagwire_server.base.limits import KIB, Limits
from dagwire_server.nodes.builtin import check_size
from dagwire_server.nodes.large_data import UNRESERVED_BYTES, check_fits_value
from dagwire_server.nodes.process import file_pipes

LINGER_SECONDS = 0.25
"""How long a command's helpers, such as a `tee`, may go on writing once it has exited."""

_READ_BYTES = 64 * KIB
_Decoder = codecs.getincrementaldecoder("utf-8")


class Streams(NamedTuple):
    stdin: bytes | OpenFile
    stdout_media_type: str | None
    """If it is given, stdout is saved as a file, and is not streamed."""


class _Channel:
    def __init__(self, name: str, pipe: IO[bytes]) -> None:
        self.name = name
        self.pipe = pipe
        self.decoder = _Decoder(errors="replace")
        # A command may run for hours, which is too long to hold memory that others wait for.
        self.kept = SpooledTemporaryFile(UNRESERVED_BYTES)  # noqa: SIM115


class Pipes:
    """Feeds stdin, and both streams and keeps stdout and stderr."""

    def __init__(
        self,
        process: subprocess.Popen[bytes],
        exited: asyncio.Future[int],
        streams: Streams,
        ctx: NodeContext,
        limits: Limits,
        window: Callable[[], int],
    ) -> None:
        """Once `window()` bytes have been streamed, the child waits until they are stored."""
        assert process.stdout and process.stderr
        self._loop = asyncio.get_running_loop()
        self._ctx = ctx
        self._limits = limits
        self._window = window
        self._drained_size = 0
        self._has_exited = False
        self._draining: asyncio.Task[None] | None = None
        self._stdin = process.stdin
        self._stdout = _Channel("stdout", process.stdout)
        self._stderr = _Channel("stderr", process.stderr)
        self._read_here = (
            [self._stderr] if streams.stdout_media_type else [self._stdout, self._stderr]
        )
        self._transfers: set[asyncio.Task[None]] = set()
        self._saving: asyncio.Task[None] | None = None
        self._file: FileValue | None = None
        self._ended: asyncio.Future[None] = self._loop.create_future()
        self.size = 0
        """Of what `collect` will hold in memory."""
        self.failure: asyncio.Future[Exception] = self._loop.create_future()

        for channel in self._read_here:
            os.set_blocking(channel.pipe.fileno(), False)
            self._loop.add_reader(channel.pipe.fileno(), self._read, channel)
        if streams.stdout_media_type:
            self._saving = self._transfer(self._save(exited, streams.stdout_media_type))
        if self._stdin and isinstance(streams.stdin, bytes):
            self._unsent = memoryview(streams.stdin)
            os.set_blocking(self._stdin.fileno(), False)
            self._loop.add_writer(self._stdin.fileno(), self._write, self._stdin)
        elif self._stdin and not isinstance(streams.stdin, bytes):
            self._transfer(self._feed(self._stdin, streams.stdin))

    async def wait_for_rest(self) -> None:
        """The child has exited. This waits for what is left of its output."""
        self._has_exited = True
        for pending, seconds in [
            (self._draining, None),
            (self._ended, LINGER_SECONDS),
            (self._saving, None),
        ]:
            if pending and not pending.done():
                endings: list[asyncio.Future[Any]] = [pending, self.failure]
                await asyncio.wait(endings, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)

    def collect(self) -> tuple[bytes | FileValue, bytes]:
        """All of stdout and of stderr, with what is still in the pipes."""
        for channel in self._read_here:
            while not channel.pipe.closed and self._read(channel):
                pass
        if self.failure.done():
            raise self.failure.result()
        for channel in self._read_here:
            channel.kept.seek(0)
        return self._file or self._stdout.kept.read(), self._stderr.kept.read()

    async def aclose(self) -> None:
        try:
            if running := [task for task in self._transfers if task.cancel()]:
                await asyncio.wait(running)
        finally:
            self._close_stdin()
            for channel in self._stdout, self._stderr:
                self._close_output(channel)
                channel.kept.close()

    def _transfer(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def note_failure(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and isinstance(error := task.exception(), Exception):
                self._fail(error)

        self._transfers.add(task := self._loop.create_task(work))
        task.add_done_callback(self._transfers.discard)
        task.add_done_callback(note_failure)
        return task

    async def _drain(self) -> None:
        for channel in self._read_here:
            if not channel.pipe.closed:
                self._loop.remove_reader(channel.pipe.fileno())
        await cast(LocalContext, self._ctx).drain()
        self._drained_size, self._draining = self.size, None
        for channel in self._read_here:
            if not channel.pipe.closed:
                self._loop.add_reader(channel.pipe.fileno(), self._read, channel)

    async def _feed(self, stdin: IO[bytes], file: OpenFile) -> None:
        await file_pipes.feed(stdin, file)
        self._close_stdin()

    async def _save(self, exited: asyncio.Future[int], media_type: str) -> None:
        chunks = file_pipes.drain(self._stdout.pipe, exited, LINGER_SECONDS)
        self._file = await self._ctx.save(chunks, media_type)

    def _fail(self, error: Exception) -> None:
        """Stdin stays open, or the child would take a part of its input for the whole."""
        if not self.failure.done():
            self.failure.set_result(error)
        for channel in self._read_here:
            self._close_output(channel)

    def _read(self, channel: _Channel) -> bool:
        """Take one chunk, and say whether there was one."""
        try:
            data = os.read(channel.pipe.fileno(), _READ_BYTES)
        except BlockingIOError:
            return False
        self.size += len(data)
        # A pause after the exit would use up the time that the child's helpers have.
        is_ahead = self.size - self._drained_size >= self._window()
        if is_ahead and not (self._draining or self._has_exited):
            self._draining = self._transfer(self._drain())
        try:
            if channel is self._stdout:
                check_fits_value(
                    "the size of the output so far", self.size, self._limits, "encoding"
                )
            else:
                check_size("the size of the output so far", self.size, self._limits)
            channel.kept.write(data)
            if text := channel.decoder.decode(data, final=not data):
                self._ctx.stream(text, channel.name)
        except NodeError as error:
            self._fail(error)
        except OSError as error:
            self._fail(NodeError(f"cannot keep the output in a temporary file: {error.strerror}"))
        if not data:
            self._close_output(channel)
        return bool(data)

    def _write(self, stdin: IO[bytes]) -> None:
        try:
            self._unsent = self._unsent[os.write(stdin.fileno(), self._unsent) :]
        except BlockingIOError:
            return
        except BrokenPipeError:  # A command need not read all of its input.
            self._unsent = self._unsent[:0]
        if not self._unsent:
            self._close_stdin()

    def _close_stdin(self) -> None:
        if self._stdin and not self._stdin.closed:
            self._loop.remove_writer(self._stdin.fileno())
            self._stdin.close()

    def _close_output(self, channel: _Channel) -> None:
        if channel.pipe.closed:
            return
        self._loop.remove_reader(channel.pipe.fileno())
        channel.pipe.close()
        if not self._ended.done() and all(each.pipe.closed for each in self._read_here):
            self._ended.set_result(None)
