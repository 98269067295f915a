"""The handler that the Python worker serves. The server itself must not load it."""

import dagwire


@dagwire.node("remote")
async def remote(ctx: dagwire.NodeContext) -> None:
    pass
