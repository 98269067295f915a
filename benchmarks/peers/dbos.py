"""DBOS in this process, on SQLite or PostgreSQL, with a step for each node."""

import asyncio

from dbos import DBOS

from benchmarks.workloads import Rates, Shape, in_layers, measure


@DBOS.step()
async def _nothing() -> None:
    pass


@DBOS.workflow()
async def _run_layers(layers: list[list[str]]) -> None:
    for layer in layers:
        await asyncio.gather(*[_nothing() for _ in layer])


async def _run_graph(shape: Shape) -> None:
    await _run_layers(in_layers(shape))


async def measure_in(folder: str, postgres_url: str = "") -> Rates:
    database = postgres_url or f"sqlite:///{folder}/system.db"
    DBOS(config={"name": "peer", "log_level": "ERROR", "system_database_url": database})
    DBOS.launch()
    try:
        return await measure(_run_graph)
    finally:
        DBOS.destroy()
