"""The types that the Python driver's worker serves. README.md says what each does."""

import asyncio
import os
import time
from pathlib import Path

import dagwire

PREFIX = os.environ["TYPE_PREFIX"]
SIZED = {"type": "object", "properties": {"size": {"type": "integer"}}, "required": ["size"]}


@dagwire.node(f"{PREFIX}echo")
async def echo(ctx):
    return ctx.params


@dagwire.node(f"{PREFIX}context")
async def context(ctx):
    ctx.progress(0.5, "half")
    ctx.stream("one")
    ctx.stream("two", "notes")
    ctx.metadata["seen"] = True
    ctx.spend(3, 4)
    return {name: getattr(ctx, name) for name in ("run_id", "node_id", "attempt", "key")} | {
        "inputs": dict(ctx.inputs)
    }


@dagwire.node(f"{PREFIX}fail")
async def fail(ctx):
    if ctx.attempt <= ctx.params["times"]:
        retryable = not ctx.params.get("permanent")
        reason = ctx.params.get("reason", "REFUSED")
        raise dagwire.NodeError(
            "told to fail", reason=reason, output={"left": 1}, retryable=retryable
        )
    return ctx.attempt


@dagwire.node(f"{PREFIX}crash")
async def crash(ctx):
    raise RuntimeError("boom")


@dagwire.node(f"{PREFIX}big", params_schema=SIZED)
async def big(ctx):
    return "x" * ctx.params["size"]


@dagwire.node(f"{PREFIX}hold")
async def hold(ctx):
    ctx.spend(cost=1)
    ctx.stream("holding")
    try:
        while not Path(ctx.params["path"]).exists():
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        ctx.spend(cost=2)
        Path(f"{ctx.params['path']}.stopped").touch()
        raise
    return ctx.attempt


@dagwire.node(f"{PREFIX}copy")
async def copy(ctx):
    async with ctx.open(ctx.params["file"]) as source:
        return await ctx.save(source, media_type="application/x-copy")


@dagwire.node(f"{PREFIX}burn")
async def burn(ctx):
    end = time.monotonic() + ctx.params["ms"] / 1000
    while time.monotonic() < end:
        pass
    return ctx.attempt
