"""Where simulated nodes run: in a server, or at a worker. Both check the limits as they start."""

import asyncio
import contextlib
import json
from collections import Counter

from dagwire.execution.reports import AttemptEnded, AttemptStopped
from dagwire.v1 import worker_pb2 as pb
from dagwire_server.base.errors import UnavailableError
from dagwire_server.store.errors import StoreError


class Handlers:
    """Every handler that runs anywhere."""

    def __init__(self):
        self.starts = []
        """The params of each, in order."""
        self.violations = []
        self._attempts = set()
        self._running = Counter()

    def start(self, attempt, params_json, host, capacity, on_end):
        """Gives a function that stops the handler, if it is still running."""
        params = json.loads(params_json)
        limits = {host: capacity, **params.get("limits", {})}
        self.starts.append(params)
        if attempt in self._attempts:
            self.violations.append(f"{attempt} started twice")
        self._attempts.add(attempt)
        self._running.update(limits.keys())
        self.violations += [
            f"{attempt} exceeds the limit of {name}"
            for name, limit in limits.items()
            if self._running[name] > limit
        ]

        def stop():
            timer.cancel()
            self._running.subtract(limits.keys())
            limits.clear()

        timer = asyncio.get_running_loop().call_later(params["seconds"], lambda: (stop(), on_end()))
        return stop


class SimulatedExecutor:
    tasks = ()

    def __init__(self, handlers, limits):
        self._handlers, self._capacity = handlers, limits.running_nodes

    def launch(self, run_id, launch, report):
        attempt = launch.node_id, launch.attempt
        stop = self._handlers.start(
            (run_id, *attempt),
            launch.params_json,
            self,
            self._capacity,
            lambda: report(AttemptEnded(*attempt, b"null", b"")),
        )
        return _Execution(stop, lambda: report(AttemptStopped(*attempt)))


class _Execution:
    def __init__(self, stop, report_stopped):
        self.detach, self._report_stopped = stop, report_stopped

    def abort(self):
        self.detach()
        asyncio.get_running_loop().call_soon(self._report_stopped)


class SimulatedWorker:
    """It connects to any of the engines, and again whenever its stream ends."""

    TYPE = pb.ServedType(name="remote", idempotent=True)

    def __init__(self, worker_id, capacity, handlers, pick_engine):
        self.id, self.capacity = worker_id, capacity
        self.held = {}
        """By attempt: a function that stops its handler, or else its result."""
        self._handlers, self._pick_engine = handlers, pick_engine
        self._connection, self._session = 0, None
        self._is_draining = False
        self._may_speak = asyncio.Event()
        self._may_speak.set()
        self._task = asyncio.create_task(self._work())

    def hang_up(self):
        if self._session:
            self._session.close(UnavailableError("the stream broke"))

    def drain(self):
        self._is_draining = True
        self._send()

    def fall_silent(self, seconds):
        self._may_speak.clear()
        asyncio.get_running_loop().call_later(seconds, self._may_speak.set)

    def die(self):
        """Its stream stays open, so only its silence tells the server."""
        self._task.cancel()
        for each in self.held.values():
            if callable(each):
                each()
        self.held.clear()

    async def _work(self):
        while self.held or not self._is_draining:
            await self._may_speak.wait()
            with contextlib.suppress(UnavailableError, StoreError):
                await self._stream(self._pick_engine())
            await asyncio.sleep(0.1)

    async def _stream(self, engine):
        self._connection += 1
        hello = pb.Hello(
            worker_id=self.id,
            connection=self._connection,
            types=[self.TYPE],
            capacity=self.capacity,
            held=[_attempt_id(key) for key in self.held],
        )
        self._session, self._outbox = await engine.greet(hello), asyncio.Queue()
        self._send(results=[each for each in self.held.values() if not callable(each)])
        speaking = asyncio.create_task(self._speak(self._session, self._outbox))
        try:
            with contextlib.suppress(UnavailableError):
                async for response in self._session.responses():
                    await asyncio.sleep(0.001)
                    self._hear(response)
        finally:
            speaking.cancel()
        engine.connections.close(self._session, UnavailableError("the stream has ended"))

    async def _speak(self, session, outbox):
        while True:
            request = pb.WorkRequest(draining=self._is_draining)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1):
                    request = await outbox.get()
            await self._may_speak.wait()
            session.hear(request)

    def _send(self, **fields):
        if self._session:
            self._outbox.put_nowait(pb.WorkRequest(draining=self._is_draining, **fields))

    def _hear(self, response):
        for each in response.assignments:
            key = _key(each.id)
            self.held[key] = self._handlers.start(
                key[:3], each.params_json, self.id, self.capacity, lambda key=key: self._end(key)
            )
        for key in map(_key, response.cancels):
            if callable(stop := self.held.get(key)):
                stop()
                self._end(key, failure=pb.Failure(reason="CANCELLED"))
        for each in response.acknowledgements:
            self.held.pop(_key(each.id), None)

    def _end(self, key, **fields):
        self.held[key] = result = pb.Result(id=_attempt_id(key), **fields)
        self._send(results=[result])


def _key(attempt):
    return attempt.run_id, attempt.node_id, attempt.attempt, attempt.sequence


def _attempt_id(key):
    return pb.AttemptId(run_id=key[0], node_id=key[1], attempt=key[2], sequence=key[3])
