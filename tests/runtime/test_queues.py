import gc
import weakref
from types import SimpleNamespace

from dagwire_server.core.ready import SERVER, Partition
from dagwire_server.runtime.scheduling.queues import QueueEntry, Queues

LANE = Partition(rate_key="r", per_second=1)


class Waiter:
    """As much of a run as a queue looks at."""

    def __init__(self):
        self.round, self.leaving = 0, False
        self.machine = SimpleNamespace(ready=SimpleNamespace(partitions={LANE: ["a"]}))
        self.places = {LANE: QueueEntry(self, LANE)}


def in_line(count):
    queues, runs = Queues(lambda: None), [Waiter() for _ in range(count)]
    for run in runs:
        queues.send_to_back(place := run.places[LANE])
        queues.hold(place, place.rate_key, "waits")
    return queues, runs, place.rate_key


def test_a_nudge_that_comes_while_some_are_out_is_not_lost():
    queues, _, key = in_line(3)
    queues.nudge(key)
    queues.report_back(queues.take(SERVER))
    refused, passing = queues.take(SERVER), queues.take(SERVER)
    queues.hold(refused, key, "waits")
    queues.nudge(key)
    queues.report_back(passing)
    assert queues.take(SERVER) is refused


def test_a_run_that_has_left_is_not_kept_by_its_place_and_holds_up_nobody():
    queues, runs, key = in_line(3)
    queues.nudge(key)
    gone = [weakref.ref(run) for run in runs[:2]]
    while len(runs) > 1:
        queues.forget(runs.pop(-2))
    gc.collect()
    assert [run() for run in gone] == [None, None]
    assert [place.run for place in queues.by_pool[SERVER] if place.waiting] == runs
