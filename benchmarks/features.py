"""The features that no other part times, once each through the SDK and the command.

There are no targets: the table is for finding the worst gap. Each feature prepares its input
outside the timing, and gives the SDK's call and the command's arguments that do the same.
"""

import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, NamedTuple

import uvloop

import dagwire
from benchmarks.report import report
from benchmarks.server import DAGWIRE, complete, connected, execute
from benchmarks.setup import Setup
from benchmarks.timing import drain, milliseconds, repeat
from benchmarks.workloads import chain, graph_of, scattered

SIZES = 10, 10_000
_OUTPUT_BYTES_PER_UNIT = 3000


class Ways(NamedTuple):
    call: Callable[[], Awaitable[object]]
    arguments: list[str]


class Features:
    def __init__(self, client: dagwire.AsyncClient, folder: Path, size: int) -> None:
        self._client, self._file, self._size = client, folder / "graph.json", size
        self._graph = graph_of(scattered(size, 2), "nothing")

    async def validate(self) -> Ways:
        file = self._written(self._graph)
        return Ways(lambda: self._client.validate(self._graph), ["validate", file])

    async def run(self) -> Ways:
        return self._running(self._graph)

    async def get(self) -> Ways:
        run_id = await complete(self._client, self._graph)
        return Ways(lambda: self._client.get(run_id), ["get", run_id])

    async def listing(self) -> Ways:
        name = self._file.parent.name
        graph = graph_of(chain(1), "noop") | {"name": name}
        await repeat(self._size, 64, lambda _: complete(self._client, graph))
        arguments = ["list", "--name", name, "--count", "0"]
        return Ways(lambda: drain(self._client.list(name=name)), arguments)

    async def watch(self) -> Ways:
        run_id = await complete(self._client, self._graph)
        return Ways(lambda: drain(self._client.watch(run_id)), ["watch", run_id])

    async def output(self) -> Ways:
        params = {"length": self._size * _OUTPUT_BYTES_PER_UNIT}
        graph = graph_of(chain(1), "text", params=params) | {"output": "done"}
        run_id = await complete(self._client, graph)
        return Ways(lambda: self._client.output(run_id, "n0"), ["get", run_id, "--json"])

    async def retry(self) -> Ways:
        run_id = await complete(self._client, self._graph)

        async def call() -> None:
            await self._client.retry(run_id, "n0")
            await self._client.wait(run_id)

        return Ways(call, ["retry", run_id, "--from", "n0", "--watch"])

    async def fork(self) -> Ways:
        run_id, last = await complete(self._client, self._graph), f"n{self._size - 1}"

        async def call() -> None:
            await self._client.wait((await self._client.fork(run_id, last)).id)

        return Ways(call, ["fork", run_id, "--from", last, "--watch"])

    async def cancel(self) -> Ways:
        graph = graph_of(scattered(self._size, 0), "pause", params={"seconds": 3600})
        run = await self._client.submit(graph)
        return Ways(lambda: self._client.cancel(run.id), ["cancel", run.id])

    async def concurrency(self) -> Ways:
        return self._gated(concurrency={"key": "shared", "limit": 8})

    async def rate(self) -> Ways:
        return self._gated(rate={"key": self._file.parent.name, "per_second": self._size - 1})

    async def template(self) -> Ways:
        name = f"of-{self._size}"
        await self._client.save_template(name, self._graph)
        return Ways(lambda: complete(self._client, template=name), ["run", "--template", name])

    def _gated(self, **gate: object) -> Ways:
        return self._running(graph_of(scattered(self._size, 0), "nothing", **gate))

    def _running(self, graph: dict[str, Any]) -> Ways:
        return Ways(lambda: complete(self._client, graph), ["run", self._written(graph)])

    def _written(self, graph: dict[str, Any]) -> str:
        self._file.write_text(json.dumps(graph))
        return str(self._file)


_FEATURES = {
    "run N nodes": Features.run,
    "validate them": Features.validate,
    "get the run": Features.get,
    "watch its history": Features.watch,
    "retry it from the first node, to its end": Features.retry,
    "fork it from the last node, to its end": Features.fork,
    "run it as a saved template": Features.template,
    "cancel N nodes": Features.cancel,
    "run N nodes, 8 at a time by a concurrency key": Features.concurrency,
    "run N nodes at a rate that should take 1,000 ms": Features.rate,
    "list N runs": Features.listing,
    f"read an output of N times {_OUTPUT_BYTES_PER_UNIT:,} bytes": Features.output,
}


def compare(setup: Setup) -> bool:
    columns = [f"{way}, N = {size:,}" for size in SIZES for way in ("SDK", "command")]
    return report(["ms", *columns], uvloop.run(_measure(setup)))


async def _measure(setup: Setup) -> list[list[object]]:
    rows: list[list[object]] = [[title] for title in _FEATURES]
    async with connected(setup.new_store()) as (server, client):
        for row, prepare in zip(rows, _FEATURES.values(), strict=True):
            for size in SIZES:
                ways = await prepare(Features(client, setup.new_folder(), size))
                row.append(await milliseconds(ways.call()))
                ways = await prepare(Features(client, setup.new_folder(), size))
                row.append(
                    await milliseconds(execute(server.environment, DAGWIRE, *ways.arguments))
                )
    return rows
