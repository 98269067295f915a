"""Drives one machine with a seeded world: slots, a clock, slow results, cancels and crashes."""

import contextlib
import json

from msgspec import to_builtins

from dagwire.execution import reports
from dagwire.v1.events_pb2 import WAIT_KIND_PERSON, WAIT_KIND_TIMER, EventBatch
from dagwire_server.base.errors import WrongStateError
from dagwire_server.base.limits import Limits
from dagwire_server.base.masking import Secrets
from dagwire_server.core import checkpoint, commands
from dagwire_server.core.checkpoint import NO_SPECS
from dagwire_server.core.machine import Machine
from dagwire_server.core.records import Answer, logged_sequence
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import RUN_ENDED
from dagwire_server.core.values import NotLoadedError, Values
from dagwire_server.graph.catalogue import TypeInfo
from dagwire_server.graph.compiler import Compiler
from dagwire_server.nodes.subgraph import GRAPH

LIMITS, NO_SECRETS = Limits(), Secrets({})
# Every type gives its params back. `work` first fails `params.failures` times.
COMPILER = Compiler(
    {
        "work": TypeInfo(name="work", description="", is_builtin=False),
        "pure": TypeInfo(name="pure", description="", evaluate=dict),
        "timer": TypeInfo(name="timer", description="", evaluate=dict, wait=WAIT_KIND_TIMER),
        "human": TypeInfo(name="human", description="", wait=WAIT_KIND_PERSON),
        "graph": GRAPH.info,
    },
    (),
    LIMITS,
).for_stored()


def fields_of(state):
    return {name: getattr(state, name) for name in RunState.__slots__}


def fold(spec, events):
    state = RunState("run", spec)
    state.fold(EventBatch(events=events).SerializeToString())
    return state


class Simulator:
    def __init__(self, graph, random, log=()):
        self.random = random
        self.spec = COMPILER.compile(json.dumps(graph)).spec
        self.log = list(log)
        self.launches = []
        self.load_count = self.partial_count = 0
        self.checkpoint = None
        self.retried_from = []
        self.now = max((event.time_unix_micros for event in log), default=1_000_000)
        self.crash()

    def crash(self):
        """Whatever was not committed is gone, and so are the running attempts."""
        plan, state = COMPILER.lenient().plan(self.spec), fold(self.spec, self.log)
        saved, values = NO_SPECS, Values()
        if self.checkpoint:
            saved = checkpoint.restore(state := RunState(state.run_id, self.spec), self.checkpoint)
            state.fold(EventBatch(events=self.log).SerializeToString())
            assert fields_of(state) == fields_of(fold(self.spec, self.log))
        if part := saved.usable_part(state):
            plan, self.partial_count = COMPILER.lenient().plan(part), self.partial_count + 1
        values.fetch = self._fetch
        self.machine = Machine(
            plan, state, values, NO_SECRETS, COMPILER, None, saved, is_partial=bool(part)
        )
        values.fetch = None
        self.running = []
        self.aborted = []

    def run(self, mishaps=0.0):
        for _ in range(20_000):
            if self.random.random() < mishaps:
                acts = [self.crash, self.crash, self._cancel_node, self._cancel_run, self._pause]
                self.random.choice(acts)()
            if self.random.random() < 0.3:
                self._send(commands.Resume())
                self._answer()
            self._send(commands.Advance())
            for partition in [*self.machine.ready.partitions]:
                if self.random.random() < 0.2:
                    self._send(commands.Queue(partition, "no room"))
                room = self.random.randint(0, 3)
                self._send(commands.StartReady(self.machine.ready.first(partition, room)))
            if self.running and self.random.random() < 0.7:
                self._report(self.running.pop(self.random.randrange(len(self.running))))
            if self.aborted and self.random.random() < 0.5:
                self._send(reports.AttemptStopped(self.aborted.pop().node_id, 0))
            self.now += self.random.choice([1, 1000, 20_000])
            if self.random.random() < 0.7:
                self.commit()
                state = self.machine.state
                has_ended = state.status in RUN_ENDED and state.sequence == len(self.log)
                if has_ended and not (mishaps and self._retry()):
                    return
        raise AssertionError("the run hangs")

    def _send(self, command):
        try:
            with contextlib.suppress(WrongStateError):
                self.machine.handle(command, self.now)
        except NotLoadedError as missing:
            self.machine.values.pin(self._load(missing.wanted))
            self._send(command)

    def _load(self, wanted):
        peek = self.machine.values.peek
        return {each.value_id: peek(each) or self._fetch(each) for each in wanted}

    def _fetch(self, value):
        event = self.log[logged_sequence(self.log[0].run_id, value) - 1]
        return (event.node_completed.output_json or event.node_failed.output_json).encode()

    def commit(self):
        step = self.machine.take()
        for batch in step.batches:
            self.log += EventBatch.FromString(batch.events).events
            self.machine.values.saved(batch.logged)
        self.machine.values.trim(0)
        if self.machine.state.status not in RUN_ENDED:
            self.checkpoint = self.machine.checkpoint() or self.checkpoint
        if self.machine.has_used_loaded:
            self.machine.values.unpin()
            if self.machine.loads:
                self.load_count += 1
                self._send(commands.Loaded(self._load(self.machine.loads.begin())))
        # An aborted attempt stays in `running`, so that its late result is offered and refused.
        launched = [each for each in step.instructions if isinstance(each, commands.Launch)]
        self.running += launched
        self.launches += launched
        self.aborted += (each for each in step.instructions if isinstance(each, commands.Abort))

    def _report(self, launch):
        fails = launch.attempt <= json.loads(launch.params_json)["failures"]
        failure = reports.Failure("FAILED", "as scripted") if fails else None
        ended = reports.AttemptEnded(
            launch.node_id, launch.attempt, launch.params_json, b"", failure
        )
        for _ in range(self.random.choice([1, 1, 2])):
            self._send(ended)

    def _cancel_node(self):
        self._send(commands.CancelNode(self.random.choice([*self.machine.state.nodes])))

    def _pause(self):
        self._send(commands.Pause())

    def _answer(self):
        """Any node gets answers, at any time. A person approves if its `flag` is set."""
        state = self.machine.state
        for node_id in [
            self.random.choice([*state.nodes]),
            *sorted(state.waiting.get(WAIT_KIND_PERSON, ()))[:1],
        ]:
            names = [step for step in node_id.split("/") if not step.isdecimal()]
            params = {"graph": to_builtins(self.spec.graph)}
            for name in names:
                (params,) = (n["params"] for n in params["graph"]["nodes"] if n["id"] == name)
            self._send(commands.EndWait(node_id, Answer(params.get("flag", True))))

    def _retry(self):
        if self.random.random() < 0.5:
            return False
        named = tuple(node.id for node in self.spec.graph.nodes if self.random.random() < 0.2)
        self._send(commands.Retry(named))
        if self.machine.state.sequence == len(self.log):
            return False
        self.commit()
        self.retried_from.append(named)
        return True

    def _cancel_run(self):
        self._send(commands.CancelRun(force=self.random.random() < 0.3))
