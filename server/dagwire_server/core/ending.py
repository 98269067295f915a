"""The result of a graph whose nodes have all settled, be it a run or a sub-graph."""

from collections.abc import Iterable

from dagwire_server.base.limits import Limits, over_limit
from dagwire_server.base.values import (
    InvalidValueError,
    ValueTooLargeError,
    encode,
    encode_checked,
    quote,
)
from dagwire_server.core.budget import budget_error
from dagwire_server.core.journal import Journal
from dagwire_server.core.records import Error, NodeState
from dagwire_server.core.scope import RunScope
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import CANCELLED, SKIPPED
from dagwire_server.expr import EvaluationError
from dagwire_server.graph.plan import Frame, Plan


def failure_of(node: NodeState, unmasked: Error | None = None) -> Error:
    """A node's error, as the error of its run or its parent. It names the child that began it."""
    error = unmasked or node.error
    assert error
    if error.origin_node:
        return error
    ended = "was cancelled" if node.status == CANCELLED else "failed"
    message = f"node {quote(node.id)} {ended}: {error.message}"
    return error._replace(message=message, origin_node=node.id)


def end_run(
    plan: Plan, state: RunState, journal: Journal, scope: RunScope, limits: Limits, failed_node: str
) -> None:
    graph = state.spec.graph
    if state.stop and state.stop.cancelled:
        journal.run_cancelled(state.stop.error.message)
    elif failed_node and (graph.fail_fast or not graph.open):
        journal.run_failed(failure_of(state.nodes[failed_node]), failed_node)
    elif state.stop and state.stop.draining and state.budget:
        # With what the nodes that were still running have spent since.
        journal.run_failed(budget_error(state, state.budget) or state.stop.error, "")
    elif state.stop:
        journal.run_failed(state.stop.error, "")
    else:
        try:
            output = graph_output(plan, scope.top, state, scope, limits)
        except (EvaluationError, InvalidValueError) as error:
            journal.run_failed(Error(error.reason, f"output: {error}"), "")
        else:
            masked = state.has_sealed_results and not plan.output
            masked = masked and any(state.nodes[name].sealed for name in _last_nodes(plan))
            journal.run_completed(output, masked=masked)


def graph_output(
    plan: Plan, frame: Frame, state: RunState, scope: RunScope, limits: Limits
) -> bytes:
    """Raises EvaluationError or InvalidValueError."""
    prefix = frame.prefix
    if plan.output:
        needed = plan.output.reads.needs
        skipped = frozenset(name for name in needed if state.nodes[prefix + name].status == SKIPPED)
        return encode_checked(
            plan.output.render(scope.inside(frame), skipped), "the output", limits
        )

    def output_of(node: NodeState) -> bytes:
        # A run's own output is only ever shown, so it must not fail for a secret that has changed.
        return scope.result(node).output if prefix and node.sealed else scope.text(node.output)

    members = (
        encode(node_id) + b":" + (output_of(state.nodes[prefix + node_id]) or b"null")
        for node_id in _last_nodes(plan)
    )
    return b"{" + joined(members, limits, "set `output` to the part that is wanted") + b"}"


def _last_nodes(plan: Plan) -> Iterable[str]:
    return (name for name, node in plan.nodes.items() if not (node.successors or node.parent))


def joined(members: Iterable[bytes], limits: Limits, advice: str) -> bytes:
    """Outputs are JSON text already, so they are put together without being read."""
    parts, size = [], 1
    for member in members:
        parts.append(member)
        if (size := size + len(member) + 1) > limits.value_bytes:
            message = over_limit("its size so far", size, limits.value_bytes, "value_bytes")
            raise ValueTooLargeError(f"{message}; {advice}")
    return b",".join(parts)
