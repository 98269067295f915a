"""Concurrency keys and rates: who may pass. A store only loads and saves what is decided here."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

KEPT_MICROS = 1_000_000
"""A gate whose times passed this long ago may be forgotten."""
_CATCH_UP_MICROS = 10_000
"""Timers are coarser than a high rate's interval, so such a rate may make up this much time."""
_TURN_MICROS = 1_000_000
"""A replica that is next in line keeps its place this long after it last asked."""


class LimitRequest(NamedTuple):
    """Asks to start some nodes of one run. An empty key is no gate."""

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
    """How many of the ticket's nodes, from its first."""
    closed_key: bytes = b""
    """What stopped the rest."""
    wait: int = 0
    """Microseconds until that may open by itself; 0 if it takes a release."""


class KeyState(msgspec.Struct):
    holders: int = 0
    last_time: int = 0
    next_time: int = 0
    """Until then the last start counts, for each node by its own rate."""
    waiter: int = 0
    """The replica that is next in line, so that a busy one cannot keep a key for ever."""
    waiter_priority: int = 0
    waiter_until: int = 0


def keys_of(tickets: Sequence[LimitRequest]) -> list[bytes]:
    """Sorted, which is a safe order to lock them in."""
    return sorted({key for t in tickets for key in (t.concurrency_key, t.rate_key) if key})


def holders_of(
    tickets: Sequence[LimitRequest], verdicts: Sequence[LimitGrant]
) -> list[tuple[str, str, bytes]]:
    """The run, node and key of each node that now holds one."""
    return [
        (ticket.run_id, node_id, ticket.concurrency_key)
        for ticket, verdict in zip(tickets, verdicts, strict=True)
        if ticket.concurrency_key
        for node_id in ticket.node_ids[: verdict.admitted]
    ]


def judge(
    tickets: Sequence[LimitRequest], gates: Mapping[bytes, KeyState], now: int, replica: int = 0
) -> list[LimitGrant]:
    """Changes the gates, of which there is one for each of `keys_of(tickets)`."""
    verdicts, passed = [], set()
    stopped: dict[bytes, int] = {}
    for ticket in tickets:
        verdicts.append(verdict := _judge(ticket, gates, now, replica))
        if verdict.admitted:
            passed |= {ticket.concurrency_key, ticket.rate_key}
        if verdict.closed_key and verdict.wait <= _TURN_MICROS:
            stopped.setdefault(verdict.closed_key, ticket.priority)
    for key, gate in gates.items():
        if key in passed:
            if gate.waiter == replica:
                gate.waiter_until = 0
        elif key in stopped and not _yields(gate, stopped[key], now, replica):
            gate.waiter, gate.waiter_priority = replica, stopped[key]
            gate.waiter_until = now + _TURN_MICROS
    return verdicts


def _judge(
    ticket: LimitRequest, gates: Mapping[bytes, KeyState], now: int, replica: int
) -> LimitGrant:
    verdict = LimitGrant(len(ticket.node_ids))
    if held := gates.get(ticket.concurrency_key):
        room = ticket.limit - held.holders - _yields(held, ticket.priority, now, replica)
        if room < verdict.admitted:
            verdict = LimitGrant(max(room, 0), ticket.concurrency_key)
    if paced := gates.get(ticket.rate_key):
        due = paced.next_time if now >= paced.next_time else paced.last_time + ticket.interval
        if now < paced.last_time:  # The clock was put back: do not wait for it to catch up.
            due = now
        first = max(due, now - max(_CATCH_UP_MICROS - ticket.interval, 0))
        room = max((now - first) // ticket.interval + 1, 0)
        room = 0 if _yields(paced, ticket.priority, now, replica) else room
        if room < verdict.admitted:
            wait = first + room * ticket.interval - now
            verdict = LimitGrant(room, ticket.rate_key, wait if wait > 0 else _CATCH_UP_MICROS)
        if verdict.admitted:
            paced.last_time = first + (verdict.admitted - 1) * ticket.interval
            paced.next_time = max(paced.next_time, paced.last_time + ticket.interval)
    if held:
        held.holders += verdict.admitted
    return verdict


def _yields(gate: KeyState, priority: int, now: int, replica: int) -> bool:
    return gate.waiter != replica and now < gate.waiter_until and gate.waiter_priority >= priority
