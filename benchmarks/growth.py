"""Graphs that grow: a wide fan-out, a long open run, and one turn of tool calls."""

import statistics

import uvloop

from benchmarks.report import at_least, at_most, report
from benchmarks.server import complete, connected
from benchmarks.setup import Setup
from benchmarks.timing import ROUNDS, alternate, milliseconds
from benchmarks.workloads import for_each

ITEMS, EXTENSIONS, TOOLS, TOOL_SECONDS = 10_000, 1000, 8, 0.2
_WINDOW = 21
"""One call is too noisy to compare, so the medians of this many at each end are."""


def compare(setup: Setup) -> bool:
    fan_out, slowdown, added = uvloop.run(_measure(setup))
    rows = [
        [f"the {EXTENSIONS:,}th `extend`, times the first", at_most(slowdown, 1.5)],
        [f"ms that a turn of {TOOLS} tools adds to the slowest", at_most(added, 10)],
    ]
    if "langgraph" in setup.peers:
        from benchmarks.peers.langgraph import time_send

        folder = str(setup.new_folder())
        uvloop.run(time_send(folder, 100))
        speed_up = 1000 * uvloop.run(time_send(folder, ITEMS)) / fan_out
        title = f"`for_each` over {ITEMS:,} items, times as fast as LangGraph's `Send`"
        rows.append([title, at_least(speed_up, 10)])
    return report(["growth", "figure"], rows)


async def _measure(setup: Setup) -> tuple[float, float, float]:
    async with connected(setup.new_store()) as (_, client):
        (fan_out,) = await alternate(lambda: complete(client, for_each(ITEMS)))

        run, extends = await client.run({"open": True}), []
        for at in range(EXTENSIONS):
            node = {"id": f"n{at}", "type": "nothing", "depends_on": [f"n{at - 1}"] * (at > 0)}
            extends.append(await milliseconds(client.extend(run.id, [node])))

        turns = []
        for turn in range(ROUNDS):
            calls = [
                {"id": f"{turn}-{at}", "name": "pause", "arguments": {"seconds": TOOL_SECONDS}}
                for at in range(TOOLS)
            ]
            turns.append(await milliseconds(client.call_tools(run.id, calls, ["pause"])))
        assert (await client.close_run(run.id)).status == "completed"
    slowdown = statistics.median(extends[-_WINDOW:]) / statistics.median(extends[:_WINDOW])
    return fan_out, slowdown, statistics.median(turns) - 1000 * TOOL_SECONDS
