"""Graphs of `sleep` nodes beside their critical paths, driven by grpcurl through reflection."""

import graphlib
import json
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

from google.protobuf.json_format import Parse, ParseDict

from benchmarks.report import at_most, report
from benchmarks.server import Server, serving
from benchmarks.setup import Setup
from benchmarks.timing import ROUNDS
from dagwire.v1.engine_pb2 import SubmitGraphResponse, WatchEventsResponse

TARGET_PERCENT = 5


def compare(setup: Setup) -> bool:
    rows = []
    with serving(setup.new_store()) as server:
        for file in setup.graphs:
            nodes = nodes_in(file)
            least = _critical_path_ms(nodes)
            rounds = [_time_ms(server, file.read_text(), len(nodes)) for _ in range(ROUNDS)]
            logged, waited = (statistics.median(times) for times in zip(*rounds, strict=True))
            over = at_most(100 * (waited / least - 1), TARGET_PERCENT)
            rows.append([file.stem, len(nodes), least, logged, waited, over])
    header = ["graph", "nodes", "critical path, ms", "first to last event", "both grpcurl calls"]
    return report([*header, "over, %"], rows)


def nodes_in(file: Path) -> list[Any]:
    document = json.loads(file.read_bytes())
    return document.get("nodes") or document["tasks"]


def _critical_path_ms(nodes: list[Any]) -> float:
    by_id = {node["id"]: node for node in nodes}
    dependencies = {node["id"]: node.get("depends_on", []) for node in nodes}
    ends: dict[str, float] = {}
    for name in graphlib.TopologicalSorter(dependencies).static_order():
        start = max((ends[each] for each in dependencies[name]), default=0)
        ends[name] = start + by_id[name]["params"]["duration_ms"]
    return max(ends.values())


def _time_ms(server: Server, document: str, node_count: int) -> tuple[float, float]:
    request, start = json.dumps({"document": document}), time.perf_counter()
    run_id = Parse(_grpcurl(server, "SubmitGraph", request), SubmitGraphResponse()).run_id
    printed = _grpcurl(server, "WatchEvents", json.dumps({"run_id": run_id}))
    waited = 1000 * (time.perf_counter() - start)

    responses = json.loads("[" + printed.replace("\n}\n{", "},{") + "]")
    events = [
        e for response in responses for e in ParseDict(response, WatchEventsResponse()).events
    ]
    assert len(events) == 2 * node_count + 2 and events[-1].HasField("workflow_completed")
    return (events[-1].time_unix_micros - events[0].time_unix_micros) / 1000, waited


def _grpcurl(server: Server, method: str, request: str) -> str:
    options = ["-plaintext", "-H", ": ".join(server.authorization), "-d", "@"]
    command = ["grpcurl", *options, server.address, f"dagwire.v1.EngineService/{method}"]
    return subprocess.check_output(command, input=request, text=True)
