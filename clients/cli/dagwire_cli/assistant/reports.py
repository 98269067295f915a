"""Runs and faults as a model reads them: what matters first, and how to get the rest."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec import structs

from dagwire import Fault, Node, NodeDetails, NotFoundError, RunDetails
from dagwire_cli.assistant.engines import Engine
from dagwire_cli.assistant.outputs import output_of, with_outputs
from dagwire_cli.assistant.truncation import cut, fair_share, size
from dagwire_cli.views.approvals import how_to_go_on

type Report = dict[str, Any]

NODES_SHOWN = 20
_LIKE_CHILDREN_SHOWN = 3
_OUTPUT_CHARS = 8_000
"""For a run's output, and again for the outputs of all the nodes that are shown."""
_ERROR_CHARS = 4_000
"""For the errors of all the nodes that are shown."""
_ATTEMPTS_SHOWN = 5
_PARAMS_CHARS = 4_000
"""For a node's params, and again for its item."""
_QUESTIONS_SHOWN = 10
_LINE_CHARS = 600
_FAULTS_SHOWN = 100
_URGENCY = ("failed", "running", "waiting", "cancelled", "completed", "skipped", "pending")


def faults(engine: Engine, found: Sequence[Fault], *, complete: bool = True) -> Report:
    shown = [
        structs.replace(fault, message=engine.reword(fault.message), hint=engine.reword(fault.hint))
        for fault in found[:_FAULTS_SHOWN]
    ]
    report: Report = {"valid": False, "faults": shown}
    if len(found) > _FAULTS_SHOWN or not complete:
        count = f"{len(found) - _FAULTS_SHOWN:,} more faults" if complete else "More faults"
        report["next"] = f"{count} are not shown. Repair these and their like, and send it again."
    return report


async def summary(engine: Engine, run_id: str, nodes: Sequence[Node] | None = None) -> Report:
    """Report a run and the most relevant `nodes`. A completed run omits its successes."""
    run = await engine.client.get(run_id, outputs=False)
    if nodes is None:
        ended_well = run.status == "completed"
        nodes = [n for n in run.nodes.values() if not (ended_well and n.status == "completed")]
    chosen = _most_relevant(nodes, run.failed_node)
    report = await with_nodes(engine, run, [node for node in nodes if node.id in chosen])
    if left_out := len(nodes) - len(chosen):
        report["nodes_cut"] = f"{left_out:,} more; get_run lists them"
    return report


async def with_nodes(
    engine: Engine, run: RunDetails, nodes: Sequence[Node], *, first_page: bool = True
) -> Report:
    report: Report = {"run_id": run.id, "status": run.status}
    if run.status == "completed" and first_page:
        report |= _output(await output_of(engine.client, run.id), _OUTPUT_CHARS)
    nodes = await with_outputs(engine.client, run.id, nodes)
    output_room = fair_share((node.output for node in nodes), _OUTPUT_CHARS)
    why_room = fair_share(map(_why, nodes), _ERROR_CHARS)
    details = {
        "error": run.error,
        "failed_node": run.failed_node,
        "usage": run.usage,
        "node_counts": Counter(node.status for node in run.nodes.values()),
        "nodes": {node.id: _node(engine, node, output_room, why_room) for node in nodes},
    }
    report |= {name: value for name, value in details.items() if value}
    return report if run.ended_at else report | await _next_step(engine, run)


def node_details(engine: Engine, details: NodeDetails) -> Report:
    node, attempts = details.node, details.attempts[-_ATTEMPTS_SHOWN:]
    report: Report = {"node_id": node.id, "type": node.type, "status": node.status}
    if why := _why(node):
        report["why"] = cut(engine.reword(why), _LINE_CHARS)
    if details.params_problem:
        report["params_problem"] = cut(details.params_problem, _LINE_CHARS)
    else:
        report["params"] = cut(details.params, _PARAMS_CHARS)
    if details.has_item:
        report["item"] = cut(details.item, _PARAMS_CHARS)
    output_room = fair_share((attempt.output for attempt in attempts), _OUTPUT_CHARS)
    error_room = fair_share((str(attempt.error) for attempt in attempts), _ERROR_CHARS)
    traceback_room = fair_share((attempt.traceback for attempt in attempts), _ERROR_CHARS)
    report["attempts"] = []
    for attempt in attempts:
        facts = {
            "number": attempt.number,
            "status": attempt.status,
            "output": cut(attempt.output, output_room),
            "error": attempt.error and cut(engine.reword(str(attempt.error)), error_room),
            "traceback": cut(attempt.traceback, traceback_room),
        }
        report["attempts"].append({name: fact for name, fact in facts.items() if fact is not None})
    if left_out := len(details.attempts) - len(attempts):
        report["attempts_cut"] = f"{left_out:,} earlier ones are not shown"
    return report


async def check_has_output(engine: Engine, run_id: str, node_id: str) -> None:
    """The engine gives null for a node that left nothing, which would pass for its output."""
    node = (await engine.client.get(run_id, outputs=False)).nodes.get(node_id)
    if node and node.status != "completed":
        why = cut(_why(node), _LINE_CHARS)
        raise NotFoundError(f"the node has no output, and is {node.status}: {why}", "NO_OUTPUT")


def _most_relevant(nodes: Sequence[Node], failed_node: str | None) -> set[str]:
    """Only a few siblings of each status are chosen, so that one fan-out cannot hide the rest."""

    def rank(node: Node) -> tuple[bool, int, float]:
        # The earliest failures caused the rest, while the latest results are new to the model.
        age = -node.ended_at.timestamp() if node.ended_at and node.status == "completed" else 0
        return node.id != failed_node, _URGENCY.index(node.status), age

    alike: Counter[tuple[str, str]] = Counter()
    relevant = []
    for node in sorted(nodes, key=rank):
        parent = node.parent_id or ""
        alike[parent, node.status] += 1
        if not parent or alike[parent, node.status] <= _LIKE_CHILDREN_SHOWN:
            relevant.append(node.id)
    return set(relevant[:NODES_SHOWN])


def _node(engine: Engine, node: Node, output_room: int, why_room: int) -> Report:
    report: Report = {"type": node.type, "status": node.status}
    if node.attempts > 1:
        report["attempts"] = node.attempts
    if why := _why(node):
        report["why"] = cut(engine.reword(why), why_room)
    if node.output is not None:
        report |= _output(node.output, output_room)
    return report


def _why(node: Node) -> str:
    return str(node.error or node.skip_reason or "")


def _output(value: Any, room: int) -> Report:
    if (shown := cut(value, room)) is value:
        return {"output": value}
    return {"output": shown, "output_cut": f"read_output has all {size(value):,} characters"}


async def _next_step(engine: Engine, run: RunDetails) -> Report:
    requests = [request async for request in engine.client.approvals(run.id)]
    if not requests and run.status == "running":
        return {"next": "Call wait_for_run."}
    if not requests and run.status == "waiting":
        return {"next": "The run is open: extend_run adds nodes, or closes it."}
    lines = how_to_go_on(run, requests, engine.flags, lambda words: cut(words, _LINE_CHARS))
    report: Report = {
        "for_the_person": [line.strip() for line in lines],
        "next": "Only a person can do this. Show them for_the_person, whose commands are for "
        f"their own terminal, and call wait_for_run once they have acted. {engine.lifetime}",
    }
    questions = {r.node_id: cut(r.prompt, _LINE_CHARS) for r in requests[:_QUESTIONS_SHOWN]}
    return {"questions": questions, **report} if questions else report
