"""One node with its params, its item and its attempts, as lines of text."""

from collections.abc import Iterator
from typing import Any

from dagwire import Attempt, NodeDetails, Wait
from dagwire_cli.terminal import to_json
from dagwire_cli.views.text import duration, first_line, indented, local_time, spent, table, why


def describe(details: NodeDetails) -> Iterator[str]:
    node, attempts = details.node, details.attempts
    facts = {
        "node": node.id,
        "label": node.label,
        "type": node.type,
        "parent": node.parent_id,
        "status": node.status,
        "wait": node.wait and _wait(node.wait),
        "queued": node.wait_reason,
        "skipped": node.skip_reason,
        "error": first_line(why(node.error)),
        "time": duration(node.started_at, node.ended_at),
        "usage": spent(node.usage),
    }
    yield from table((f"{name}:", value) for name, value in facts.items() if value)
    yield ""
    if details.params_problem:
        yield from indented(f"no params: {details.params_problem}", "")
    else:
        yield from _value("params", details.params)
    if details.has_item:
        yield from _value("item", details.item)
    for attempt in attempts:
        yield from _attempt(attempt)
    # A fork or an operator can supply an output that no attempt made.
    if node.output is not None and not (attempts and attempts[-1].output == node.output):
        yield from ("", *_value("output", node.output))


def _attempt(attempt: Attempt) -> Iterator[str]:
    facts = (
        attempt.status,
        attempt.started_at and f"started {local_time(attempt.started_at)}",
        duration(attempt.started_at, attempt.ended_at),
        attempt.worker_id and f"on worker {attempt.worker_id}",
    )
    yield from ("", f"attempt {attempt.number}: {', '.join(fact for fact in facts if fact)}")
    if attempt.output is not None:
        yield from _value("output", attempt.output, "  ")
    for name, text in ("error", why(attempt.error)), ("traceback", attempt.traceback):
        if text:
            yield from (f"  {name}:", *indented(text, "    "))


def _value(name: str, value: Any, indent: str = "") -> list[str]:
    return indented(f"{name}: {to_json(value, indent=2)}", indent)


def _wait(wait: Wait) -> str:
    return f"{wait.kind}, until {local_time(wait.due)}" if wait.due else wait.kind
