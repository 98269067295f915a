"""LangGraph in this process, with a SQLite checkpoint before each step."""

import operator
import time
import uuid
from typing import Annotated, Any, TypedDict

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from benchmarks.workloads import WORKLOADS, Rates, Shape, measure


class _State(TypedDict, total=False):
    marker: int


async def _nothing(state: _State) -> _State:
    return {}


def _build(shape: Shape) -> Any:
    graph = StateGraph(_State)
    for node in shape:
        graph.add_node(node, _nothing)
    for node, dependencies in shape.items():
        sources = dependencies or [START]
        graph.add_edge(sources[0] if len(sources) == 1 else sources, node)
    return graph


async def measure_in(folder: str) -> Rates:
    async with AsyncSqliteSaver.from_conn_string(f"{folder}/checkpoints.db") as checkpointer:
        # Its graphs are built before the clock starts, while Dagwire's are built in every run.
        by_size = {
            len(each.shape): _build(each.shape).compile(checkpointer) for each in WORKLOADS.values()
        }

        async def run_graph(shape: Shape) -> None:
            settings = {
                "recursion_limit": len(shape) + 2,
                "configurable": {"thread_id": str(uuid.uuid4())},
            }
            await by_size[len(shape)].ainvoke({"marker": 1}, settings, durability="sync")

        return await measure(run_graph)


async def time_send(folder: str, count: int) -> float:
    """The seconds that one fan-out by `Send` takes, with its results gathered."""

    class Gathered(TypedDict):
        items: list[int]
        results: Annotated[list[int], operator.add]

    async def work(item: int) -> dict[str, list[int]]:
        return {"results": [item]}

    graph = StateGraph(Gathered)
    graph.add_node("work", work)
    graph.add_conditional_edges(
        START, lambda state: [Send("work", each) for each in state["items"]]
    )
    async with AsyncSqliteSaver.from_conn_string(f"{folder}/send.db") as checkpointer:
        compiled, start = graph.compile(checkpointer), time.perf_counter()
        settings = {"configurable": {"thread_id": str(uuid.uuid4())}}
        state = await compiled.ainvoke({"items": [*range(count)]}, settings, durability="sync")
        assert len(state["results"]) == count
        return time.perf_counter() - start
