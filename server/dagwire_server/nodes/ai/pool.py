"""The processes in which model calls run, as the engine sees them."""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Any

import msgspec

from dagwire.authoring import NodeError
from dagwire.execution.frames import FrameReader, describe_exit, frame
from dagwire_server.base.memory import MemoryBudget
from dagwire_server.nodes.ai.exchange import (
    Answer,
    Ask,
    Cancel,
    Describe,
    Description,
    FromProcess,
    Progress,
    Question,
    Target,
    ToProcess,
)
from dagwire_server.nodes.ai.limits import (
    CALLS_PER_PROCESS,
    PROCESS_BYTES,
    PROCESS_EXIT_SECONDS,
    PROCESS_IDLE_SECONDS,
)

_INHERITED = (
    *("HOME", "PATH", "LANG", "LC_", "TMPDIR", "TZ", "PYTHON", "LD_LIBRARY_PATH", "SSL_CERT_"),
    *("HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "GOOGLE_APPLICATION_", "GOOGLE_CLOUD_", "AWS_"),
)
"""The SDKs add headers from their vendors' other variables, whoever is at the address."""
_WITHHELD = ("AWS_ENDPOINT_URL", "AWS_BEARER_TOKEN")
_MEMORY_SHARE = 4
"""The processes may have one part in this many of the memory budget."""
_DESCRIPTIONS = 1000
_DECODER = msgspec.json.Decoder(FromProcess)


class ModelProcess:
    def __init__(self, on_end: Callable[[ModelProcess], None]) -> None:
        """Raises `OSError`."""
        self.users = 0
        self.is_warm = False
        """It has imported the library."""
        self.idle_timer: asyncio.TimerHandle | None = None
        self._numbers = count()
        self._calls: dict[int, tuple[asyncio.Future[Any], Callable[[Progress], None] | None]] = {}
        self._descriptions: dict[bytes, asyncio.Future[Description]] = {}
        self._unsent: list[bytes] = []
        self._transport: asyncio.WriteTransport | None = None
        self._fate = ""
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.process"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=_environment(),
                start_new_session=True,
            )
        self.ended = asyncio.create_task(self._serve(ours, on_end))

    def describe(self, target: Target) -> asyncio.Future[Description]:
        """Many wait for the one future, so they must shield it."""
        key = msgspec.json.encode(target)
        if key not in self._descriptions:
            if len(self._descriptions) >= _DESCRIPTIONS:
                self._descriptions.clear()
            self._descriptions[key] = self._begin(Describe(next(self._numbers), target))
            self._descriptions[key].add_done_callback(partial(self._forget_failure, key))
        return self._descriptions[key]

    async def ask(
        self, target: Target, question: Question, on_progress: Callable[[Progress], None]
    ) -> Answer:
        """What `on_progress` raises ends the call."""
        number = next(self._numbers)
        try:
            answer: Answer = await self._begin(Ask(number, target, question), on_progress)
            return answer
        finally:
            if self._calls.pop(number, None):
                self._send(Cancel(number))

    def stop(self) -> None:
        self._process.kill()

    def _forget_failure(self, key: bytes, described: asyncio.Future[Description]) -> None:
        """The cause may pass, as when the machine's credentials were missing."""
        if described.exception() or described.result().failure:
            self._descriptions.pop(key, None)

    def _begin(
        self, request: ToProcess, on_progress: Callable[[Progress], None] | None = None
    ) -> asyncio.Future[Any]:
        if self._fate:
            raise NodeError(self._fate)
        self._send(request)
        self._calls[request.call] = asyncio.get_running_loop().create_future(), on_progress
        return self._calls[request.call][0]

    def _send(self, request: ToProcess) -> None:
        data = frame(msgspec.json.encode(request))
        if self._transport is None:
            self._unsent.append(data)
        elif not self._transport.is_closing():
            self._transport.write(data)

    def _receive(self, content: bytes) -> None:
        self.is_warm = True
        response = _DECODER.decode(content)
        result, on_progress = self._calls.get(response.call, (None, None))
        if result is None or result.done():
            return
        if isinstance(response, Progress) and on_progress:
            try:
                on_progress(response)
            except Exception as error:
                result.set_exception(error)
        else:
            del self._calls[response.call]
            result.set_result(response)

    async def _serve(self, channel: socket.socket, on_end: Callable[[ModelProcess], None]) -> None:
        reader = FrameReader(self._receive)
        try:
            loop = asyncio.get_running_loop()
            self._transport, _ = await loop.create_unix_connection(lambda: reader, sock=channel)
            self._transport.writelines(self._unsent)
            self._unsent = []
            await reader.closed.wait()
        finally:
            on_end(self)
            with contextlib.suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(self._process.wait, PROCESS_EXIT_SECONDS)
            self.stop()
            code = await asyncio.to_thread(self._process.wait)
            self._fate = f"the process that called the model {describe_exit(code)}"
            for result, _ in self._calls.values():
                if not result.done():
                    result.set_exception(NodeError(self._fate))


class ModelPool:
    """All the namespaces of a server share one, since each process holds the whole library."""

    def __init__(self, memory: MemoryBudget) -> None:
        self._charge = memory.charge
        affordable = memory.capacity // _MEMORY_SHARE // PROCESS_BYTES
        self._most = max(min(os.process_cpu_count() or 1, affordable), 1)
        self._processes: list[ModelProcess] = []

    @contextlib.contextmanager
    def lease(self, target: Target) -> Iterator[ModelProcess]:
        """Give the least busy process, and start another if all are busy."""
        processes = self._processes
        if len(processes) < self._most and all(p.users >= CALLS_PER_PROCESS for p in processes):
            self._start(target)
        process = min(processes, key=lambda each: (not each.is_warm, each.users))
        process.users += 1
        try:
            yield process
        finally:
            process.users -= 1
            self._watch_for_idleness(process)

    async def close(self) -> None:
        endings = [process.ended for process in self._processes]
        for process in self._processes:
            process.stop()
        await asyncio.gather(*endings)

    def _start(self, target: Target) -> None:
        try:
            process = ModelProcess(self._forget)
        except OSError as error:
            if self._processes:
                return
            raise NodeError(f"cannot start a process to call the model: {error}") from None
        self._processes.append(process)
        self._charge(PROCESS_BYTES)
        process.describe(target)
        self._watch_for_idleness(process)

    def _watch_for_idleness(self, process: ModelProcess) -> None:
        if not process.users:
            if process.idle_timer:
                process.idle_timer.cancel()
            loop = asyncio.get_running_loop()
            process.idle_timer = loop.call_later(PROCESS_IDLE_SECONDS, self._retire, process)

    def _retire(self, process: ModelProcess) -> None:
        if not process.users:
            self._forget(process)
            process.stop()

    def _forget(self, process: ModelProcess) -> None:
        if process in self._processes:
            self._processes.remove(process)
            self._charge(-PROCESS_BYTES)


_SHARED: dict[MemoryBudget, tuple[ModelPool, int]] = {}


def shared_pool(memory: MemoryBudget, resources: contextlib.AsyncExitStack) -> ModelPool:
    """The pool of the server that has this budget. The last user's `resources` close it."""

    async def release() -> None:
        pool, users = _SHARED.pop(memory)
        if users > 1:
            _SHARED[memory] = pool, users - 1
        else:
            await pool.close()

    pool, users = _SHARED.get(memory) or (ModelPool(memory), 0)
    _SHARED[memory] = pool, users + 1
    resources.push_async_callback(release)
    return pool


def _environment() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name.upper().startswith(_INHERITED) and not name.startswith(_WITHHELD)
    }
