"""Temporal with ordinary activities, which its server hands to a worker as Dagwire's does."""

from benchmarks.peers import temporal
from benchmarks.workloads import Rates


async def measure_in(folder: str) -> Rates:
    return await temporal.measure_in(folder, local=False)
