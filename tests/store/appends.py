"""What the runtime would hand to a store, in few words."""

from dagwire.v1.events_pb2 import WAIT_KIND_PERSON, WAIT_KIND_TIMER, WorkflowEvent
from dagwire_server.store.idempotency import IdempotencyRecord
from dagwire_server.store.limiter import LimitRequest
from dagwire_server.store.log import Append, LogEntry, RunRecord

NO_REQUEST_ID = IdempotencyRecord("", b"")
LONG_LEASE_MS = 600_000
AWKWARD = "\0\1\1\2'\"\\ é\U0001f600 ns.$1\n"


def append(run_id, first=1, body=b"events", request_id="", status=1, wake=0, name="", **labels):
    entry = LogEntry(run_id, first, first + 1, False, body, name, labels)
    record = RunRecord(run_id, name, labels, status, 1, 10, 0 if status == 1 else 20, wake)
    idempotency = [IdempotencyRecord(request_id, b"print", run_id)] if request_id else []
    return Append(run_id, [entry], {}, record, b"plan" if first == 1 else None, idempotency)


def ended(run_id, first=1, **fields):
    return append(run_id, first, status=2, wake=None, **fields)


def bare(run_id, **fields):
    """With neither events nor a record."""
    return Append(run_id, [], {}, None, None, [], **fields)


def question(node_id, *approvers):
    wait, request = {"kind": WAIT_KIND_PERSON, "key": "id"}, {"approvers": approvers}
    return WorkflowEvent(node_id=node_id, wait=wait, human_approval_request=request)


def timer(node_id, due):
    return WorkflowEvent(node_id=node_id, wait={"kind": WAIT_KIND_TIMER, "due_unix_micros": due})


def limit_request(run_id, *node_ids, limit=0, interval=0, priority=0):
    keys = b"held" if limit else b"", limit, b"paced" if interval else b"", interval
    return LimitRequest(run_id, node_ids, priority, *keys)


async def commit(store, *appends):
    assert await store.append(appends, resend=False) == [None] * len(appends)


async def joined(database, namespace="default", lease_ms=LONG_LEASE_MS, on_hint=lambda _: None):
    store = await database.store(namespace)
    if store.cluster:
        await store.cluster.join(lease_ms, on_hint)
    return store
