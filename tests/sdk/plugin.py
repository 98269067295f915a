"""Node types that only the tests of the SDK and the command need."""

import asyncio
import threading

import dagwire


@dagwire.node("report")
async def report(ctx):
    """Says how far it is, streams its `chunks`, and then waits for ever if told to `hold`."""
    ctx.progress(0.5, ctx.params.get("message", "halfway"))
    for chunk in ctx.params.get("chunks", ()):
        ctx.stream(chunk)
    ctx.metadata["tokens"] = 7
    if ctx.params.get("hold"):
        await asyncio.Event().wait()
    return "reported"


@dagwire.node("second_time", idempotent=True)
async def second_time(ctx):
    """Ends only once a crash has cut its first attempt off."""
    if ctx.attempt == 1:
        await asyncio.Event().wait()
    return ctx.attempt


@dagwire.node("noisy")
def noisy(ctx):
    print("a plugin's noise")
    return "quiet"


@dagwire.node("stuck_in_executor")
async def stuck_in_executor(ctx):
    await asyncio.to_thread(threading.Event().wait)
