"""The handlers that the benchmarks load."""

import asyncio
import functools
import secrets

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


@dagwire.node("echo")
async def echo(ctx: dagwire.NodeContext) -> object:
    return ctx.params


@dagwire.node("text")
async def text(ctx: dagwire.NodeContext) -> str:
    """Gives `length` characters, which differ from node to node and do not compress."""
    return ctx.key + _noise(ctx.params["length"] - len(ctx.key))


@dagwire.node("fail")
async def fail(ctx: dagwire.NodeContext) -> None:
    raise RuntimeError("as asked")


@functools.cache
def _noise(length: int) -> str:
    return secrets.token_urlsafe(length)[:length]
