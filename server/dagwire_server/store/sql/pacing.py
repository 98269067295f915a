"""Keeps bulk writes and deletions from holding up the commits of runs."""

import asyncio
from collections.abc import Callable

from dagwire_server.store.sql.dialect import Dialect, Steps


class BulkWriter:
    """Runs one small transaction at a time, so that a commit waits behind one at most."""

    def __init__(self, sql: Dialect) -> None:
        self._sql = sql
        self._turn = asyncio.Lock()

    async def transact[Result](self, steps: Steps[Result], *, alone: bool = False) -> Result:
        async with self._turn:
            return await self._sql.transact(steps, alone=alone)

    async def repeat_slowly(self, step: Callable[[], Steps[bool]], *, alone: bool = False) -> None:
        """Repeats a step while it says that there is more, leaving half of the time to others."""
        clock = asyncio.get_running_loop().time
        more = True
        while more:
            async with self._turn:
                began = clock()
                if more := await self._sql.transact(step(), alone=alone):
                    await asyncio.sleep(clock() - began)
