"""A Dagwire server in its own process, with its defaults: fsync on, and a token."""

import asyncio
import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import AsyncIterator, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import psutil

import dagwire
from benchmarks.setup import Store
from benchmarks.workloads import Rates, Shape, graph_of, measure

DAGWIRE = str(Path(sys.executable).with_name("dagwire"))
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("DAGWIRE", "PYTHONDONTWRITEBYTECODE"))
}
"""Without the user's own settings, and with bytecode, as an installed command has."""


class Server(NamedTuple):
    address: str
    token: str
    process: psutil.Process

    @property
    def authorization(self) -> tuple[str, str]:
        return "authorization", f"Bearer {self.token}"

    @property
    def environment(self) -> dict[str, str]:
        """Leads a command or a worker to this server."""
        return {**ENVIRONMENT, "DAGWIRE_SERVER": self.address, "DAGWIRE_TOKEN": self.token}

    def client(self) -> dagwire.AsyncClient:
        return dagwire.AsyncClient(self.address, token=self.token)

    def megabytes(self) -> float:
        return self.process.memory_info().rss / 10**6


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


@contextlib.contextmanager
def serving(store: Store, *flags: str) -> Iterator[Server]:
    token, plugin = secrets.token_hex(), Path(__file__).with_name("plugin.py")
    with tempfile.TemporaryDirectory() as workspace:
        places = ["--listen", "127.0.0.1:0", "--store", store, "--workspace", workspace]
        with subprocess.Popen(
            [DAGWIRE, "serve", "--plugin", plugin, *places, *flags],
            env={**ENVIRONMENT, "DAGWIRE_TOKEN": token, "DAGWIRE_HTTP": "off"},
            stderr=subprocess.PIPE,
        ) as process:
            assert process.stderr
            try:
                entries = map(json.loads, process.stderr)
                address = next(each["address"] for each in entries if each["event"] == "serving")
                threading.Thread(target=process.stderr.read, daemon=True).start()
                yield Server(address, token, psutil.Process(process.pid))
            finally:
                process.terminate()


@contextlib.asynccontextmanager
async def connected(store: Store, *flags: str) -> AsyncIterator[tuple[Server, dagwire.AsyncClient]]:
    with serving(store, *flags) as server:
        async with server.client() as client:
            yield server, client


async def complete(client: dagwire.AsyncClient, graph: Any = None, **options: Any) -> str:
    """Runs a graph that must complete, and gives the run's id."""
    run = await client.run(graph, **options)
    assert run.status == "completed", run.error
    return run.id


async def execute(environment: Mapping[str, str], *command: str) -> None:
    """Runs a command that must succeed, and discards its output."""
    done = await asyncio.to_thread(subprocess.run, command, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr or done.stdout


async def measure_type(client: dagwire.AsyncClient, node_type: str) -> Rates:
    async def run_graph(shape: Shape) -> None:
        await complete(client, graph_of(shape, node_type))

    return await measure(run_graph)


async def measure_server(store: Store, node_type: str) -> Rates:
    async with connected(store) as (_, client):
        return await measure_type(client, node_type)
