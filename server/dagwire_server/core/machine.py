"""One run's state machine: which command does what, and when one is refused."""

from collections.abc import Mapping
from functools import cached_property

import msgspec

from dagwire_server.core import alarms, approvals, commands
from dagwire_server.core.ending import end_run
from dagwire_server.core.growth import Grower
from dagwire_server.core.journal import Batch, InboxChanges, Journal
from dagwire_server.core.ready import Ready
from dagwire_server.core.records import Ending, Error, NodeState, Stop
from dagwire_server.core.rework import check_extension, find_node, nodes_to_reset
from dagwire_server.core.scope import RunScope
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import (
    CANCELLED,
    COMPLETED,
    FAILED,
    NODE_STATUS_NAMES,
    RUN_CANCELLED,
    RUN_ENDED,
    RUN_PAUSED,
    RUN_RUNNING,
    RUN_STATUS_NAMES,
    RUNNING,
    SETTLED,
    WAITING,
    IllegalTransitionError,
)
from dagwire_server.core.walk import Walk
from dagwire_server.errors import WrongStateError
from dagwire_server.graph.compiler import Compiler
from dagwire_server.graph.plan import Plan
from dagwire_server.graph.spec import RunSpec, decode_run_spec, milliseconds
from dagwire_server.graph.tools import types_named
from dagwire_server.limits import over_limit
from dagwire_server.masking import Secrets
from dagwire_server.values import encode, quote


def whole_spec(state: RunState, values: Mapping[str, bytes]) -> RunSpec:
    """The run's graph, with the nodes that it has been sent since."""
    texts = (each if isinstance(each, str) else values[each.value_id] for each in state.extensions)
    return state.spec.extended([*map(decode_run_spec, texts)]) if state.extensions else state.spec


class Step(msgspec.Struct, gc=False):
    """What to commit, and what to do once it is committed."""

    batches: list[Batch]
    values: dict[str, bytes]
    inbox: InboxChanges
    endings: list[Ending]
    instructions: list[commands.Instruction]


class Machine:
    def __init__(
        self,
        plan: Plan,
        state: RunState,
        values: dict[str, bytes],
        secrets: Secrets,
        compiler: Compiler,
    ) -> None:
        """`plan` is that of `whole_spec`."""
        self.state = state
        self._plan = plan
        self._secrets = secrets
        self._compiler = compiler
        self._journal = Journal(state, secrets, values)
        self._instructions: list[commands.Instruction] = []
        self._begin_walk()
        self._opened = False
        self._has_alarm = bool(state.spec.graph.deadline or state.spec.graph.open)

    @property
    def ready(self) -> Ready:
        return self._walk.ready

    @property
    def owes_work(self) -> bool:
        """Whether another `Advance` would do something at the time of the last command."""
        if self.state.status in RUN_ENDED:
            return False
        waits = self.state.unsettled and self._walk.unblocked
        return bool(waits) or 0 < (self.next_due() or 0) <= self._journal.now

    @property
    def launches(self) -> int:
        """Grows by one with each attempt that it launches."""
        return self._walk.attempts.launches

    @cached_property
    def lacks_types(self) -> set[str]:
        """The types that it needs, and that the catalogue did not have as it was loaded."""
        unplanned = {node.spec.type for node in self._plan.nodes.values() if not node.type}
        return unplanned | self._planned_types.difference([*self._compiler.catalogue])

    @cached_property
    def _planned_types(self) -> set[str]:
        return types_named(self._plan.spec)

    @property
    def types(self) -> set[str]:
        """What a server must know in order to go on with the run."""
        return self._planned_types | self.state.added_types

    def running(self, report: commands.Report) -> NodeState | None:
        """The report's node, if that is still in the report's attempt."""
        node = self.state.nodes.get(report.node_id)
        return node if node and node.status == RUNNING and node.attempts == report.attempt else None

    def keyed_nodes(self) -> list[str]:
        """Those that may hold a concurrency key."""
        keyed = (node.id for node in self._plan.nodes.values() if node.spec.concurrency)
        return [node_id for node_id in keyed if self.state.nodes[node_id].status not in SETTLED]

    def holds_key(self, node_id: str) -> bool:
        """Whether an attempt with a concurrency key is under way, be it as a timer or a parent."""
        planned, node = self._plan.nodes.get(node_id), self.state.nodes.get(node_id)
        if not (planned and node and planned.spec.concurrency):
            return False
        return node.status == RUNNING or (node.status == WAITING and not node.error)

    def next_due(self) -> int | None:
        """When an `Advance` is next needed, in microseconds."""
        if self.state.status in RUN_ENDED:
            return None
        due = self._walk.attempts.next_due()
        if not self._has_alarm:
            return due
        times = due, alarms.deadline(self.state), alarms.idle_end(self.state)
        return min(filter(None, times), default=None)

    def handle(self, command: commands.Command, now: int) -> None:
        """The one way in. A RefusedError means that the command changed nothing."""
        self._journal.now = now
        if isinstance(command, commands.Abandon):
            self._abandon(command.message)
            return
        if not self._opened:
            self._open()
        # A request that comes after a deadline must not win because the timer has yet to ring.
        if self._has_alarm and self.state.status not in RUN_ENDED:
            self._ring_if_due(now)
        match command:
            case commands.AttemptEnded():
                if node := self.running(command):
                    self._walk.end_attempt(node, command)
            case commands.Advance():
                self._walk.advance(now)
            case commands.StartReady():
                self._walk.start_ready(command.node_ids, command.worker_id)
            case commands.Queue():
                for node_id in self.ready.unexplained(command.lane, command.message):
                    self._journal.queued(self.state.nodes[node_id], command.message)
            case commands.AttemptStreamed():
                if node := self.running(command):
                    self._journal.streamed(node, command.channel, command.text)
            case commands.AttemptProgressed():
                if node := self.running(command):
                    self._journal.progressed(node, command.fraction, command.message)
            case commands.AttemptSpent():
                node = self.state.nodes.get(command.node_id)
                if node and self.state.status not in RUN_ENDED:
                    self._journal.spent(node, command.usage)
            case commands.Extend():
                self._extend(command)
            case commands.CancelRun():
                self._cancel_run(command)
            case commands.CancelNode():
                self._cancel_node(command)
            case commands.Respond():
                self._respond(command)
            case commands.Pause():
                self._pause(command)
            case commands.Resume():
                self._resume()
            case commands.Retry():
                self._retry(command)
            case commands.Inherit():
                self._inherit(command)
        self._take_stock()

    def take(self) -> Step:
        step = Step(*self._journal.take(), self._instructions.copy())
        self._instructions.clear()
        return step

    def dismantle(self) -> None:
        """Free its plan a node at a time: all at once, a large one would stop every thread."""
        while self._plan.nodes:
            self._plan.nodes.popitem()

    def _begin_walk(self) -> None:
        self._scope = RunScope(self.state, self._journal.values, self._secrets)
        grower = Grower(self.state, self._scope, self._compiler, self._plan.spec.templates)
        self._walk = Walk(self._plan, grower, self._journal, self._instructions)
        self._unusable: IllegalTransitionError | None = None
        if len(self.state.nodes) > len(self._plan.nodes):
            try:
                self._walk.recall_children()
            except IllegalTransitionError as error:
                self._unusable = error  # It must still load, to be ended and deleted.

    def _ring_if_due(self, now: int) -> None:
        if 0 < alarms.deadline(self.state) <= now:
            deadline_ms = milliseconds(self.state.spec.graph.deadline)
            error = Error("TIMEOUT", f"the run passed its deadline of {deadline_ms:,.0f} ms")
            self._walk.stop(Stop(error, cancelled=False, forced=False))
        elif 0 < alarms.idle_end(self.state) <= now:
            self._extend(commands.Extend(None, close=True))

    def _take_stock(self) -> None:
        """End the run, or say that it waits, if there is nothing else left for it to do."""
        state, walk = self.state, self._walk
        if not state.unsettled and (state.stop or not state.is_open):
            if state.status not in RUN_ENDED:
                limits = self._compiler.limits
                end_run(self._plan, state, self._journal, self._scope, limits, walk.failed_node)
        elif state.status == RUN_RUNNING and (state.asking or not state.unsettled):
            busy = state.active > len(state.asking) + len(state.parents)
            if not (busy or (state.unsettled and (walk.ready or walk.unblocked))):
                self._journal.run_paused(requested=False)

    def _extend(self, extend: commands.Extend) -> None:
        state, extension = self.state, extend.extension
        if not extension and state.spec.graph.open and not state.is_open:
            return
        self._check_unended()
        if state.stop or not state.is_open:
            how = "stopping" if state.stop else "closed" if state.spec.graph.open else "not open"
            raise WrongStateError(f"the run is {how}, and takes no more nodes")
        if extension:
            added = self._compiler.plan(extension, state.nodes).nodes
            count, limit = len(state.nodes) + len(added), self._compiler.limits.nodes_per_run
            if count > limit:
                raise WrongStateError(over_limit("the node count", count, limit, "nodes_per_run"))
            check_extension(self._plan, state, added, extend.author)
            self._walk.stir()
            self._journal.extended(None, [*added.values()], encode(extension), extend.author)
            self._plan.spec.templates |= extension.templates | self._plan.spec.templates
            self._walk.graft(added)
        if extend.close:
            self._walk.stir()
            self._journal.run_closed()
            self._take_stock()

    def _open(self) -> None:
        self._opened = True
        if not self.state.sequence:
            self._journal.run_started()
        elif self._unusable:
            self._abandon(str(self._unusable))
        elif self.state.status not in RUN_ENDED:
            self._walk.pick_up()

    def _check_unended(self) -> None:
        if self.state.status in RUN_ENDED:
            raise WrongStateError(
                f"the run has already ended as {RUN_STATUS_NAMES[self.state.status]}"
            )

    def _cancel_run(self, cancel: commands.CancelRun) -> None:
        state = self.state
        if state.status == RUN_CANCELLED:
            return
        self._check_unended()
        if state.status == RUN_PAUSED:
            self._resume()
        if not state.stop or state.stop.draining:
            error = Error("CANCELLED", cancel.reason or "the run was cancelled")
            self._walk.stop(Stop(error, cancelled=True, forced=cancel.force))
        elif cancel.force and not state.stop.forced:
            self._walk.stop(state.stop._replace(forced=True))

    def _cancel_node(self, cancel: commands.CancelNode) -> None:
        node = find_node(self.state, cancel.node_id)
        if node.status not in SETTLED:
            self._walk.cancel(node, cancel.reason or "the node was cancelled")
        elif node.status != CANCELLED:
            status = NODE_STATUS_NAMES[node.status]
            raise WrongStateError(f"node {quote(cancel.node_id)} has already ended as {status}")

    def _respond(self, response: commands.Respond) -> None:
        node = find_node(self.state, response.node_id)
        if approvals.is_news(node, response, self._secrets):
            # The timer may not have rung yet, as when the server was down at the time.
            if 0 < node.due <= self._journal.now:
                raise WrongStateError(
                    f"the request of node {quote(response.node_id)} has timed out"
                )
            if stop := self._walk.doom(node):
                raise WrongStateError(f"the request is being withdrawn: {stop.error.message}")
            self._walk.answer(node, response.answer)

    def _pause(self, pause: commands.Pause) -> None:
        self._check_unended()
        if self.state.status != RUN_PAUSED:
            self._journal.run_paused(requested=True, message=pause.reason)
            self._walk.ready.clear()

    def _resume(self) -> None:
        if self.state.status != RUN_PAUSED:
            raise WrongStateError(f"the run is {RUN_STATUS_NAMES[self.state.status]}, not paused")
        self._journal.run_resumed()
        self._walk.look_again()

    def _retry(self, retry: commands.Retry) -> None:
        if self._unusable:
            raise WrongStateError(f"{self._unusable}: fork the run instead")
        nodes = self.state.nodes
        to_reset = nodes_to_reset(self._plan, self.state, self._walk.router, retry)
        self._walk.attempts.keep_inputs()
        self._journal.run_retried(
            len(to_reset), retry.budget, retry.author if retry.outputs else ""
        )
        for node_id, drops_children, new_key in to_reset:
            self._journal.reset(nodes[node_id], drops_children, new_key)
        for node_id, *_ in reversed(to_reset):
            if node_id in retry.outputs:
                self._journal.completed(nodes[node_id], retry.outputs[node_id])
        self._plan.nodes = {
            name: node for name, node in self._plan.nodes.items() if not node.parent
        }
        self._begin_walk()
        self._walk.attempts.count_outputs()

    def _inherit(self, inherit: commands.Inherit) -> None:
        for old in inherit.nodes:
            node = self.state.nodes[old.node_id]
            if old.status == COMPLETED:
                self._journal.completed(node, old.output_json, old.metadata_json, old.failures_json)
            elif not old.error:
                self._journal.skipped(node, old.skip_reason, "", "")
            elif old.status == FAILED:
                self._journal.failed(node, old.error, old.output_json, old.metadata_json)
            else:
                self._journal.cancelled(node, old.error.message)
        self._walk.attempts.count_outputs()

    def _abandon(self, message: str) -> None:
        state = self.state
        self._opened = True
        self._journal.drop_unapplied()
        self._walk.ready.clear()
        if not state.sequence:
            self._journal.run_started()
        for node in state.nodes.values():
            if node.status not in SETTLED:
                self._instructions.append(commands.Abort(node.id))
                self._journal.cancelled(node, message)
        if state.status not in RUN_ENDED:
            self._journal.run_failed(Error("INTERNAL", message), "")
