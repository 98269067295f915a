"""Handlers that misbehave. Those that wait go on once the file `until` exists."""

import asyncio
import contextlib
import dataclasses
import os
import resource
import subprocess
import time
from pathlib import Path

import dagwire


def _is_held(ctx):
    return not os.path.exists(ctx.params["until"])


@dagwire.node("context")
def context(ctx):
    ctx.progress(0.5, "half")
    ctx.stream("text", "notes")
    ctx.spend(1, 2, 0.25)
    ctx.spend(1, 2, 0.25)
    ctx.metadata["seen"] = True
    inputs = {name: [left.data, left.metadata] for name, left in ctx.inputs.items()}
    return [ctx.run_id, ctx.attempt, ctx.key, ctx.traceparent, ctx.params, inputs]


@dataclasses.dataclass
class Size:
    size: int


@dagwire.node("fill", idempotent=True)
async def fill(ctx, params: Size):
    """Gives that much text."""
    return "x" * params.size


@dagwire.node("unwritable")
async def unwritable(ctx):
    return object()


@dagwire.node("garble")
async def garble(ctx):
    ctx.stream("text", "\ud800")
    raise dagwire.NodeError("\ud800" * 2_000_000, reason="\ud800", retryable=False, retry_after=2)


@dagwire.node("environment")
def environment(ctx):
    return subprocess.check_output(["env"], text=True)


@dagwire.node("blurt")
async def blurt(ctx):
    asyncio.get_running_loop().call_soon(int, ctx.params["secret"])
    await asyncio.sleep(0)
    try:
        int(ctx.params["secret"])
    except ValueError as error:
        raise KeyError(ctx.params["secret"]) from error


@dagwire.node("crash")
async def crash(ctx):
    if ctx.params.get("abort"):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.abort()
    os._exit(7)


@dagwire.node("spender")
async def spender(ctx):
    ctx.spend(cost=2)
    ctx.progress(message=str([os.getpid(), os.getppid()]))
    while _is_held(ctx):
        await asyncio.sleep(0.1)


@dagwire.node("hog")
async def hog(ctx):
    """Never lets go of the event loop, or of Python's global lock."""
    Path(ctx.params["mark"]).touch()
    ctx.progress()
    sum(range(10**10))


@dagwire.node("stubborn_thread")
def stubborn_thread(ctx):
    ctx.progress()
    while _is_held(ctx):
        time.sleep(0.01)
    ctx.spend(cost=1)


@dagwire.node("stubborn_task")
async def stubborn_task(ctx):
    ctx.progress()
    while _is_held(ctx):
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(0.01)
    ctx.spend(cost=1)


@dagwire.node("wait")
async def wait(ctx):
    ctx.progress()
    await asyncio.Future()
