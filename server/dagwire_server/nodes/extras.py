"""The packages that only some types need, which may be absent and take a second to import."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from importlib.util import find_spec

# Threads that import interdependent packages at once can be handed half of one.
_IMPORTING = threading.Lock()


def missing_extra(extra: str, *modules: str) -> str:
    """The `disabled_reason` of a type that needs these modules. It imports none of them."""
    return "" if all(map(find_spec, modules)) else f'pip install "dagwire[{extra}]" on the server'


def on_first_use[Made](make: Callable[[str], Made]) -> Callable[[str], Awaitable[Made]]:
    """Call `make` once for each name, in a thread, however many nodes wait for it or give up."""
    made: dict[str, asyncio.Task[Made]] = {}

    def make_alone(name: str) -> Made:
        with _IMPORTING:
            return make(name)

    async def get(name: str) -> Made:
        if name not in made:
            made[name] = asyncio.create_task(asyncio.to_thread(make_alone, name))
        return await asyncio.shield(made[name])

    return get
