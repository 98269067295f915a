"""The node type that workers run."""

import dagwire
from faults.effects import cause_effect


@dagwire.node("remote")
async def remote(ctx):
    return await cause_effect(ctx)
