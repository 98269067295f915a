"""The executor's client of the fork server, which it starts when it first needs a process."""

import asyncio
import contextlib
import logging
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from dagwire.execution.errors import SetupError
from dagwire.execution.frames import FrameReader, describe_exit, kill_group
from dagwire.execution.isolation.logs import log_forwarded
from dagwire.execution.isolation.messages import Exited, Forked, NotForked, Setup

_REQUESTS_IN_FLIGHT = 16
"""Few enough never to fill the socket."""


class Process(NamedTuple):
    pid: int
    exit_code: asyncio.Future[int]


class ForkServer:
    """Once it has ended, so have its processes, and another must take its place."""

    def __init__(self, plugins: Sequence[str]) -> None:
        self._setup = Setup(tuple(plugins), sys.path, dict(os.environ))
        self._requests, self._its_requests = socket.socketpair()
        self._turns = asyncio.Semaphore(_REQUESTS_IN_FLIGHT)
        self._asked: deque[asyncio.Future[Process]] = deque()
        self._running: dict[int, Process] = {}
        self._problem = ""
        self._task = asyncio.create_task(self._run())

    @property
    def has_ended(self) -> bool:
        return self._task.done()

    async def fork(self, channel: socket.socket, files: socket.socket) -> Process:
        """The new process gets both sockets. Raises `SetupError` or `OSError`."""
        async with self._turns:
            if self.has_ended:
                raise SetupError(self._problem)
            with contextlib.suppress(ConnectionError):  # It has died, and `_run` will say why.
                socket.send_fds(self._requests, [b"+"], [channel.fileno(), files.fileno()])
            answer: asyncio.Future[Process] = asyncio.Future()
            self._asked.append(answer)
            return await answer

    async def _run(self) -> None:
        try:
            code = await self._serve()
            self._problem = self._problem or f"the fork server {describe_exit(code)}"
        except OSError as error:
            self._problem = str(error)
        finally:
            self._requests.close()
            while self._asked:
                self._answer(NotForked(self._problem))
            for process in self._running.values():
                kill_group(process.pid)
                process.exit_code.set_result(-signal.SIGKILL)

    async def _serve(self) -> int:
        replies, its_replies = socket.socketpair()
        with self._its_requests, its_replies:
            numbers = self._its_requests.fileno(), its_replies.fileno()
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", str(__package__), *map(str, numbers)],
                stdin=subprocess.PIPE,
                pass_fds=numbers,
                start_new_session=True,
            )
        reader = FrameReader(self._receive)
        try:
            assert process.stdin
            with process.stdin as stdin:
                await asyncio.to_thread(stdin.write, pickle.dumps(self._setup))
            await asyncio.get_running_loop().create_connection(lambda: reader, sock=replies)
            await reader.closed.wait()
            with contextlib.suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(process.wait, 1)
        finally:
            process.kill()
        return await asyncio.to_thread(process.wait)

    def _receive(self, content: bytes) -> None:
        reply: Forked | NotForked | Exited | logging.LogRecord = pickle.loads(content)
        if isinstance(reply, logging.LogRecord):
            log_forwarded(reply)
        elif isinstance(reply, Exited):
            self._running.pop(reply.pid).exit_code.set_result(reply.code)
        else:
            self._problem = reply.why if isinstance(reply, NotForked) else ""
            self._answer(reply)

    def _answer(self, reply: Forked | NotForked) -> None:
        if isinstance(reply, Forked):
            self._running[reply.pid] = Process(reply.pid, asyncio.Future())
        # Whoever has stopped waiting has closed its channel, on which the process ends by itself.
        if not self._asked or (answer := self._asked.popleft()).cancelled():
            return
        if isinstance(reply, Forked):
            answer.set_result(self._running[reply.pid])
        else:
            answer.set_exception(SetupError(reply.why))
