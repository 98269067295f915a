"""The result of a graph whose nodes have all settled, be it a run or a sub-graph."""

from collections.abc import Sequence
from itertools import repeat
from typing import cast

from msgspec import Raw

from dagwire_server.base.limits import INLINE_VALUE_BYTES, Limits, over_limit
from dagwire_server.base.values import (
    InvalidValueError,
    Json,
    ValueTooLargeError,
    encode,
    encode_checked,
    quote,
)
from dagwire_server.core.budget import budget_error
from dagwire_server.core.composites import LargeComposite, compose
from dagwire_server.core.journal import Journal
from dagwire_server.core.records import Error, NodeState, Stored, Value, size_of
from dagwire_server.core.scope import RunScope
from dagwire_server.core.sealed import sealed_value
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import CANCELLED, SKIPPED
from dagwire_server.expr import EvaluationError
from dagwire_server.expr.large import TooLargeError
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
) -> bytes | Stored:
    """Raises EvaluationError or InvalidValueError."""
    prefix = frame.prefix
    if plan.output:
        needed = plan.output.reads.needs
        skipped = frozenset(name for name in needed if state.nodes[prefix + name].status == SKIPPED)
        try:
            output = plan.output.render(scope.inside(frame), skipped)
        except TooLargeError as error:
            output = plan.output.render_with_large(scope.inside(frame), skipped)
            return cast(Stored, _by_reference(output, scope, error))
        return encode_checked(output, "the output", limits)

    keys = _last_nodes(plan)
    nodes = [state.nodes[prefix + node_id] for node_id in keys]
    # A run's own output is only ever shown, so it must not fail for a secret that has changed.
    return joined(nodes, keys, scope, limits, unmasked=bool(prefix))


def _by_reference(value: Json, scope: RunScope, refusal: TooLargeError) -> Value:
    """Stores a value around the large ones in it. What is stored so cannot hold a secret."""
    if isinstance(value, LargeComposite):
        return value.stored
    if _holds_large(value):
        is_list = isinstance(value, list)
        keys, members = ([None] * len(value), value) if is_list else ([*value], value.values())
        _by_reference(keys, scope, refusal)
        parts = [_by_reference(member, scope, refusal) for member in members]
        return compose(zip(keys, parts, strict=True), b"[]" if is_list else b"{}", scope.values)
    if scope.secrets.mask_json(text := encode(value)) is not text:
        raise refusal
    return text.decode()


def _holds_large(value: Json) -> bool:
    if isinstance(value, (list, dict)):
        return any(map(_holds_large, value.values() if isinstance(value, dict) else value))
    return isinstance(value, LargeComposite)


def _last_nodes(plan: Plan) -> list[str]:
    return [name for name, node in plan.nodes.items() if not (node.successors or node.parent)]


def joined(
    nodes: Sequence[NodeState | None],
    keys: Sequence[str] | None,
    scope: RunScope,
    limits: Limits,
    *,
    unmasked: bool = True,
) -> bytes | Stored:
    """Their outputs as a list or, with `keys`, as an object. None of them is decoded."""
    if scope.is_self_contained:
        members = [Raw(cast(str, node.output) or "null") if node else None for node in nodes]
        text = encode(members if keys is None else dict(zip(keys, members, strict=True)))
        if len(text) <= limits.value_bytes:
            return text
    outputs: list[Value] = [node.output or "null" if node else "null" for node in nodes]
    sealed = [node for node in nodes if node and node.sealed] if unmasked else []
    stored = [output for output in outputs if isinstance(output, Stored)]
    size = sum(map(size_of, outputs)) + len(outputs) + sum(len(key) + 3 for key in keys or ())
    brackets = b"[]" if keys is None else b"{}"
    if not sealed and size > INLINE_VALUE_BYTES and (stored or size >= limits.value_bytes):
        return compose(zip(keys or repeat(None), outputs, strict=False), brackets, scope.values)
    if sealed and size > limits.value_bytes:
        message = over_limit("its size", size, limits.value_bytes, "value_bytes")
        raise ValueTooLargeError(f"{message}, which holds for outputs that have secrets in them")
    scope.values.require([*stored, *map(sealed_value, sealed)])
    texts = [
        scope.text(scope.result(node).output if sealed and node and node.sealed else output)
        or b"null"
        for node, output in zip(nodes, outputs, strict=True)
    ]
    if keys is not None:
        texts = [encode(key) + b":" + text for key, text in zip(keys, texts, strict=True)]
    return brackets[:1] + b",".join(texts) + brackets[1:]
