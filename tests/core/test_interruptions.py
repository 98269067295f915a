"""No retry is without limit."""

from random import Random

import pytest

from dagwire.execution import reports
from dagwire.execution.reports import ErrorKind
from dagwire_server.base.limits import FREE_RETRIES
from dagwire_server.core import commands
from dagwire_server.core.transitions import RUN_FAILED
from tests.core.simulator import Simulator


def lanes_of_attempts(kind, **fields):
    """Ends every attempt in one way, and gives the lane in which each waited."""
    simulator = Simulator({"nodes": [{"id": "a", "type": "work", **fields}]}, Random(0))
    machine, partitions = simulator.machine, []
    for now in range(10**6, 10**12, 10**8):
        machine.handle(commands.Advance(), now)
        if machine.state.status == RUN_FAILED:
            return partitions
        partitions += machine.ready.partitions
        machine.handle(commands.StartReady(["a"], "worker"), now)
        failure = reports.interrupted("as scripted", kind)
        machine.handle(reports.AttemptEnded("a", len(partitions), failure=failure), now)
    raise AssertionError("it is retried for ever")


@pytest.mark.parametrize(
    ("kind", "attempts"),
    [
        (ErrorKind.INTERRUPTED, FREE_RETRIES + 1),
        (ErrorKind.NOT_STARTED, FREE_RETRIES + 1),
        (ErrorKind.WORKER_LOST, 3),
        (ErrorKind.CRASHED, 1),
        (ErrorKind.FAILED, 1),
    ],
)
@pytest.mark.parametrize("retry", [0, 2])
def test_an_idempotent_node_has_only_so_many_free_retries(kind, attempts, retry):
    assert len(lanes_of_attempts(kind, idempotent=True, retry=retry)) == attempts + retry


def test_nodes_that_have_lost_two_workers_take_turns():
    partitions = lanes_of_attempts(ErrorKind.WORKER_LOST, idempotent=True)
    assert [partition.limit for partition in partitions] == [0, 0, 1]
