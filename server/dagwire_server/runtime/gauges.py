"""Counts what an engine has in hand. It is done at a scrape, so running nodes pays nothing."""

import time
from collections import Counter

from dagwire_server.base.limits import Limits
from dagwire_server.graph.catalogue import Catalogue
from dagwire_server.runtime.runs.run_cache import Residents
from dagwire_server.runtime.scheduling.launcher import Launcher
from dagwire_server.runtime.scheduling.queues import Queues
from dagwire_server.runtime.watch.bus import Bus
from dagwire_server.runtime.workers.connections import Desk
from dagwire_server.telemetry.observer import Census


def take_census(
    residents: Residents,
    queues: Queues,
    launcher: Launcher,
    desk: Desk,
    bus: Bus,
    catalogue: Catalogue,
    limits: Limits,
) -> Census:
    watchers = [news for news in (*bus.runs, *bus.feed.subscriptions) if news.is_watcher]
    now = time.monotonic()
    census = Census(
        resident_runs=len(residents.runs),
        slots=limits.running_nodes,
        workers=len(desk.sessions),
        watchers=len(watchers),
        watcher_lag=max((now - (news.behind_since or now) for news in watchers), default=0),
        running=Counter(launcher.running_types()),
        queued=_queued(residents, queues),
    )
    for session in desk.sessions.values():
        if not session.draining:
            census.worker_capacity += session.capacity
            census.capacity_by_type.update(dict.fromkeys(session.types, session.capacity))
    # An autoscaler needs a 0, where a missing series would be an error.
    census.queued["", "slot"] += 0
    for name, kind in catalogue.items():
        if kind.remote:
            census.queued[name, "worker"] += 0
            census.capacity_by_type[name] += 0
    return census


def _queued(residents: Residents, queues: Queues) -> Counter[tuple[str, str]]:
    queued: Counter[tuple[str, str]] = Counter()
    want_room = queues.wanting_room()
    for run in residents.runs.values():
        for lane, place in run.places.items():
            # More room would not help those beyond the lane's limit.
            helped = min(place.waiting, lane.limit or place.waiting) if place in want_room else 0
            queued[lane.pool or "", "worker" if lane.pool else "slot"] += helped
            queued[lane.pool or "", "key"] += place.waiting - helped
    return queued
