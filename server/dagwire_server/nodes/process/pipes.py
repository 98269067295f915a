"""A child's standard streams, served by the event loop."""

import asyncio
import codecs
import os
import subprocess
from typing import IO

from dagwire.authoring import NodeContext, NodeError
from dagwire_server.base.limits import KIB, Limits
from dagwire_server.nodes.builtin import check_size

_READ_BYTES = 64 * KIB
_Decoder = codecs.getincrementaldecoder("utf-8")


class _Channel:
    def __init__(self, name: str, pipe: IO[bytes]) -> None:
        self.name = name
        self.pipe = pipe
        self.decoder = _Decoder(errors="replace")
        self.chunks: list[bytes] = []


class Pipes:
    """Feeds stdin, and both streams and keeps stdout and stderr."""

    def __init__(
        self, process: subprocess.Popen[bytes], stdin: bytes, ctx: NodeContext, limits: Limits
    ) -> None:
        assert process.stdout and process.stderr
        self._loop = asyncio.get_running_loop()
        self._ctx = ctx
        self._limits = limits
        self._size = 0
        self._channels = _Channel("stdout", process.stdout), _Channel("stderr", process.stderr)
        self._stdin = process.stdin
        self._unsent = memoryview(stdin)
        self.ended: asyncio.Future[None] = self._loop.create_future()
        """Done when both outputs have ended, or there is an `error`."""
        self.error: NodeError | None = None

        for channel in self._channels:
            os.set_blocking(channel.pipe.fileno(), False)
            self._loop.add_reader(channel.pipe.fileno(), self._read, channel)
        if self._stdin:
            os.set_blocking(self._stdin.fileno(), False)
            self._loop.add_writer(self._stdin.fileno(), self._write, self._stdin)

    def collect(self) -> tuple[bytes, bytes]:
        """All of stdout and of stderr, with what is still in the pipes."""
        for channel in self._channels:
            while not channel.pipe.closed and self._read(channel):
                pass
        if self.error:
            raise self.error
        stdout, stderr = (b"".join(channel.chunks) for channel in self._channels)
        return stdout, stderr

    def close(self) -> None:
        self._close_stdin()
        for channel in self._channels:
            self._close_output(channel)

    def _read(self, channel: _Channel) -> bool:
        """Take one chunk, and say whether there was one."""
        try:
            data = os.read(channel.pipe.fileno(), _READ_BYTES)
        except BlockingIOError:
            return False
        self._size += len(data)
        try:
            check_size("the size of the output so far", self._size, self._limits)
            channel.chunks.append(data)
            if text := channel.decoder.decode(data, final=not data):
                self._ctx.stream(text, channel.name)
        except NodeError as error:
            self.error = error
            self.close()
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
        if all(each.pipe.closed for each in self._channels):
            self.ended.set_result(None)
