"""Concurrency keys and rates: which nodes may start. A store only loads and saves the result."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

KEPT_MICROS = 1_000_000
"""A key whose times passed this long ago may be forgotten."""
_CATCH_UP_MICROS = 10_000
"""Timers are coarser than a high rate's interval, so such a rate may make up this much time."""
_TURN_MICROS = 1_000_000
"""A replica that is next in line keeps its place this long after it last asked."""


class LimitRequest(NamedTuple):
    """Asks to start some nodes of one run. An empty key sets no limit."""

    run_id: str
    node_ids: Sequence[str]
    priority: int
    concurrency_key: bytes
    limit: int
    rate_key: bytes
    interval: int
    """Microseconds between starts."""


class LimitGrant(NamedTuple):
    admitted: int
    """How many of the request's nodes, from its first."""
    closed_key: bytes = b""
    """The key whose limit stopped the others."""
    wait: int = 0
    """Microseconds until that may open by itself; 0 if it takes a release."""


class KeyState(msgspec.Struct):
    holders: int = 0
    last_time: int = 0
    next_time: int = 0
    """Until this time, a node must keep its own rate's interval after `last_time`."""
    waiter: int = 0
    """The replica that is next in line, so that a busy one cannot keep a key for ever."""
    waiter_priority: int = 0
    waiter_until: int = 0


def keys_of(requests: Sequence[LimitRequest]) -> list[bytes]:
    """Sorted, which is a safe order to lock them in."""
    return sorted({key for t in requests for key in (t.concurrency_key, t.rate_key) if key})


def holders_of(
    requests: Sequence[LimitRequest], grants: Sequence[LimitGrant]
) -> list[tuple[str, str, bytes]]:
    """The run, node and key of each node that now holds one."""
    return [
        (request.run_id, node_id, request.concurrency_key)
        for request, grant in zip(requests, grants, strict=True)
        if request.concurrency_key
        for node_id in request.node_ids[: grant.admitted]
    ]


def acquire(
    requests: Sequence[LimitRequest], states: Mapping[bytes, KeyState], now: int, replica: int = 0
) -> list[LimitGrant]:
    """Updates `states`, which has one for each of `keys_of(requests)`."""
    grants, passed = [], set()
    stopped: dict[bytes, int] = {}
    for request in requests:
        grants.append(grant := _acquire_one(request, states, now, replica))
        if grant.admitted:
            passed |= {request.concurrency_key, request.rate_key}
        if grant.closed_key and grant.wait <= _TURN_MICROS:
            stopped.setdefault(grant.closed_key, request.priority)
    for key, state in states.items():
        if key in passed:
            if state.waiter == replica:
                state.waiter_until = 0
        elif key in stopped and not _yields(state, stopped[key], now, replica):
            state.waiter, state.waiter_priority = replica, stopped[key]
            state.waiter_until = now + _TURN_MICROS
    return grants


def _acquire_one(
    request: LimitRequest, states: Mapping[bytes, KeyState], now: int, replica: int
) -> LimitGrant:
    grant = LimitGrant(len(request.node_ids))
    if held := states.get(request.concurrency_key):
        free = request.limit - held.holders - _yields(held, request.priority, now, replica)
        if free < grant.admitted:
            grant = LimitGrant(max(free, 0), request.concurrency_key)
    if paced := states.get(request.rate_key):
        due = paced.next_time if now >= paced.next_time else paced.last_time + request.interval
        if now < paced.last_time:  # The clock was put back: do not wait for it to catch up.
            due = now
        first = max(due, now - max(_CATCH_UP_MICROS - request.interval, 0))
        free = max((now - first) // request.interval + 1, 0)
        free = 0 if _yields(paced, request.priority, now, replica) else free
        if free < grant.admitted:
            wait = first + free * request.interval - now
            grant = LimitGrant(free, request.rate_key, wait if wait > 0 else _CATCH_UP_MICROS)
        if grant.admitted:
            paced.last_time = first + (grant.admitted - 1) * request.interval
            paced.next_time = max(paced.next_time, paced.last_time + request.interval)
    if held:
        held.holders += grant.admitted
    return grant


def _yields(state: KeyState, priority: int, now: int, replica: int) -> bool:
    return (
        state.waiter != replica and now < state.waiter_until and state.waiter_priority >= priority
    )
