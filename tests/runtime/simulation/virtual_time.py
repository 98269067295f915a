"""An event loop whose time jumps to the next timer, and which has no threads."""

import asyncio
import selectors

from dagwire_server.runtime.clock import Clock

_EPOCH_MICROS = 1_800_000_000 * 10**6


class _JumpingSelector(selectors.SelectSelector):
    seconds = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and there is no timer"
        self.seconds += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._jumping = _JumpingSelector()
        super().__init__(self._jumping)

    def time(self):
        return self._jumping.seconds

    def run_in_executor(self, executor, function, *args):
        async def call():
            return function(*args)

        return self.create_task(call())


def virtual_clock(random):
    loop = asyncio.get_running_loop()
    return Clock(lambda: _EPOCH_MICROS + round(loop.time() * 10**6), loop.time, random)
