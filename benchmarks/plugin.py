"""The handlers that the benchmarks load."""

import asyncio

import dagwire

_ballast: list[bytes] = []


@dagwire.node("nothing")
async def nothing(ctx: dagwire.NodeContext) -> None:
    """Does nothing, but the engine cannot know that, so it commits before each start."""


@dagwire.node("pause")
async def pause(ctx: dagwire.NodeContext) -> None:
    await asyncio.sleep(ctx.params["seconds"])


@dagwire.node("grow")
async def grow(ctx: dagwire.NodeContext) -> None:
    """Makes the server hold `megabytes` more memory."""
    _ballast.append(b"x" * ctx.params["megabytes"] * 10**6)
