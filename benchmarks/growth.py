"""Graphs that grow: a wide fan-out, a long open run, and one turn of tool calls."""

import statistics
import tempfile
import time
from collections.abc import Awaitable

import uvloop

import dagwire
from benchmarks.report import print_table, verdict
from benchmarks.server import serving
from benchmarks.workloads import ROUNDS

ITEMS, EXTENSIONS, TOOLS, TOOL_SECONDS = 10_000, 1000, 8, 0.2
_WINDOW = 21
"""One call is too noisy to compare, so the medians of this many at each end are."""


def compare() -> bool:
    from benchmarks.peers.langgraph import time_send

    fan_out, slowdown, added = uvloop.run(_measure())
    with tempfile.TemporaryDirectory() as folder:
        uvloop.run(time_send(folder, 100))
        send = uvloop.run(time_send(folder, ITEMS))
    speed_up = send / fan_out
    fan_title = f"`for_each` over {ITEMS:,} items, times as fast as LangGraph's `Send`"
    figures = [
        (fan_title, f"{speed_up:.1f}", "10", speed_up >= 10),
        (
            f"the {EXTENSIONS:,}th `extend`, times the first",
            f"{slowdown:.2f}",
            "1.5",
            slowdown <= 1.5,
        ),
        (f"ms that a turn of {TOOLS} tools adds to the slowest", f"{added:.1f}", "10", added < 10),
    ]
    print_table(["growth", "figure"], [[title, verdict(*rest)] for title, *rest in figures])
    return all(met for *_, met in figures)


async def _measure() -> tuple[float, float, float]:
    with serving() as server:
        async with dagwire.AsyncClient(server.address, token=server.token) as client:
            fan = {
                "id": "fan",
                "type": "nothing",
                "for_each": "input.items",
                "params": "${{ item }}",
            }
            fan_outs = [
                await _seconds(client.run({"nodes": [fan]}, input={"items": [*range(ITEMS)]}))
                for _ in range(ROUNDS)
            ]

            run, extends = await client.run({"open": True}), []
            for at in range(EXTENSIONS):
                node = {"id": f"n{at}", "type": "nothing", "depends_on": [f"n{at - 1}"] * (at > 0)}
                extends.append(await _seconds(client.extend(run.id, [node])))

            turns = []
            for turn in range(ROUNDS):
                calls = [
                    {"id": f"{turn}-{at}", "name": "pause", "arguments": {"seconds": TOOL_SECONDS}}
                    for at in range(TOOLS)
                ]
                turns.append(await _seconds(client.call_tools(run.id, calls, ["pause"])))
            assert (await client.close_run(run.id)).status == "completed"
    slowdown = statistics.median(extends[-_WINDOW:]) / statistics.median(extends[:_WINDOW])
    return statistics.median(fan_outs), slowdown, 1000 * (statistics.median(turns) - TOOL_SECONDS)


async def _seconds(call: Awaitable[object]) -> float:
    start = time.perf_counter()
    assert getattr(await call, "status", "") != "failed"
    return time.perf_counter() - start
