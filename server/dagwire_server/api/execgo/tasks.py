"""Between ExecGo's tasks and Dagwire's runs."""

from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import msgspec

from dagwire_server.base.errors import InvalidRequestError
from dagwire_server.base.limits import Limits
from dagwire_server.base.text import decode_text
from dagwire_server.base.values import Json, encode
from dagwire_server.core import transitions
from dagwire_server.core.state import RunState
from dagwire_server.graph.spec import NodeSpec, RetrySpec, milliseconds
from dagwire_server.graph.text import parse_document
from dagwire_server.runtime.runs.history import History

type Counts = Counter[tuple[str, str]]
"""Tasks, by type and status."""

LABELS = {"execgo": "tasks"}
_DELETION = "execgo.deleted"
_EPOCH = datetime.fromtimestamp(0, UTC)
_STATUSES = {
    transitions.PENDING: "pending",
    transitions.RUNNING: "running",
    transitions.WAITING: "running",
    transitions.COMPLETED: "success",
    transitions.FAILED: "failed",
    transitions.CANCELLED: "failed",
    transitions.SKIPPED: "skipped",
}


class Task(NamedTuple):
    run: RunState
    spec: NodeSpec


def labelled_document(body: bytearray, limits: Limits) -> str:
    """Only the outermost object is opened: the rest reaches the compiler as it was written."""
    try:
        text = decode_text(body)
        graph = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        parse_document(text, limits)  # It refuses the repeated keys that msgspec drops.
        own = msgspec.json.decode(graph.get("labels", b"null"), type=dict[str, Json] | None)
        return encode({**graph, "labels": (own or {}) | LABELS}).decode()
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidRequestError(f"invalid JSON: {error}") from None


def deletion_document(task_id: str) -> str:
    """A run that takes a task's id over, and shows nothing. Every replica sees it in the log."""
    labels, node = LABELS | {_DELETION: "true"}, {"id": task_id, "type": "noop"}
    return encode({"name": "delete a task", "labels": labels, "nodes": [node]}).decode()


def was_sent_as_tasks(labels: Mapping[str, str]) -> bool:
    return LABELS.items() <= labels.items() and "dagwire.forked_from" not in labels


def task_at(run: RunState, place: int) -> Task | None:
    return None if _DELETION in run.labels else Task(run, run.spec.graph.nodes[place])


async def describe(task: Task, history: History) -> dict[str, Json]:
    """Like ExecGo, it leaves out the fields that are empty."""
    run, spec = task
    node = run.nodes[spec.id]
    fields: dict[str, Json] = {
        "id": spec.id,
        "type": spec.type,
        "depends_on": [spec.depends_on] if isinstance(spec.depends_on, str) else spec.depends_on,
        "retry": spec.retry.count if isinstance(spec.retry, RetrySpec) else spec.retry or 0,
        "timeout": round(milliseconds(spec.timeout)),
        "status": _STATUSES[node.status],
        "error": node.error.message if node.error else node.skip_reason,
        "created_at": _moment(run.start_time),
        "updated_at": _moment(node.end_time or node.start_time or run.start_time),
    }
    fields = {name: value for name, value in fields.items() if value}
    if spec.params is not None:
        fields["params"] = spec.params
    if (result := await history.read(run.run_id, node.output)) != b"null":
        fields["result"] = msgspec.Raw(result)
    return fields


def count(run: RunState) -> Counts:
    specs = () if _DELETION in run.labels else run.spec.graph.nodes
    return Counter((spec.type, _STATUSES[run.nodes[spec.id].status]) for spec in specs)


def _moment(unix_micros: int) -> datetime:
    return _EPOCH + timedelta(microseconds=unix_micros)
