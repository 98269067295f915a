"""Resets a gRPC call whose client does not read.

A status would be queued behind the unread data, and grpc.aio gives a handler no way to cancel its
call. It does cancel the call when the task that started the handler's task ends.
"""

import asyncio
import gc
from typing import Any
from weakref import WeakKeyDictionary, ref

type _Task = asyncio.Task[Any]

_owners: WeakKeyDictionary[_Task, ref[_Task]] = WeakKeyDictionary()
"""By handler. One search serves all the calls that are under way."""


def reset(handler: _Task) -> None:
    if handler not in _owners:
        _find_owners()
    if (found := _owners.get(handler)) and (owner := found()):
        owner.cancel()
    handler.cancel()


def _find_owners() -> None:
    for owner in asyncio.all_tasks():
        if owner.get_name() == "rpc_task":
            # The coroutine is compiled, so only the collector can list its variables.
            for variable in gc.get_referents(*gc.get_referents(owner.get_coro())):
                if isinstance(variable, asyncio.Task):
                    _owners[variable] = ref(owner)
