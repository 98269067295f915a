"""One run's state machine: which command does what, and when one is refused."""

from collections import OrderedDict

import msgspec

from dagwire_server.core import approvals, commands
from dagwire_server.core.journal import Batch, InboxChanges, Journal
from dagwire_server.core.rework import find_node, nodes_to_reset
from dagwire_server.core.scope import RunScope
from dagwire_server.core.state import Error, NodeState, RunState, Stop
from dagwire_server.core.transitions import (
    CANCELLED,
    COMPLETED,
    FAILED,
    NODE_STATUS_NAMES,
    RUN_CANCELLED,
    RUN_ENDED,
    RUN_PAUSED,
    RUN_STATUS_NAMES,
    RUNNING,
    SETTLED,
)
from dagwire_server.core.walk import Walk
from dagwire_server.errors import WrongStateError
from dagwire_server.graph.plan import Plan
from dagwire_server.limits import Limits
from dagwire_server.masking import Secrets
from dagwire_server.values import quote


class Step(msgspec.Struct, gc=False):
    """What to commit, and what to do once it is committed."""

    batches: list[Batch]
    values: dict[str, bytes]
    inbox: InboxChanges
    instructions: list[commands.Instruction]


class Machine:
    def __init__(
        self,
        plan: Plan,
        state: RunState,
        values: dict[str, bytes],
        secrets: Secrets,
        limits: Limits,
    ) -> None:
        self.state = state
        self._plan = plan
        self._secrets = secrets
        self._limits = limits
        self._journal = Journal(state, secrets, values)
        self._instructions: list[commands.Instruction] = []
        self._walk = self._new_walk()
        self._opened = False

    @property
    def ready(self) -> OrderedDict[str, None]:
        """The nodes that wait only for a slot."""
        return self._walk.ready

    @property
    def owes_work(self) -> bool:
        """Whether another `Advance` would do something at the time of the last command."""
        if self.state.status in RUN_ENDED:
            return False
        return bool(self._walk.unblocked) or 0 < (self._walk.next_due() or 0) <= self._journal.now

    @property
    def launches(self) -> int:
        """Grows by one with each attempt that it launches."""
        return self._walk.attempts.launches

    @property
    def lacks_types(self) -> set[str]:
        """The types of its nodes that the catalogue does not have."""
        return {node.spec.type for node in self._plan.nodes.values() if not node.type}

    def next_due(self) -> int | None:
        """When an `Advance` is next needed, in microseconds."""
        return None if self.state.status in RUN_ENDED else self._walk.next_due()

    def handle(self, command: commands.Command, now: int) -> None:
        """The one way in. A RefusedError means that the command changed nothing."""
        self._journal.now = now
        if isinstance(command, commands.Abandon):
            self._abandon(command.message)
            return
        if not self._opened:
            self._open()
        match command:
            case commands.AttemptEnded():
                if node := self._running(command):
                    self._walk.end_attempt(node, command)
            case commands.Advance():
                self._walk.advance(now)
            case commands.StartReady():
                self._walk.start_ready(command.count)
            case commands.AttemptStreamed():
                if node := self._running(command):
                    self._journal.streamed(node, command.channel, command.text)
            case commands.AttemptProgressed():
                if node := self._running(command):
                    self._journal.progressed(node, command.fraction, command.message)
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
        self._walk.take_stock()

    def take(self) -> Step:
        step = Step(*self._journal.take(), self._instructions.copy())
        self._instructions.clear()
        return step

    def _new_walk(self) -> Walk:
        scope = RunScope(self.state, self._journal.values, self._secrets)
        return Walk(self._plan, self.state, self._journal, scope, self._limits, self._instructions)

    def _open(self) -> None:
        self._opened = True
        if not self.state.sequence:
            self._journal.run_started()
        elif self.state.status not in RUN_ENDED:
            self._walk.pick_up()

    def _running(self, report: commands.Report) -> NodeState | None:
        node = self.state.nodes[report.node_id]
        return node if node.status == RUNNING and node.attempts == report.attempt else None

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
        if not state.stop:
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
        if approvals.is_news(node, response):
            # The timer may not have rung yet, as when the server was down at the time.
            if 0 < node.due <= self._journal.now:
                raise WrongStateError(
                    f"the request of node {quote(response.node_id)} has timed out"
                )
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
        nodes = self.state.nodes
        to_reset = nodes_to_reset(self._plan, self.state, self._walk.router, retry)
        self._journal.run_retried(len(to_reset))
        for node_id in to_reset:
            self._journal.reset(nodes[node_id])
        for node_id, output in retry.outputs.items():
            self._journal.completed(nodes[node_id], output)
        self._walk = self._new_walk()
        self._walk.attempts.count_outputs()

    def _inherit(self, inherit: commands.Inherit) -> None:
        for old in inherit.nodes:
            node = self.state.nodes[old.node_id]
            if old.status == COMPLETED:
                self._journal.completed(node, old.output_json, old.metadata_json)
            elif not old.error:
                self._journal.skipped(node, old.skip_reason, "", "")
            elif old.status == FAILED:
                self._journal.failed(node, old.error, old.output_json, old.metadata_json)
            else:
                self._journal.cancelled(node, old.error.message)

    def _abandon(self, message: str) -> None:
        state = self.state
        self._opened = True
        self._journal.drop_unapplied()
        self._walk.ready.clear()
        if not state.sequence:
            self._journal.run_started()
        for node in state.nodes.values():
            if node.status not in SETTLED:
                self._instructions.append(commands.Abort(node.spec.id))
                self._journal.cancelled(node, message)
        if state.status not in RUN_ENDED:
            self._journal.run_failed(Error("INTERNAL", message), "")
