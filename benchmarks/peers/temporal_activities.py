"""Temporal with ordinary activities, which its server hands to a worker as Dagwire's does."""

from benchmarks.peers import temporal


async def measure_in(folder: str) -> dict[str, float]:
    return await temporal.measure_in(folder, local=False)
