"""Start a child process, see it through, and leave nothing of it behind."""

import asyncio
import errno
import itertools
import os
import secrets
import signal
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from dagwire.authoring import NodeContext, NodeError
from dagwire.file_values import FileValue
from dagwire_server.base.limits import MIB, Limits
from dagwire_server.base.values import quote
from dagwire_server.nodes.large_data import Reservation
from dagwire_server.nodes.process import guardian
from dagwire_server.nodes.process.pipes import LINGER_SECONDS as LINGER_SECONDS
from dagwire_server.nodes.process.pipes import Pipes, Streams
from dagwire_server.nodes.process.stopping import MARKER_PREFIX, stop_processes

_TRANSIENT = {errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ETXTBSY}
_UNSTORED_BYTES = 2 * MIB
"""How far the text that all commands have streamed may be ahead of the store."""


@dataclass(frozen=True, slots=True)
class Launch:
    argv: Sequence[str]
    folder: Path
    env: Mapping[str, str]
    stdin: bytes | None
    """None is a pipe, which the caller or a file writes to."""
    inherits: bool = True
    """Whether `env` is added to the server's environment, or is all that there is."""


class Exit(NamedTuple):
    stdout: bytes | FileValue
    stderr: bytes
    code: int
    stopped: bool = False
    """Its attempt was cancelled or timed out."""


class Supervisor:
    """Each attempt gets a process group, and a marker in its environment that finds strays."""

    def __init__(self, limits: Limits, withheld: Collection[str] = ()) -> None:
        """`withheld` names the variables that no child inherits, beside `DAGWIRE_*`."""
        self._limits = limits
        self._withheld = set(map(os.fsencode, withheld))
        # The name is unique, so a server that runs as another's node keeps the outer marker too.
        self._marker = f"{MARKER_PREFIX}{secrets.token_hex(8)}"
        self._attempts = itertools.count(1)
        self._groups: dict[int, int] = {}
        self._stops: dict[int, asyncio.Future[None]] = {}
        """By group."""
        self._guardian: subprocess.Popen[bytes] | None = None
        # A thread for each child, made when it is needed. MCP servers are children without a slot.
        self._waiters = ThreadPoolExecutor(sys.maxsize, "dagwire-wait")
        # A plugin's forked worker would otherwise hide the server's death from the guardian.
        os.register_at_fork(after_in_child=self._hang_up)

    async def run(
        self, launch: Launch, streams: Streams, ctx: NodeContext, reservation: Reservation
    ) -> Exit:
        """To cancel this is to stop the process. It returns only once the process is gone."""
        with self.start(launch) as (process, exited):
            pipes = Pipes(process, exited, streams, ctx, self._limits, self._stream_window)
            async with aclosing(pipes):
                try:
                    endings: list[asyncio.Future[Any]] = [exited, pipes.failure]
                    await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
                    await pipes.wait_for_rest()
                    if pipes.failure.done():
                        await self._stop(process.pid)
                    else:
                        await reservation.for_value(pipes.size)
                        await reservation.take_turn(pipes.size)
                    return Exit(*pipes.collect(), await asyncio.shield(exited))
                except asyncio.CancelledError:
                    await self._stop(process.pid)
                    if not ctx.cancelled:
                        raise
                    with suppress(asyncio.CancelledError):
                        await asyncio.wait([exited], timeout=LINGER_SECONDS)
                    code = -signal.SIGKILL if process.returncode is None else process.returncode
                    return Exit(*pipes.collect(), code, stopped=True)
                finally:
                    # Before its pipes close, which it could take for the end of its input.
                    guardian.kill_group(process.pid)

    @contextmanager
    def start(
        self, launch: Launch
    ) -> Iterator[tuple[subprocess.Popen[bytes], asyncio.Future[int]]]:
        """A process and its exit code. Nothing of it outlives the block, or the server."""
        attempt = next(self._attempts)
        try:
            self._ensure_guardian()
            process = self._spawn(launch, attempt)
        except OSError as error:
            raise _launch_error(error, launch) from error

        self._groups[attempt] = process.pid
        try:
            self._tell(b"%d %d\n" % (attempt, process.pid))
            yield process, asyncio.get_running_loop().run_in_executor(self._waiters, process.wait)
        finally:
            guardian.kill_group(self._groups.pop(attempt))
            self._stops.pop(process.pid, None)
            self._tell(b"%d\n" % attempt)

    async def close(self) -> None:
        # First, since the guardian kills at once.
        await asyncio.gather(*map(self._stop, self._groups.values()))
        self._hang_up()
        if self._guardian:
            await asyncio.to_thread(self._guardian.wait)
        self._waiters.shutdown(wait=False)

    def _stream_window(self) -> int:
        """The commands share what one commit may carry, since every run waits for it."""
        return _UNSTORED_BYTES // max(len(self._groups), 1)

    async def _stop(self, group: int) -> None:
        """A further cancel does not end the wait, since what follows must not overlap the group."""
        attempt = next((each for each, its in self._groups.items() if its == group), None)
        if attempt is None:
            return
        if group not in self._stops:
            marker = f"{self._marker}={attempt}".encode()
            self._stops[group] = asyncio.get_running_loop().run_in_executor(
                self._waiters, stop_processes, group, marker
            )
        stopped = self._stops[group]
        while not stopped.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([stopped])

    @cached_property
    def _environment(self) -> dict[bytes, bytes]:
        return {
            name: value
            for name, value in os.environb.items()
            if not name.startswith(b"DAGWIRE_") and name not in self._withheld
        }

    def _spawn(self, launch: Launch, attempt: int) -> subprocess.Popen[bytes]:
        added = {"PWD": str(launch.folder), **launch.env, self._marker: str(attempt)}
        inherited = self._environment if launch.inherits else {}
        # Popen uses vfork. uvloop's own subprocesses fork, which is slow in a large server and
        # runs gRPC's fork handlers in the child.
        return subprocess.Popen(
            [_as_bytes(argument) for argument in launch.argv],
            bufsize=0,
            stdin=subprocess.DEVNULL if launch.stdin == b"" else subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=launch.folder,
            env=inherited | {_as_bytes(k): _as_bytes(v) for k, v in added.items()},
            start_new_session=True,
        )

    def _ensure_guardian(self) -> None:
        if self._guardian and self._guardian.poll() is None:
            return
        self._hang_up()
        self._guardian = subprocess.Popen(
            [sys.executable, "-I", "-S", guardian.__file__, self._marker],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            cwd="/",
            env=self._environment,
            start_new_session=True,
        )
        for running in self._groups.items():
            self._tell(b"%d %d\n" % running)

    def _tell(self, line: bytes) -> None:
        pipe = self._guardian and self._guardian.stdin
        if pipe and not pipe.closed:
            try:
                pipe.write(line)
            except BrokenPipeError:  # Someone has killed it. The next start replaces it.
                self._hang_up()

    def _hang_up(self) -> None:
        if self._guardian and self._guardian.stdin:
            self._guardian.stdin.close()


def _launch_error(error: OSError, launch: Launch) -> NodeError:
    command = quote(launch.argv[0])
    if error.filename == launch.folder:
        message = f"cannot enter dir {quote(str(launch.folder))}: {error.strerror}"
    elif error.errno == errno.ENOENT:
        message = f"command not found: {command}"
        if " " in launch.argv[0]:
            message += " (no shell splits it: put the arguments in args, or use script)"
    elif error.errno == errno.E2BIG:
        message = f"the arguments or env of {command} are too long: pass large data in stdin"
    else:
        message = f"cannot run {command}: {error.strerror}"
    return NodeError(message, retryable=error.errno in _TRANSIENT)


def _as_bytes(text: str) -> bytes:
    """UTF-8 whatever the locale, as the output is read."""
    return text.encode(errors="surrogateescape")
