"""Dagwire beside a floor program: the least that a durable Python gRPC engine must do.

The program is not in this repository. `floor.py serve MODE` serves floor.proto at `_ADDRESS`, and
commits on its event loop or in a thread. Each figure is compared with the better of the two.
"""

import contextlib
import importlib
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import grpc
import uvloop

from benchmarks.report import best_of, report, report_times, times_as_long
from benchmarks.server import measure_server
from benchmarks.setup import Setup
from benchmarks.workloads import TITLES, WORKLOADS, Rates, Shape, measure

MOST_TIMES = 2
_ADDRESS = "127.0.0.1", 19090
_MODES = "inline", "threaded"
_START_SECONDS = 30


def compare(setup: Setup) -> bool:
    assert setup.floor
    scratch = setup.new_folder()
    outputs = [f"--python_out={scratch}", f"--grpc_python_out={scratch}"]
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{setup.floor}", *outputs]
    subprocess.run([*protoc, "floor.proto"], check=True)
    sys.path.append(str(scratch))

    systems, rows = {}, []
    for kind, title in TITLES.items():
        ours, floors = uvloop.run(measure_server(setup.new_store(), kind)), {}
        for mode in _MODES:
            with _serving_floor(setup.floor, mode, scratch):
                floors[f"its floor, {mode}"] = uvloop.run(_measure(kind))
        systems |= {f"{title}: {name}": each for name, each in {"Dagwire": ours, **floors}.items()}
        rows.append([title, *times_as_long(ours, best_of(floors.values()), MOST_TIMES)])
    report_times("system", systems)
    return report(["times as long as the better floor", *WORKLOADS], rows)


@contextlib.contextmanager
def _serving_floor(folder: Path, mode: str, scratch: Path) -> Iterator[None]:
    socket.create_server(_ADDRESS).close()  # gRPC would silently share a port that is in use.
    env = {**os.environ, "PYTHONPATH": str(scratch), "TMPDIR": str(scratch)}
    command = [sys.executable, "-B", folder / "floor.py", "serve", mode]
    with subprocess.Popen(command, env=env) as process:
        try:
            yield
        finally:
            process.kill()


async def _measure(kind: str) -> Rates:
    messages, services = map(importlib.import_module, ["floor_pb2", "floor_pb2_grpc"])
    async with grpc.aio.insecure_channel("{}:{}".format(*_ADDRESS)) as channel:
        stub = services.FloorStub(channel)
        await stub.Ping(messages.Ref(), wait_for_ready=True, timeout=_START_SECONDS)

        async def run_graph(shape: Shape) -> None:
            graph = messages.Graph(commit_before_start=kind != "noop")
            for node, dependencies in shape.items():
                graph.nodes.add(id=node, type=kind, depends_on=dependencies)
            await stub.SubmitAndWait(graph)

        return await measure(run_graph)
