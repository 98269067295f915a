"""Runs and faults, as lines of text."""

from collections.abc import Iterator, Sequence

from dagwire import Approval, Fault, Node, RunDetails, RunSummary, Usage
from dagwire_cli.views.text import (
    counted,
    duration,
    first_line,
    indented,
    local_time,
    money,
    spent,
    table,
    why,
)
from dagwire_cli.views.tree import Branch, branches, status_counts

_MASKED = "a secret in it is shown as ***"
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
        "nodes": status_counts(run.nodes.values()),
        "usage": spent(run.usage),
        "output": _MASKED * run.masked,
    }
    yield from table((f"{name}:", value) for name, value in facts.items() if value)
    yield ""

    def cells(branch: Branch) -> tuple[str, ...]:
        node = branch.node
        return (
            *_status_cells(branch),
            str(node.attempts),
            duration(node.started_at, node.ended_at),
            *(_usage_cells(node.usage) if run.usage else ()),
            first_line(asking.get(node.id) or _cause(node) or _MASKED * node.masked),
        )

    usage = ("TOKENS", "COST") if run.usage else ()
    rows = (row if isinstance(row, str) else cells(row) for row in branches(run.nodes.values()))
    yield from table([("NODE", "TYPE", "STATUS", "ATTEMPTS", "TIME", *usage, "DETAIL"), *rows])


def path(run: RunDetails) -> Iterator[str]:
    """Show which nodes a dry run ran and which it skipped."""
    yield f"the path of this dry run: {status_counts(run.nodes.values())}"
    rows = (
        row if isinstance(row, str) else (*_status_cells(row), first_line(_cause(row.node)))
        for row in branches(run.nodes.values())
    )
    yield from (f"  {line}" for line in table(rows))


def failure_report(run: RunDetails) -> Iterator[str]:
    """What went wrong in a run that did not complete, beginning with the node that failed it."""
    failed = [node for node in run.nodes.values() if node.status == "failed"]
    failed.sort(key=lambda node: node.id != run.failed_node)
    yield f"run {run.id} {run.status}: {status_counts(run.nodes.values())}"
    if run.error and not (failed and failed[0].id == run.failed_node):
        yield from indented(why(run.error))
    yield from _failures(failed)


def incomplete_nodes(nodes: Sequence[Node]) -> Iterator[str]:
    """Why some of these nodes have no output; nothing if all have completed."""
    if all(node.status == "completed" for node in nodes):
        return
    yield f"added {counted(len(nodes), 'node')}: {status_counts(nodes)}"
    yield from _failures([node for node in nodes if node.status == "failed"])
    left_out = [node for node in nodes if node.status in ("skipped", "cancelled")]
    for node in left_out[:_FAILURES_SHOWN]:
        yield f"  {node.id} ({node.type}) {node.status}: {first_line(_cause(node))}"


def _failures(failed: Sequence[Node]) -> Iterator[str]:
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


def _status_cells(branch: Branch) -> tuple[str, str, str]:
    indent, node, progress = branch
    return f"{indent}{node.id}", node.type, f"{node.status} {progress}".rstrip()


def _cause(node: Node) -> str:
    if node.wait_reason:
        return f"queued: {node.wait_reason}"
    return why(node.error) or node.skip_reason or ""


def _usage_cells(usage: Usage) -> tuple[str, str]:
    tokens = usage.input_tokens + usage.output_tokens
    return f"{tokens:,}" if tokens else "", money(usage.cost) if usage.cost else ""


def _labels(labels: dict[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in sorted(labels.items()))
