"""Counts what an engine has in hand. It is done at a scrape, so running nodes pays nothing."""

import time
from collections import Counter

from dagwire_server.base.limits import Limits
from dagwire_server.graph.catalogue import Catalogue
from dagwire_server.runtime.runs.run_cache import RunCache
from dagwire_server.runtime.scheduling.launcher import Launcher
from dagwire_server.runtime.scheduling.queues import Queues
from dagwire_server.runtime.watch.bus import Bus
from dagwire_server.runtime.workers.connections import WorkerConnections
from dagwire_server.telemetry.observer import Gauges


def read_gauges(
    run_cache: RunCache,
    queues: Queues,
    launcher: Launcher,
    connections: WorkerConnections,
    bus: Bus,
    catalogue: Catalogue,
    limits: Limits,
) -> Gauges:
    watchers = [news for news in (*bus.runs, *bus.feed.subscriptions) if news.is_watcher]
    now = time.monotonic()
    gauges = Gauges(
        resident_runs=len(run_cache.runs),
        slots=limits.running_nodes,
        workers=len(connections.sessions),
        watchers=len(watchers),
        watcher_lag=max((now - (news.behind_since or now) for news in watchers), default=0),
        running=Counter(launcher.running_types()),
        queued=_queued(run_cache, queues),
    )
    for session in connections.sessions.values():
        if not session.draining:
            gauges.worker_capacity += session.capacity
            gauges.capacity_by_type.update(dict.fromkeys(session.types, session.capacity))
    # An autoscaler needs a 0, where a missing series would be an error.
    gauges.queued["", "slot"] += 0
    for name, kind in catalogue.items():
        if kind.remote:
            gauges.queued[name, "worker"] += 0
            gauges.capacity_by_type[name] += 0
    return gauges


def _queued(run_cache: RunCache, queues: Queues) -> Counter[tuple[str, str]]:
    queued: Counter[tuple[str, str]] = Counter()
    want_room = queues.wanting_room()
    for run in run_cache.runs.values():
        for partition, place in run.places.items():
            # More room would not help those beyond the lane's limit.
            helped = (
                min(place.waiting, partition.limit or place.waiting) if place in want_room else 0
            )
            queued[partition.pool or "", "worker" if partition.pool else "slot"] += helped
            queued[partition.pool or "", "key"] += place.waiting - helped
    return queued
