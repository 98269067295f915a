"""Runs and faults, as lines of text."""

from collections import Counter
from collections.abc import Iterator, Sequence

from dagwire import Approval, Fault, Node, RunDetails, RunSummary
from dagwire_cli.views.text import counted, duration, first_line, indented, local_time, table, why

_FAILURES_SHOWN = 10
_STDOUT_LINES = 10
_STDOUT_CHARS = 2000


def faults(found: Sequence[Fault]) -> Iterator[str]:
    yield f"dagwire: the graph has {counted(len(found), 'fault')}"
    for fault in found:
        place = f"{fault.field}: " if fault.field else ""
        yield from indented(f"{place}{fault.message} [{fault.reason}]")
        if fault.hint not in fault.message:
            yield from indented(f"hint: {fault.hint}", "    ")


def listing(runs: Sequence[RunSummary]) -> Iterator[str]:
    rows = [
        (
            run.id,
            run.status,
            f"{run.node_count:,}",
            local_time(run.started_at),
            duration(run.started_at, run.ended_at),
            run.name,
            _labels(run.labels),
        )
        for run in runs
    ]
    return table([("RUN", "STATUS", "NODES", "STARTED", "TIME", "NAME", "LABELS"), *rows])


def details(run: RunDetails, requests: Sequence[Approval]) -> Iterator[str]:
    asking = {request.node_id: f"asks: {request.prompt}" for request in requests}
    facts = {
        "run": run.id,
        "name": run.name,
        "labels": _labels(run.labels),
        "status": run.status,
        "error": first_line(why(run.error)),
        "started": local_time(run.started_at),
        "time": duration(run.started_at, run.ended_at),
        "nodes": _tally(run),
    }
    yield from table((f"{name}:", value) for name, value in facts.items() if value)
    yield ""
    rows = [
        (
            node.id,
            node.type,
            node.status,
            str(node.attempts),
            duration(node.started_at, node.ended_at),
            first_line(asking.get(node.id) or why(node.error) or node.skip_reason or ""),
        )
        for node in run.nodes.values()
    ]
    yield from table([("NODE", "TYPE", "STATUS", "ATTEMPTS", "TIME", "DETAIL"), *rows])


def account(run: RunDetails) -> Iterator[str]:
    """What went wrong in a run that did not complete, beginning with the node that failed it."""
    failed = [node for node in run.nodes.values() if node.status == "failed"]
    failed.sort(key=lambda node: node.id != run.failed_node)
    yield f"run {run.id} {run.status}: {_tally(run)}"
    if run.error and not (failed and failed[0].id == run.failed_node):
        yield from indented(why(run.error))
    for node in failed[:_FAILURES_SHOWN]:
        yield from _failure(node)
    if len(failed) > _FAILURES_SHOWN:
        yield f"  and {counted(len(failed) - _FAILURES_SHOWN, 'more failed node')}"


def _failure(node: Node) -> Iterator[str]:
    attempts = f" after {node.attempts} attempts" if node.attempts > 1 else ""
    yield f"  {node.id} ({node.type}) failed{attempts}"
    yield from indented(why(node.error), "    ")
    # The error quotes a command's stderr, but test runners and compilers explain on stdout.
    stdout = node.output.get("stdout") if isinstance(node.output, dict) else None
    if isinstance(stdout, str) and stdout.strip() not in why(node.error):
        yield "    its stdout ended with:"
        yield from indented(stdout.rstrip()[-_STDOUT_CHARS:], "    | ")[-_STDOUT_LINES:]


def _tally(run: RunDetails) -> str:
    counts = Counter(node.status for node in run.nodes.values())
    return ", ".join(f"{count:,} {status}" for status, count in counts.items())


def _labels(labels: dict[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in sorted(labels.items()))
