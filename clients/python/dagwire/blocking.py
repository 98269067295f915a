"""The client for code without an event loop: AsyncClient's methods, run on a background loop."""

import asyncio
import functools
import os
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, Concatenate, Self

from dagwire.client import RETRY_FOR_SECONDS, AsyncClient
from dagwire.endpoint import File
from dagwire.events import Event, EventBatch
from dagwire.execution.loops import new_event_loop


@functools.cache
def _shared_loop() -> asyncio.AbstractEventLoop:
    """One loop serves every client, since gRPC wakes all of its loops for each completion."""
    loop = new_event_loop()
    threading.Thread(target=loop.run_forever, name="dagwire", daemon=True).start()
    return loop


if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_shared_loop.cache_clear)


def _call[**P, T](
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Client, P], T]:
    @functools.wraps(method)
    def call(self: Client, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._wait(method(self._client, *args, **kwargs))

    return call


def _iterate[**P, T](
    method: Callable[Concatenate[AsyncClient, P], AsyncIterator[T]],
) -> Callable[Concatenate[Client, P], Iterator[T]]:
    @functools.wraps(method)
    def iterate(self: Client, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        # If the caller stops early, the loop closes `items` as it is collected.
        items = method(self._client, *args, **kwargs)

        async def take() -> T | None:
            return await anext(items, None)

        while (item := self._wait(take())) is not None:
            yield item

    return iterate


def _flatten[**P](
    batches: Callable[Concatenate[Client, P], Iterator[EventBatch]],
) -> Callable[Concatenate[Client, P], Iterator[Event]]:
    """Crossing threads costs far more than an event does, so events cross in batches."""

    @functools.wraps(AsyncClient.watch)
    def events(self: Client, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[Event]:
        for batch in batches(self, *args, **kwargs):
            yield from batch.events

    return events


class Client:
    """`AsyncClient` with methods that block. Any number of threads may share one.

    It also works on a thread whose own event loop is running, as in Jupyter.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        tls: bool | None = None,
        ca_file: File | None = None,
        cert_file: File | None = None,
        key_file: File | None = None,
        retry_for: float = RETRY_FOR_SECONDS,
    ) -> None:
        self._client = AsyncClient(
            address,
            token=token,
            tls=tls,
            ca_file=ca_file,
            cert_file=cert_file,
            key_file=key_file,
            retry_for=retry_for,
        )
        self._loop = _shared_loop()
        self._pid = os.getpid()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    close = _call(AsyncClient.close)
    run = _call(AsyncClient.run)
    submit = _call(AsyncClient.submit)
    extend = _call(AsyncClient.extend)
    call_tools = _call(AsyncClient.call_tools)
    close_run = _call(AsyncClient.close_run)
    validate = _call(AsyncClient.validate)
    wait = _call(AsyncClient.wait)
    watch_batches = _iterate(AsyncClient.watch_batches)
    watch = _flatten(watch_batches)
    get = _call(AsyncClient.get)
    node = _call(AsyncClient.node)
    params = _call(AsyncClient.params)
    output = _call(AsyncClient.output)
    upload = _call(AsyncClient.upload)
    download = _call(AsyncClient.download)
    list = _iterate(AsyncClient.list)
    cancel = _call(AsyncClient.cancel)
    approvals = _iterate(AsyncClient.approvals)
    approve = _call(AsyncClient.approve)
    reject = _call(AsyncClient.reject)
    pause = _call(AsyncClient.pause)
    resume = _call(AsyncClient.resume)
    retry = _call(AsyncClient.retry)
    fork = _call(AsyncClient.fork)
    delete = _call(AsyncClient.delete)
    save_template = _call(AsyncClient.save_template)
    get_template = _call(AsyncClient.get_template)
    list_templates = _call(AsyncClient.list_templates)
    delete_template = _call(AsyncClient.delete_template)
    save_schedule = _call(AsyncClient.save_schedule)
    list_schedules = _call(AsyncClient.list_schedules)
    delete_schedule = _call(AsyncClient.delete_schedule)
    types = _call(AsyncClient.types)
    delete_type = _call(AsyncClient.delete_type)
    workers = _call(AsyncClient.workers)
    create_token = _call(AsyncClient.create_token)
    list_tokens = _call(AsyncClient.list_tokens)
    delete_token = _call(AsyncClient.delete_token)
    whoami = _call(AsyncClient.whoami)

    def _wait[T](self, call: Coroutine[Any, Any, T]) -> T:
        if os.getpid() != self._pid:
            call.close()
            raise RuntimeError("a Client does not survive a fork: make one in each process")
        future = asyncio.run_coroutine_threadsafe(call, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # Ends the call if Ctrl-C ended the wait.
