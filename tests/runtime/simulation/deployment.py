"""Real engines over a simulated store, with simulated workers. One seed decides everything."""

import asyncio
import itertools
import json
from random import Random
from types import SimpleNamespace
from unittest import mock

from dagwire.v1.events_pb2 import EventBatch
from dagwire_server.base.limits import Limits
from dagwire_server.base.masking import Secrets
from dagwire_server.base.memory import MemoryBudget
from dagwire_server.core.transitions import RUN_ENDED
from dagwire_server.graph.catalogue import TypeInfo
from dagwire_server.runtime import engine as engine_module
from dagwire_server.runtime.engine import Engine, EngineOptions
from dagwire_server.runtime.services import submission
from dagwire_server.telemetry.process import Telemetry
from tests.runtime.simulation.cluster import SharedStore
from tests.runtime.simulation.database import Database, SimulatedStore
from tests.runtime.simulation.handlers import Handlers, SimulatedExecutor, SimulatedWorker
from tests.runtime.simulation.virtual_time import VirtualLoop, virtual_clock
from tests.stream_checker import check_stream

LIMITS = Limits(running_nodes=3, worker_lease_ms=9000, replica_lease_ms=3000)
_LONGEST_SECONDS = 600


def simulate(seed, servers, scenario):
    """Run `scenario(deployment)`, let its runs end, and check the invariants. Gives the log."""

    async def main():
        deployment = Deployment(seed, is_shared=servers > 1)
        asyncio.get_running_loop().set_exception_handler(
            lambda _, context: deployment.handlers.violations.append(context)
        )
        with (
            mock.patch.object(engine_module, "IsolatingExecutor", deployment.make_executor),
        ):
            for _ in range(servers):
                await deployment.add_server()
            await asyncio.wait_for(scenario(deployment), _LONGEST_SECONDS)
            await deployment.finish()
            # Lost credits and unclaimed results are given up only after a while.
            await asyncio.sleep(LIMITS.worker_lease_ms / 1000 + 1)
        deployment.check()
        return {run_id: deployment.events(run_id) for run_id in deployment.db.plans}

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(main())


class Deployment:
    def __init__(self, seed, *, is_shared):
        self.random = Random(seed)
        self.clock = virtual_clock(self.random)
        self.db, self.handlers = Database(self.clock), Handlers()
        self.engines, self.workers = [], []
        self.is_shared = is_shared
        self._graphs, self._observers = {}, {}
        self._worker_numbers = itertools.count()
        served = SimulatedWorker.TYPE
        self.db.node_types[served.name] = served.SerializeToString(deterministic=True)

    def make_executor(self, _registry, limits, *_hooks):
        return SimulatedExecutor(self.handlers, limits)

    def any_engine(self):
        return self.random.choice(self.engines)

    async def add_server(self):
        local = TypeInfo(name="local", description="", idempotent=True)
        observer = Telemetry(serves_metrics=False).observer("default")
        engine = await Engine.open(
            (SharedStore if self.is_shared else SimulatedStore)(self.db),
            SimpleNamespace(catalogue={"local": local}),
            Secrets({}),
            EngineOptions(LIMITS, MemoryBudget(LIMITS.memory_bytes), clock=self.clock),
            observer,
        )
        self.engines.append(engine)
        self._observers[engine] = observer

    async def replace_server(self, *, crashes):
        engine = self.any_engine()
        self._check_loops(engine)
        engine.store.is_cut_off = crashes
        await engine.shut_down(0 if crashes else 2)
        await self.add_server()
        self.engines.remove(engine)

    def add_worker(self, capacity, engine=None):
        pick_engine = (lambda: engine) if engine else self.any_engine
        name = f"w{next(self._worker_numbers)}"
        self.workers.append(SimulatedWorker(name, capacity, self.handlers, pick_engine))

    async def submit(self, graph, engine=None):
        given = submission.Submission(json.dumps(graph))
        run = await (engine or self.any_engine()).submissions.submit(given, "")
        self._graphs[run.run_id] = graph
        return run.run_id

    async def finish(self):
        for _ in range(_LONGEST_SECONDS):
            if all(record.status in RUN_ENDED for record in self.db.records.values()):
                return
            await asyncio.sleep(1)
        for engine in self.engines:
            self._check_loops(engine)
        raise AssertionError(f"some work never finished: {self.handlers.violations}")

    def events(self, run_id):
        batches = (EventBatch.FromString(entry.events) for entry in self.db.log[run_id])
        return [event for batch in batches for event in batch.events]

    def check(self):
        assert self.handlers.violations == []
        assert self.db.holders == {}, "a concurrency key leaked"
        assert [worker.id for worker in self.workers if worker.held] == []
        for run_id, graph in self._graphs.items():
            check_stream(graph, self.events(run_id))
        sessions = 0
        for engine in self.engines:
            self._check_loops(engine)
            gauges = self._observers[engine].read_gauges()
            assert (gauges.resident_runs, gauges.running.total(), gauges.queued.total()) == (
                0,
                0,
                0,
            )
            assert not engine._slots.in_use, "a server's slot leaked"
            for session in engine._topology.directory.sessions.values():
                assert session.free == session.capacity, "a worker's slot or a credit leaked"
                sessions += 1
        assert sessions == len(self.workers)

    def _check_loops(self, engine):
        for loop in engine.loops:
            if loop.done():
                loop.result()
