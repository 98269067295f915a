"""One run on the pure core, moved on by hand: for tests of retries, forks and extensions."""

import json

from msgspec import structs

from dagwire.execution import reports
from dagwire.v1.events_pb2 import EventBatch
from dagwire_server.base.limits import Limits
from dagwire_server.base.masking import NO_SECRETS
from dagwire_server.base.values import encode
from dagwire_server.core import checkpoint, commands
from dagwire_server.core.machine import Machine
from dagwire_server.core.questions import FORKED_FROM
from dagwire_server.core.records import Answer
from dagwire_server.core.retry_fork.fork import change_labels, check_questions_stand, inheritance
from dagwire_server.core.sealed import whole_spec
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import NODE_STATUS_NAMES, RUN_STATUS_NAMES, WaitKind
from dagwire_server.core.values import Values
from dagwire_server.graph.catalogue import TypeInfo
from dagwire_server.graph.compiler import Compiler
from dagwire_server.graph.spec import RunSpec
from dagwire_server.nodes.agent.node import AGENT
from dagwire_server.nodes.human import HUMAN
from dagwire_server.nodes.pure import VALUE
from dagwire_server.nodes.subgraph import GRAPH

_TYPES = (
    TypeInfo(name="work", description=""),
    TypeInfo(name="ai", description="", idempotent=True),
    *(builtin.info for builtin in (HUMAN, GRAPH, AGENT, VALUE)),
)
COMPILER = Compiler({kind.name: kind for kind in _TYPES}, (), Limits())


def work(node_id, params=None, **fields):
    return {"id": node_id, "type": "work", "params": params or {}, **fields}


def value(node_id, params=None, **fields):
    return work(node_id, params, **fields) | {"type": "value"}


def human(node_id="ask", params=None, **fields):
    return {"id": node_id, "type": "human", "params": {"prompt": "?", **(params or {})}, **fields}


def sub_graph(node_id, *nodes, **fields):
    return {"id": node_id, "type": "graph", "params": {"graph": {"nodes": [*nodes]}}, **fields}


class Driver:
    def __init__(self, plan, run_id="run", first=None):
        self.spec, self.id, self.now = plan.spec, run_id, 1_000_000
        self.values, self.log, self.launches, self.running, self.prompts = Values(), [], [], {}, {}
        state = RunState(run_id, plan.spec)
        self.machine = Machine(plan, state, self.values, NO_SECRETS, COMPILER)
        self.send(first or commands.Advance())

    @classmethod
    def of(cls, *nodes, **fields):
        return cls(COMPILER.compile(json.dumps({"nodes": nodes, **fields})))

    @property
    def state(self):
        return self.machine.state

    @property
    def asking(self):
        return [node.id for node in self.state.nodes.values() if node.waits_for(WaitKind.PERSON)]

    def status(self, node_id=""):
        if not node_id:
            return RUN_STATUS_NAMES[self.state.status]
        return NODE_STATUS_NAMES[self.state.nodes[node_id].status]

    def send(self, command):
        """And then start all that can start."""
        self.machine.handle(command, self.now)
        self.now += 1
        self.machine.handle(commands.Advance(), self.now)
        while self.machine.owes_work or self.machine.ready:
            self.machine.handle(commands.Advance(), self.now)
            for partition in [*self.machine.ready.partitions]:
                ready = self.machine.ready.first(partition, 100)
                self.machine.handle(commands.StartReady(ready), self.now)
        step = self.machine.take()
        for event in (e for b in step.batches for e in EventBatch.FromString(b.events).events):
            self.log.append(event)
            if event.HasField("human_approval_request"):
                self.prompts[event.node_id] = event.human_approval_request.prompt
        for launch in (each for each in step.instructions if isinstance(each, commands.Launch)):
            self.launches.append(launch)
            self.running[launch.node_id] = launch
        for abort in (each for each in step.instructions if isinstance(each, commands.Abort)):
            self.send(reports.AttemptStopped(abort.node_id, 0))

    def finish(self, node_id, output=None, *, reason=""):
        launch, failure = (
            self.running.pop(node_id),
            reports.Failure(reason, "") if reason else None,
        )
        self.send(reports.AttemptEnded(node_id, launch.attempt, encode(output), b"", failure))

    def answer(self, node_id="ask", *, approved=True, by="ada", data=None):
        answer = Answer(approved, by, data_json="" if data is None else json.dumps(data))
        self.send(commands.EndWait(node_id, answer))

    def wait(self, seconds):
        self.now += seconds * 10**6
        self.send(commands.Advance())

    def retry(self, *from_nodes, outputs=None, author=""):
        given = {node_id: encode(output) for node_id, output in (outputs or {}).items()}
        self.send(commands.Retry(from_nodes, given, author=author))

    def extend(self, *nodes, author=""):
        graph = COMPILER.read_extension(json.dumps(nodes))
        self.send(commands.Extend(RunSpec(graph, {}), author=author))

    def fork(self, *from_nodes, run_id="fork", params=None, **new_input):
        spec = whole_spec(self.state, self.values, None)
        nodes = [
            structs.replace(node, params=node.params | (params or {}).get(node.id, {}))
            for node in spec.graph.nodes
        ]
        graph = structs.replace(spec.graph, nodes=nodes)
        forked = structs.replace(spec, graph=graph, input=spec.input | new_input)
        forked.origin = {FORKED_FROM: self.id} | change_labels(forked, spec)
        plan = COMPILER.plan(forked)
        if params:
            check_questions_stand(plan, COMPILER.plan(spec))
        inherited = inheritance(
            plan, self.state, spec, self.values, NO_SECRETS, Limits(), from_nodes
        )
        return Driver(plan, run_id, inherited)

    def reload(self):
        """From a checkpoint, with only the part of its plan that is left to run."""
        state = RunState(self.id, self.spec)
        saved = checkpoint.restore(state, self.machine.checkpoint())
        plan = COMPILER.lenient().plan(saved.usable_part(state))
        given = self.values, NO_SECRETS, COMPILER, None, saved
        self.machine = Machine(plan, state, *given, is_partial=True)
        self.send(commands.Advance())

    def restart(self):
        state = RunState(self.id, self.spec)
        state.fold(EventBatch(events=self.log).SerializeToString())
        plan = COMPILER.lenient().plan(whole_spec(state, self.values, None))
        self.machine = Machine(plan, state, self.values, NO_SECRETS, COMPILER)
        self.running.clear()
        self.send(commands.Advance())
