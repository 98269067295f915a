"""Events as the bytes that they have inside an EventBatch.

Nearly all of a log is the plain starts and completions of nodes. Making those from messages took
a third of a run's time, so their few varying fields are written here in protobuf's wire format.
"""

from functools import lru_cache

from dagwire.v1.events_pb2 import NodeStarted, WorkflowEvent
from dagwire_server.core.transitions import COMPLETED, RUNNING

_LAST = [bytes([bits]) for bits in range(128)]
_NOT_LAST = [bytes([bits | 128]) for bits in range(128)]


def _varint(number: int) -> bytes:
    return _LAST[number] if number < 128 else _NOT_LAST[number & 127] + _cached(number >> 7)


_cached = lru_cache(1024)(_varint)


def _tag(field_number: int, *, has_length: bool = True) -> bytes:
    return _varint(field_number << 3 | (2 if has_length else 0))


_EVENT = _OUTPUT = _RUN_ID = _tag(1)
_SEQUENCE, _TIME, _ATTEMPT = (_tag(number, has_length=False) for number in (2, 3, 5))
_METADATA, _NODE_ID, _NODE_COMPLETED, _EDGE_STATES = map(_tag, (3, 4, 8, 31))
_IS_COMPLETED = WorkflowEvent(node_status=COMPLETED).SerializeToString()


def _field(tag: bytes, content: bytes) -> bytes:
    return tag + _cached(len(content)) + content


def framed(event: WorkflowEvent) -> bytes:
    return _field(_EVENT, event.SerializeToString())


@lru_cache(1024)
def start_of(attempt: int, idempotent: bool, worker_id: str) -> bytes:
    """The fields after its node's id of an event that starts an attempt."""
    started = NodeStarted(idempotent=idempotent, worker_id=worker_id)
    event = WorkflowEvent(attempt=attempt, node_started=started, node_status=RUNNING)
    return event.SerializeToString()


def with_edge_states(fields: bytes, states: bytes) -> bytes:
    return b"".join((fields, _EDGE_STATES, _cached(len(states)), states))


def completion_of(attempt: int, output: bytes, metadata: bytes) -> bytes:
    """The same for one that completes it. The output is not empty."""
    result = _OUTPUT + _cached(len(output)) + output
    if metadata:
        result += _field(_METADATA, metadata)
    size = _cached(len(result))
    return b"".join((_ATTEMPT, _cached(attempt), _NODE_COMPLETED, size, result, _IS_COMPLETED))


class NodeEvents:
    """Puts the fields that every event of a run's nodes has before the others."""

    def __init__(self, run_id: str) -> None:
        self._before_sequence = _field(_RUN_ID, run_id.encode()) + _SEQUENCE
        self._time = -1
        self._before_id = b""

    def framed(self, sequence: int, time: int, node_id: str, fields: bytes) -> bytes:
        if time != self._time:
            self._time, self._before_id = time, _TIME + _varint(time) + _NODE_ID
        name = node_id.encode()
        event = b"".join(
            (
                self._before_sequence,
                _varint(sequence),
                self._before_id,
                _cached(len(name)),
                name,
                fields,
            )
        )
        return b"".join((_EVENT, _cached(len(event)), event))
