"""Node types that do what a test tells them to."""

import asyncio
import hashlib
import os
import resource
import sys
import tempfile
import threading
import time
from collections import defaultdict
from pathlib import Path

import dagwire

_gates = defaultdict(asyncio.Event)


def _marker(gate_name):
    folder = Path(os.environ.get("XDG_DATA_HOME") or tempfile.gettempdir(), "gates")
    folder.mkdir(parents=True, exist_ok=True)
    return folder / hashlib.sha256(repr(gate_name).encode()).hexdigest()


@dagwire.node("echo")
async def echo(ctx):
    return ctx.params


@dagwire.node("fail")
async def fail(ctx):
    """Fails its first `times` attempts, or all of them."""
    if ctx.attempt <= ctx.params.get("times", ctx.attempt):
        raise dagwire.NodeError(
            ctx.params.get("message", "told to fail"), **ctx.params.get("error", {})
        )
    return {"attempt": ctx.attempt}


@dagwire.node("gate")
async def gate(ctx):
    """Waits until an `open` node names its gate; without a name, for ever.

    With `attempts`, only that many wait.
    """
    if ctx.attempt <= ctx.params.get("attempts", ctx.attempt):
        name = ctx.params.get("name")
        if "isolation" in (sys.modules["__main__"].__package__ or ""):
            while not _marker(name).exists():  # After a crash it has a process of its own.
                await asyncio.sleep(0.02)
        else:
            await _gates[asyncio.get_running_loop(), name].wait()
    return {"attempt": ctx.attempt}


@dagwire.node("open")
async def open_gate(ctx):
    _gates[asyncio.get_running_loop(), ctx.params["name"]].set()
    _marker(ctx.params["name"]).touch()


@dagwire.node("record")
async def record(ctx):
    """A side effect that outlives the server: one line in a file for each start."""
    with open(ctx.params["path"], "a") as file:
        file.write(f"{ctx.run_id} {ctx.node_id} {ctx.attempt}\n")
    await asyncio.sleep(ctx.params.get("seconds", 0))
    return ctx.attempt


@dagwire.node("spend")
async def spend(ctx):
    seconds = ctx.params.pop("seconds", 0)
    ctx.spend(**ctx.params)
    await asyncio.sleep(seconds)


@dagwire.node("talk")
async def talk(ctx):
    for _ in range(ctx.params.get("repeat", 1)):
        for chunk in ctx.params["chunks"]:
            ctx.stream(chunk)
        await asyncio.sleep(0)


@dagwire.node("block")
async def block(ctx):
    """Holds the event loop, as an async handler that calls a blocking library does."""
    time.sleep(ctx.params["seconds"])


@dagwire.node("big")
async def big(ctx):
    return ctx.params.get("text", "x") * ctx.params["size"]


@dagwire.node("context")
def context(ctx):
    ctx.progress(0.5, "half")
    ctx.stream("from a thread", channel="notes")
    ctx.metadata["cost"] = 3
    inputs = {name: [given.data, given.metadata] for name, given in ctx.inputs.items()}
    return {"run_id": ctx.run_id, "node_id": ctx.node_id, "key": ctx.key, "inputs": inputs}


@dagwire.node("patient")
def patient(ctx):
    while not ctx.cancelled:
        time.sleep(0.001)


@dagwire.node("heartbeat")
async def heartbeat(ctx):
    """Leaves a report behind, as a forgotten background task would."""
    asyncio.get_running_loop().call_later(0.1, ctx.progress, 0.5)


@dagwire.node("stuck")
def stuck(ctx):
    threading.Event().wait()


@dagwire.node("stubborn")
def stubborn(ctx):
    """Ignores every request to stop, and notes in a file when it comes and goes."""
    with open(ctx.params["path"], "a", buffering=1) as file:
        file.write("in\n")
        time.sleep(ctx.params["seconds"])
        file.write("out\n")


@dagwire.node("abort")
async def abort(ctx):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.abort()


@dagwire.node("spendthrift")
async def spendthrift(ctx):
    """Spends until it is stopped, and once more on its way out."""
    try:
        while True:
            ctx.spend(cost=1)
            await asyncio.sleep(ctx.params["pause"])
    finally:
        await asyncio.sleep(0.05)
        ctx.spend(cost=100)


@dagwire.node("misbehave", output_schema={"not": {"const": "forbidden"}})
def misbehave(ctx):
    loop = []
    loop.append(loop)
    match ctx.params["how"]:
        case "exit":
            raise SystemExit(3)
        case "stop_iteration":
            raise StopIteration
        case "bad_model":
            return type("Model", (), {"model_dump": lambda *_, **__: {}["absent"]})()
        case "cancelled":
            raise asyncio.CancelledError
        case "surrogate_error":
            raise ValueError(os.fsdecode(b"bad \xff name"))
        case how:
            return {"nan": [float("nan")], "object": object(), "loop": loop}.get(how, how)
