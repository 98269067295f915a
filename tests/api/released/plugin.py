"""What the released worker serves."""

import dagwire


@dagwire.node("flaky")
async def flaky(ctx):
    if ctx.attempt == 1:
        raise dagwire.NodeError("not yet")
    ctx.stream("working")
    return {"twice": 2 * ctx.params["n"], "sdk": dagwire.__file__}
