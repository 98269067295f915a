"""Each peer with its durable store on, in the fastest form that keeps it durable."""

import functools
import importlib
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor

import uvloop

from benchmarks.workloads import Rates

PEERS = ["langgraph", "dbos", "temporal"]


@functools.cache
def rates_of(peer: str, *arguments: str) -> Rates:
    """Measured once, and in a process of its own, so that its threads slow nothing after it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, peer, *arguments).result()


def _measure(peer: str, *arguments: str) -> Rates:
    module = importlib.import_module(f"benchmarks.peers.{peer}")
    with tempfile.TemporaryDirectory() as folder:
        return uvloop.run(module.measure_in(folder, *arguments))
