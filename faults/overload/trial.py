"""What a case is given: servers under a memory cap, each watched and visited by a bystander."""

import asyncio
import contextlib
import tempfile
import threading
import time
from pathlib import Path

import psutil

from dagwire_server.base.limits import MIB
from tests.harness import PLUGIN, ServerProcess

MEMORY_BYTES = 1024 * MIB
BYSTANDER_SECONDS = 0.25
_RUNAWAY_FACTOR = 2
"""A server that takes this many times its cap is killed, to spare the machine."""
_SAMPLE_SECONDS, _VISIT_SECONDS = 0.05, 0.1
_SMALL_GRAPH = {"nodes": [{"id": "small", "type": "echo", "params": {"n": 1}}]}


class Trial:
    def __init__(self, folder, new_store, *, short):
        """`new_store` gives an empty store, for a folder."""
        self.folder = folder
        self.short = short
        self.new_store = new_store
        self.violations = []
        self.counts = {}
        """By what each counts. They are printed once the case has ended."""

    def size(self, full, short):
        return short if self.short else full

    def require(self, holds, violation):
        if not holds:
            self.violations.append(violation)

    @contextlib.asynccontextmanager
    async def server(self, *flags, memory_bytes=MEMORY_BYTES, cap=0, store=None, env=None):
        """A server with the tests' plugin. `cap` bounds its RSS, by default to `memory_bytes`."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        flags = "--plugin", PLUGIN, f"--limit=memory_bytes={memory_bytes}", *flags
        store, cap = store or self.new_store(folder), cap or memory_bytes
        server = await asyncio.to_thread(WatchedServer, folder, *flags, env=env, store=store)
        try:
            async with server.watched(cap * _RUNAWAY_FACTOR):
                yield server
        finally:
            server.kill()
            (folder / "log").write_text("".join(server.stderr))
            self._judge(server, cap)

    def _judge(self, server, cap):
        megabytes, slowest = server.peak_bytes // 10**6, server.slowest_seconds
        for what, count in ("MB at most", megabytes), ("ms for a bystander", slowest * 1000):
            self.counts[what] = max(self.counts.get(what, 0), round(count))
        self.require(server.peak_bytes <= cap, f"the server took {megabytes:,} MB")
        # A short trial runs beside other tests, so its times say nothing.
        self.require(
            self.short or slowest <= BYSTANDER_SECONDS, f"a small run took {slowest:.2f} s"
        )
        self.violations += server.bystander_errors[:1]
        self.violations += [line for line in server.stderr if "Traceback" in line][:1]


class WatchedServer(ServerProcess):
    def __init__(self, *arguments, **options):
        self.peak_bytes = 0
        """Of the server with its children."""
        self.slowest_seconds = 0
        self.bystander_errors = []
        self._visiting = asyncio.Lock()
        super().__init__(*arguments, **options)

    def resident_bytes(self):
        total = 0
        with contextlib.suppress(psutil.Error):
            server = psutil.Process(self.process.pid)
            for process in server, *server.children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    total += process.memory_info().rss
        return total

    async def crash(self):
        """Kill it with SIGKILL and start it again, between two of the bystander's runs."""
        async with self._visiting:
            await asyncio.to_thread(self.restart)

    @contextlib.asynccontextmanager
    async def watched(self, fatal_bytes):
        done = threading.Event()
        sampler = threading.Thread(target=self._sample, args=(done, fatal_bytes))
        sampler.start()
        bystander = asyncio.create_task(self._visit_forever())
        try:
            yield
        finally:
            async with self._visiting:  # A visit under way would outlive the server.
                bystander.cancel()
            await asyncio.wait([bystander])
            done.set()
            sampler.join()

    def _sample(self, done, fatal_bytes):
        while not done.wait(_SAMPLE_SECONDS):
            self.peak_bytes = max(self.peak_bytes, size := self.resident_bytes())
            if size > fatal_bytes:
                self.process.kill()

    async def _visit_forever(self):
        while True:
            async with self._visiting:
                # It has a thread and a loop of its own, so that a busy case does not slow it.
                await asyncio.to_thread(asyncio.run, self._visit())
            await asyncio.sleep(_VISIT_SECONDS)

    async def _visit(self):
        began = time.monotonic()
        try:
            async with self.client(retry_for=0) as client, asyncio.timeout(60):
                if (run := await client.run(_SMALL_GRAPH)).status != "completed":
                    self.bystander_errors.append(f"a small run ended as {run.status}")
        except Exception as error:
            self.bystander_errors.append(f"a small run was not served: {error!r}")
        self.slowest_seconds = max(self.slowest_seconds, time.monotonic() - began)
