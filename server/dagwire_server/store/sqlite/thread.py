"""A thread that owns one SQLite connection, so that a slow disk never stalls the event loop."""

import asyncio
import queue
import sqlite3
import threading
from collections.abc import Callable
from typing import Any

from dagwire_server.store.errors import StoreError

type _Job = tuple[Callable[[sqlite3.Connection], Any], asyncio.Future[Any]]


class ConnectionThread:
    """An executor would do, but its futures and locks cost a fifth as much as a commit."""

    def __init__(self, connection: sqlite3.Connection, name: str) -> None:
        self._connection = connection
        self._loop = asyncio.get_running_loop()
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    def run[Result](self, work: Callable[[sqlite3.Connection], Result]) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = self._loop.create_future()
        self._jobs.put((work, future))
        return future

    async def stop(self) -> None:
        last = self.run(lambda _: None)
        self._jobs.put(None)
        await last

    def _serve(self) -> None:
        while job := self._jobs.get():
            self._do(*job)
            del job

    def _do(self, work: Callable[[sqlite3.Connection], Any], future: asyncio.Future[Any]) -> None:
        result, failure = None, None
        try:
            result = work(self._connection)
        except Exception as error:
            failure = StoreError(str(error)) if isinstance(error, sqlite3.Error) else error
        self._loop.call_soon_threadsafe(_resolve, future, result, failure)


def _resolve(future: asyncio.Future[Any], result: Any, failure: Exception | None) -> None:
    if future.cancelled():
        return
    if failure:
        future.set_exception(failure)
    else:
        future.set_result(result)
