"""The events with which a retry or a fork begins."""

from dagwire_server.base.masking import Secrets
from dagwire_server.core.commands import Inherit, Retry
from dagwire_server.core.journal import Journal
from dagwire_server.core.retry_fork.retry import nodes_to_reset
from dagwire_server.core.scheduler import Scheduler
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import COMPLETED, FAILED
from dagwire_server.graph.plan import Plan


def write_retry(
    retry: Retry, plan: Plan, state: RunState, scheduler: Scheduler, journal: Journal
) -> None:
    nodes = state.nodes
    to_reset = nodes_to_reset(plan, state, scheduler.edges, retry)
    journal.run_retried(
        len(to_reset), retry.budget, retry.author if retry.outputs or retry.from_nodes else ""
    )
    for node_id, drops_children, new_key in to_reset:
        journal.reset(nodes[node_id], drops_children, new_key)
    for node_id, *_ in reversed(to_reset):
        if node_id in retry.outputs:
            scheduler.decide_early(node_id)
            journal.completed(nodes[node_id], retry.outputs[node_id])


def write_inherited(
    inherit: Inherit, state: RunState, secrets: Secrets, scheduler: Scheduler, journal: Journal
) -> None:
    for value_id, text in inherit.copied.items():
        journal.values.save(value_id, text)
    for old in inherit.nodes:
        node = state.nodes[old.node_id]
        if old.sealed:  # This masks its secrets, even if the fork no longer names them.
            secrets.unseal(old.sealed, "an inherited result")
        scheduler.decide_early(node.id)
        if old.status == COMPLETED:
            journal.completed(node, old.output_json, old.metadata_json, old.failures_json)
        elif not old.error:
            journal.skipped(node, old.skip_reason, "", "")
        elif old.status == FAILED:
            journal.failed(node, old.error, old.output_json, old.metadata_json)
        else:
            journal.cancelled(node, old.error.message)
