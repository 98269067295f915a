import gc
import weakref
from types import SimpleNamespace

from dagwire_server.core.ready import SERVER, Partition
from dagwire_server.runtime.scheduling.queues import Queues

PARTITION = Partition(rate_key="r", per_second=1)


class FakeRun:
    """As much of a run as a queue looks at."""

    def __init__(self):
        self.id, self.leaving = "", False
        self.machine = SimpleNamespace(ready=SimpleNamespace(partitions={PARTITION: ["a"]}))


def waiting_at_a_key(count):
    queues, runs = Queues(lambda: None), [FakeRun() for _ in range(count)]
    for run in runs:
        queues.enqueue(run, PARTITION)
        entry = queues.take(SERVER)
        queues.hold(entry, entry.rate_key, "waits")
    return queues, runs, entry.rate_key


def test_a_wake_that_comes_during_probes_is_not_lost():
    queues, _, key = waiting_at_a_key(3)
    queues.wake(key)
    queues.end_probe(queues.take(SERVER))
    refused, passing = queues.take(SERVER), queues.take(SERVER)
    queues.hold(refused, key, "waits")
    queues.wake(key)
    queues.end_probe(passing)
    assert queues.take(SERVER) is refused


def test_a_run_that_has_left_is_not_kept_by_its_entry_and_holds_up_nobody():
    queues, runs, key = waiting_at_a_key(3)
    queues.wake(key)
    gone = [weakref.ref(run) for run in runs[:2]]
    while len(runs) > 1:
        queues.forget(runs.pop(-2))
    gc.collect()
    assert [run() for run in gone] == [None, None]
    assert [entry.run for entry in queues.by_pool[SERVER] if entry.waiting] == runs
