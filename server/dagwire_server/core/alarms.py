"""The times at which a whole run ends by itself, in Unix microseconds. 0 is never."""

from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import RUN_WAITING
from dagwire_server.graph.spec import Duration, milliseconds

_DEFAULT_IDLE_TIMEOUT = "1h"


def deadline(state: RunState) -> int:
    if state.stop and not state.stop.draining:
        return 0
    return _after(state.round_time, state.spec.graph.deadline)


def idle_end(state: RunState) -> int:
    if not state.is_open or state.status != RUN_WAITING or state.unsettled:
        return 0
    timeout = state.spec.graph.idle_timeout
    return _after(state.last_time, _DEFAULT_IDLE_TIMEOUT if timeout is None else timeout)


def _after(start: int, duration: Duration) -> int:
    span_ms = milliseconds(duration)
    return start + int(span_ms * 1000) if span_ms else 0
