"""One run's state machine: which command does what, and when one is refused."""

from functools import cached_property

import msgspec

from dagwire.execution import reports
from dagwire_server.base.errors import WrongStateError
from dagwire_server.base.limits import PLANNED_NODE_BYTES, over_limit
from dagwire_server.base.masking import Secrets
from dagwire_server.base.values import quote
from dagwire_server.core import alarms, commands
from dagwire_server.core.batches import Batch
from dagwire_server.core.checkpoint import NO_SPECS, Specs
from dagwire_server.core.children.replay import ReplayError
from dagwire_server.core.ending import end_run
from dagwire_server.core.journal import Journal, WaitChanges
from dagwire_server.core.lingering import Lingering
from dagwire_server.core.loads import Loads
from dagwire_server.core.pacing import Allowance, Pacing, Unlimited
from dagwire_server.core.ready import Ready
from dagwire_server.core.records import Ending, Error, NodeState, Stop, cancellation
from dagwire_server.core.retry_fork.coverage import check_extension
from dagwire_server.core.retry_fork.retry import find_node
from dagwire_server.core.retry_fork.writing import write_inherited, write_retry
from dagwire_server.core.run_plan import RunPlan
from dagwire_server.core.scheduler import Scheduler
from dagwire_server.core.scope import RunScope
from dagwire_server.core.sealed import mask_spec, name_secrets
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import (
    CANCELLED,
    NODE_STATUS_NAMES,
    OUTSIDE_WAITS,
    RUN_CANCELLED,
    RUN_ENDED,
    RUN_PAUSED,
    RUN_RUNNING,
    RUN_STATUS_NAMES,
    RUNNING,
    SETTLED,
    WaitKind,
)
from dagwire_server.core.values import Values
from dagwire_server.core.waits import RULES
from dagwire_server.graph.compiler import Compiler
from dagwire_server.graph.plan import Plan
from dagwire_server.graph.spec import milliseconds
from dagwire_server.graph.tools import types_named

_UNLIMITED = Unlimited()


class Step(msgspec.Struct, gc=False):
    """What to commit, and what to do once it is committed."""

    batches: list[Batch]
    waits: WaitChanges
    endings: list[Ending]
    instructions: list[commands.Instruction]


class Machine:
    def __init__(
        self,
        plan: Plan,
        state: RunState,
        values: Values,
        secrets: Secrets,
        compiler: Compiler,
        unusable: Error | None = None,
        saved: Specs = NO_SPECS,
        *,
        is_partial: bool = False,
    ) -> None:
        """An `unusable` run can only fail, and be deleted.

        `plan` is that of `whole_spec` or, if it `is_partial`, of `saved.usable_part`.
        """
        self.state = state
        self.values = values
        self._allowance: Allowance = _UNLIMITED
        self._run_plan = RunPlan(plan, state, compiler, saved, is_partial=is_partial)
        self._secrets = secrets.unnamed()
        self._compiler = compiler
        self._unusable = unusable
        name_secrets(plan, self._secrets, self._compiler)
        self._journal = Journal(state, self._secrets, values)
        self._lingering = Lingering()
        self._instructions: list[commands.Instruction] = []
        self._create_scheduler()
        self._opened = False
        self._has_alarm = bool(state.spec.graph.deadline or state.spec.graph.open)

    @property
    def ready(self) -> Ready:
        return self._scheduler.ready

    @property
    def owes_work(self) -> bool:
        """Whether another `Advance` would do something at the time of the last command."""
        if self.state.status in RUN_ENDED:
            return False
        if self.state.unsettled and self._scheduler.unblocked:
            return True
        return 0 < (self.next_due() or 0) <= self._journal.now

    @property
    def awaits_reports(self) -> bool:
        """Whether it needs to hear from something other than an attempt that is under way."""
        scheduler, lingering = self._scheduler, self._lingering
        is_held = scheduler.loads or scheduler.pacing.held or scheduler.pacing.is_stalled
        return bool(scheduler.lookups or lingering.awaited or lingering.deferred or is_held)

    @property
    def size_bytes(self) -> int:
        """About what its state and its plan take in memory."""
        planned = len(self._plan.nodes) * PLANNED_NODE_BYTES
        return self.state.size_bytes + planned + self._scope.query_bytes

    @property
    def has_used_loaded(self) -> bool:
        """Whether the nodes for which the latest load was have moved on."""
        served, unblocked = self.loads.served, self._scheduler.unblocked
        is_next = unblocked and unblocked[0] in served and self.state.unsettled
        return not (is_next or any(node_id in self.ready for node_id in served))

    def limit_memory(self, allowance: Allowance) -> None:
        self._allowance = self.pacing.allowance = allowance

    @property
    def is_ending(self) -> bool:
        """Whether the run has ended, or will as soon as its handlers have stopped."""
        return not self.state.unsettled and bool(self.state.stop or not self.state.is_open)

    @property
    def lingering_nodes(self) -> list[str]:
        """Once for each handler that may still be running after its attempt has ended."""
        return [
            node_id for node_id, count in self._lingering.handlers.items() for _ in range(count)
        ]

    @property
    def launches(self) -> int:
        """Grows by one with each attempt that it launches."""
        return self._scheduler.attempts.launches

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

    def running(self, report: reports.Report) -> NodeState | None:
        """The report's node, if that is still in the report's attempt."""
        node = self.state.nodes.get(report.node_id)
        return node if node and node.status == RUNNING and node.attempts == report.attempt else None

    def holds_key(self, node_id: str) -> bool:
        """For a node that has taken a concurrency key: whether it still needs that.

        It does while its handler may be running, or it waits as a timer or a parent.
        """
        if node_id in self._lingering.handlers:
            return True
        node = self.state.nodes.get(node_id)
        if node and node.wait:
            return RULES[node.wait.kind].holds_key
        return node is not None and node.status == RUNNING

    def next_due(self) -> int | None:
        """When an `Advance` is next needed, in microseconds."""
        if self.state.status in RUN_ENDED:
            return None
        due = self._scheduler.attempts.timers.next_due()
        if not (self._has_alarm or self._lingering.awaited):
            return due
        times = alarms.deadline(self.state), alarms.idle_end(self.state)
        return min(filter(None, (due, self._lingering.next_due(), *times)), default=None)

    def stored_plan(self) -> bytes:
        """What a new run's log starts with. Ask for it before the first command."""
        return self._journal.plan(self._plan.nodes.values())

    def handle(self, command: commands.Command, now: int) -> None:
        """The one way in. After a RefusedError or a NotLoadedError, the command changed nothing.

        Only a request can raise either.
        """
        self._journal.now = now
        if type(command) is commands.Abandon:
            self._abandon(Error("INTERNAL", command.message))
            return
        if not self._opened:
            self._open()
        # A request that comes after a deadline must not win because the timer has yet to fire.
        if self._has_alarm and self.state.status not in RUN_ENDED:
            self._fire_run_timers(now)
        match command:
            case reports.AttemptEnded():
                if command.lingers:
                    self._lingering.add(command.node_id)
                if node := self.running(command):
                    self._scheduler.end_attempt(node, command)
            case commands.Advance():
                if self._lingering.awaited:
                    self._lingering.expire(now)
                    self._scheduler.unblocked += self._lingering.take_deferred()
                if self.pacing.held:
                    self._scheduler.unblocked += self.pacing.due_attempts()
                self._scheduler.advance(now)
                if self.pacing.parents:
                    self._scheduler.unblocked += self.pacing.due_parents()
            case commands.StartReady():
                self._scheduler.start_ready(command.node_ids, command.worker_id)
                if self.pacing.parents:
                    self._scheduler.unblocked += self.pacing.due_parents()
            case commands.Queue():
                for node_id in self.ready.unexplained(command.partition, command.message):
                    self._journal.queued(self.state.nodes[node_id], command.message)
            case reports.AttemptStreamed():
                if node := self.running(command):
                    self._journal.streamed(node, command.channel, command.text)
            case reports.AttemptProgressed():
                if node := self.running(command):
                    self._journal.progressed(node, command.fraction, command.message)
            case reports.AttemptSpent():
                node = self.state.nodes.get(command.node_id)
                if node and self.state.status not in RUN_ENDED:
                    self._scheduler.charge(node, command)
            case reports.AttemptStopped():
                self._lingering.remove(command.node_id)
                self._scheduler.unblocked += self._lingering.take_deferred()
            case commands.LookedUp():
                self._scheduler.end_look_up(command)
            case commands.Loaded():
                self.loads.end(command.texts)
            case commands.Reclaim():
                self._reclaim(command.node_ids)
            case commands.Extend():
                self._extend(command)
            case commands.CancelRun():
                self._cancel_run(command)
            case commands.CancelNode():
                self._cancel_node(command)
            case commands.EndWait():
                find_node(self.state, command.node_id)
                self.values.read.clear()
                self._scheduler.end_wait(command)
            case commands.Pause():
                self._pause(command)
            case commands.Resume():
                self._resume()
            case commands.Retry():
                self._retry(command)
            case commands.Inherit():
                write_inherited(command, self.state, self._secrets, self._scheduler, self._journal)
        self._update_run_status()

    def take(self) -> Step:
        step = Step(*self._journal.take(), self._instructions.copy())
        self._instructions.clear()
        return step

    def take_first(self) -> list[Batch]:
        """A part of the next step that can be committed alone, if the whole is too large."""
        return self._journal.take_first()

    @property
    def is_partial(self) -> bool:
        return self._run_plan.is_partial

    @property
    def wants_whole_plan(self) -> bool:
        """Whether its owner should call `complete_plan` before it answers the next load."""
        return self._run_plan.is_wanted_whole

    def whole_plan(self) -> Plan:
        """For `complete_plan`. It may be slow, and can be called in another thread."""
        return self._run_plan.whole()

    def complete_plan(self, whole: Plan) -> None:
        self._run_plan.complete(whole)

    @property
    def wants_checkpoint(self) -> bool:
        return not self._unusable and self._run_plan.wants_checkpoint

    def checkpoint(self) -> bytes | None:
        """For a run that is leaving memory. None if the one that it has is good enough."""
        return self._run_plan.checkpoint() if self.wants_checkpoint else None

    def dismantle(self) -> None:
        """Free its plan a node at a time: all at once, a large one would stop every thread."""
        self._scope.forget_queries()
        while self._plan.nodes:
            self._plan.nodes.popitem()

    def _create_scheduler(self) -> None:
        """It changes nothing if it raises NotLoadedError."""
        plan, has_children = self._run_plan.without_children()
        state, compiler = self.state, self._compiler
        scope = RunScope(state, self.values, self._secrets, compiler.limits.value_bytes)
        scope.top.input = plan.spec.input  # The state's may be masked.
        scheduler = Scheduler(
            plan,
            state,
            scope,
            compiler,
            self._journal,
            self._instructions,
            self._lingering,
            is_partial=self._run_plan.is_partial,
        )
        scheduler.pacing.allowance = self._allowance
        try:
            if has_children:
                scheduler.parents.replay_children()
        except ReplayError as replay:
            self._unusable = self._unusable or replay.error
        self._plan = self._run_plan.plan = plan
        self._scope, self._scheduler = scope, scheduler
        self.pacing: Pacing = scheduler.pacing
        self.loads: Loads = scheduler.loads
        """The machine's owner begins each load, and answers with a Loaded."""

    def _reclaim(self, node_ids: list[str]) -> None:
        """A worker may still be running the handler of an attempt that has ended."""
        for node in filter(None, map(self.state.nodes.get, node_ids)):
            if node.assigned and node.error:
                self._scheduler.attempts.adopt(node)
                self._lingering.add(node.id)
                self._instructions.append(commands.Abort(node.id))

    def _fire_run_timers(self, now: int) -> None:
        if 0 < alarms.deadline(self.state) <= now:
            deadline_ms = milliseconds(self.state.spec.graph.deadline)
            error = Error("TIMEOUT", f"the run passed its deadline of {deadline_ms:,.0f} ms")
            self._scheduler.stop(Stop(error, cancelled=False, forced=False))
        elif 0 < alarms.idle_end(self.state) <= now:
            self._extend(commands.Extend(None, close=True))

    def _update_run_status(self) -> None:
        """End the run, or say that it waits, if there is nothing else left for it to do."""
        state, scheduler = self.state, self._scheduler
        if (state.budget or scheduler.lookups is not None) and not scheduler.unblocked:
            scheduler.refill()
        if not state.unsettled and (state.stop or not state.is_open):
            # A handler that is stopping may yet report what it has spent, or be tidying up.
            waits = self._lingering.awaited and not (state.stop and state.stop.forced)
            if state.status not in RUN_ENDED and not waits:
                self._end()
        elif state.status == RUN_RUNNING and (state.waiting or not state.unsettled):
            if state.unsettled and OUTSIDE_WAITS.isdisjoint(state.waiting):
                return
            outside = sum(len(state.waiting.get(kind, ())) for kind in OUTSIDE_WAITS)
            if state.unsettled and not outside:
                return
            parents = len(state.waiting.get(WaitKind.CHILDREN, ()))
            busy = state.active > outside + parents or self.awaits_reports
            if not (busy or (state.unsettled and (scheduler.ready or scheduler.unblocked))):
                self._journal.run_paused(requested=False)

    def _end(self) -> None:
        if "" in self.loads.deferred:
            return
        # Every command ends by trying this, so nothing needs to be requeued.
        self.loads.attempt("", self._write_ending, self._run_plan, lambda _: None)

    def _write_ending(self, run_plan: RunPlan) -> None:
        run_plan.require_whole()
        given = self._plan, self.state, self._journal, self._scope, self._compiler.limits
        end_run(*given, self._scheduler.failed_node)
        self.loads.clear()
        self._scope.forget_queries()

    def _extend(self, extend: commands.Extend) -> None:
        state, extension = self.state, extend.extension
        if not extension and state.spec.graph.open and not state.is_open:
            return
        self._check_unended()
        if state.stop or not state.is_open:
            how = "stopping" if state.stop else "closed" if state.spec.graph.open else "not open"
            raise WrongStateError(f"the run is {how}, and takes no more nodes")
        if extension:
            self._run_plan.complete()
            added = (plan := self._compiler.plan(extension, state.nodes)).nodes
            count, limit = len(state.nodes) + len(added), self._compiler.limits.nodes_per_run
            if count > limit:
                raise WrongStateError(over_limit("the node count", count, limit, "nodes_per_run"))
            check_extension(self._plan, state, added, self._scheduler.edges.questions)
            definition = mask_spec(extension, self._secrets)
            name_secrets(plan, self._secrets, self._compiler)
            self._scheduler.leave_waiting()
            self._journal.run_extended([*added.values()], definition, extend.author)
            self._run_plan.add(extension)
            self._scheduler.add_nodes(added)
        if extend.close:
            self._scheduler.leave_waiting()
            self._journal.run_closed()
            self._update_run_status()

    def _open(self) -> None:
        self._opened = True
        if not self.state.sequence:
            self._journal.run_started(self._plan.nodes.values())
        elif self._unusable:
            self._abandon(self._unusable)
        elif self.state.status not in RUN_ENDED:
            self._scheduler.recover()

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
            error = cancellation(cancel.reason or "the run was cancelled")
            self._scheduler.stop(Stop(error, cancelled=True, forced=cancel.force))
        elif cancel.force and not state.stop.forced:
            self._scheduler.stop(state.stop._replace(forced=True))

    def _cancel_node(self, cancel: commands.CancelNode) -> None:
        node = find_node(self.state, cancel.node_id)
        if node.status not in SETTLED:
            self._scheduler.cancel(node, cancel.reason or "the node was cancelled")
        elif node.status != CANCELLED:
            status = NODE_STATUS_NAMES[node.status]
            raise WrongStateError(f"node {quote(cancel.node_id)} has already ended as {status}")

    def _pause(self, pause: commands.Pause) -> None:
        self._check_unended()
        if self.state.status != RUN_PAUSED:
            self._journal.run_paused(requested=True, message=pause.reason)
            self._scheduler.ready.clear()

    def _resume(self) -> None:
        if self.state.status != RUN_PAUSED:
            raise WrongStateError(f"the run is {RUN_STATUS_NAMES[self.state.status]}, not paused")
        self._journal.run_resumed()
        self._scheduler.revisit()

    def _retry(self, retry: commands.Retry) -> None:
        if self._unusable:
            raise WrongStateError(f"{self._unusable.message}: submit it again instead")
        self._run_plan.complete()
        self.values.read.clear()
        if self.state.status in RUN_ENDED and not self.values.fetch:
            # This plans again the children that have completed, and asks for all that that reads.
            self._scheduler.attempts.keep_inputs()
            self._create_scheduler()
        write_retry(retry, self._plan, self.state, self._scheduler, self._journal)
        self._lingering.deferred.clear()
        self._create_scheduler()

    def _abandon(self, error: Error) -> None:
        state = self.state
        self._opened = True
        self.loads.clear()
        self._scheduler.ready.clear()
        if not state.sequence:
            self._journal.run_started(self._plan.nodes.values())
        for node in state.nodes.values():
            if node.status not in SETTLED:
                self._instructions.append(commands.Abort(node.id))
                self._journal.cancelled(node, error.message)
        if state.status not in RUN_ENDED:
            self._journal.run_failed(error, "")
