"""How a run ends, once all of its nodes have settled."""

from dagwire_server.core.journal import Journal
from dagwire_server.core.scope import RunScope
from dagwire_server.core.state import Error, NodeState, RunState
from dagwire_server.core.transitions import CANCELLED, SKIPPED
from dagwire_server.expr import EvaluationError
from dagwire_server.graph.plan import Plan
from dagwire_server.limits import Limits, over_limit
from dagwire_server.values import (
    InvalidValueError,
    ValueTooLargeError,
    encode,
    encode_checked,
    quote,
)


def failure_of(node: NodeState) -> Error:
    """A node's error, as the error of its run."""
    assert node.error
    ended = "was cancelled" if node.status == CANCELLED else "failed"
    return Error(node.error.reason, f"node {quote(node.spec.id)} {ended}: {node.error.message}")


def end_run(
    plan: Plan, state: RunState, journal: Journal, scope: RunScope, limits: Limits, failed_node: str
) -> None:
    if state.stop and state.stop.cancelled:
        journal.run_cancelled(state.stop.error.message)
    elif failed_node:
        journal.run_failed(failure_of(state.nodes[failed_node]), failed_node)
    elif state.stop:
        journal.run_failed(state.stop.error, "")
    else:
        try:
            output = _output(plan, state, scope, limits)
        except (EvaluationError, InvalidValueError) as error:
            journal.run_failed(Error(error.reason, f"output: {error}"), "")
        else:
            journal.run_completed(output)


def _output(plan: Plan, state: RunState, scope: RunScope, limits: Limits) -> bytes:
    if plan.output:
        needed = plan.output.reads.needs
        skipped = frozenset(name for name in needed if state.nodes[name].status == SKIPPED)
        return encode_checked(plan.output.render(scope.at(""), skipped), "the output", limits)

    # The outputs are JSON text already, so they are joined without being read.
    members, size = [], 1
    for node_id, planned in plan.nodes.items():
        if not planned.successors:
            text = scope.output_json(state.nodes[node_id])
            members.append(
                encode(node_id) + b":" + (text.encode() if isinstance(text, str) else text)
            )
            size += len(members[-1]) + 1
            if size > limits.value_bytes:
                message = over_limit("its size so far", size, limits.value_bytes, "value_bytes")
                raise ValueTooLargeError(f"{message}; set `output` to the part that is wanted")
    return b"{" + b",".join(members) + b"}"
