"""Reads an engine's gauges. This is done at each scrape, so it adds nothing to running a node."""

from collections import Counter

from dagwire_server.base.limits import Limits
from dagwire_server.graph.catalogue import Catalogue
from dagwire_server.runtime.clock import Clock
from dagwire_server.runtime.runs.run_cache import RunCache
from dagwire_server.runtime.scheduling.launcher import Launcher
from dagwire_server.runtime.scheduling.queues import Queues
from dagwire_server.runtime.watch.bus import Bus
from dagwire_server.runtime.workers.directory import WorkerDirectory
from dagwire_server.telemetry.observer import Gauges


def read_gauges(
    run_cache: RunCache,
    queues: Queues,
    launcher: Launcher,
    directory: WorkerDirectory,
    bus: Bus,
    catalogue: Catalogue,
    limits: Limits,
    clock: Clock,
) -> Gauges:
    watchers = [each for each in (*bus.runs, *bus.feed.subscriptions) if each.is_watcher]
    now = clock.monotonic()
    gauges = Gauges(
        resident_runs=len(run_cache.runs),
        slots=limits.running_nodes,
        workers=len(directory.sessions),
        watchers=len(watchers),
        watcher_lag=max((now - (each.behind_since or now) for each in watchers), default=0),
        running=Counter(launcher.running_types()),
        queued=_queued(run_cache, queues),
    )
    for session in directory.sessions.values():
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
    want_slots = queues.waiting_for_slots()
    for run in run_cache.runs.values():
        for entry in queues.entries_of(run):
            partition = entry.partition
            # More slots would not help the nodes beyond the partition's limit.
            helped = (
                min(entry.waiting, partition.limit or entry.waiting) if entry in want_slots else 0
            )
            queued[partition.pool or "", "worker" if partition.pool else "slot"] += helped
            queued[partition.pool or "", "key"] += entry.waiting - helped
    return queued
