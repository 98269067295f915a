import time

import dagwire


@dagwire.node("block")
async def block(ctx):
    """It holds the event loop, as a blocking call in an async handler does."""
    time.sleep(ctx.params["seconds"])
