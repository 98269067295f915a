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


@dagwire.node("writer")
async def writer(ctx):
    """Streams its `text` word by word and pays for it, as a model does."""
    for word in ctx.params.get("text", "").split():
        ctx.stream(f"{word} ", channel="text")
    ctx.spend(input_tokens=1000, output_tokens=20, cost=0.25)
    if ctx.params.get("hold"):
        await asyncio.Event().wait()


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
