"""Things that a handler may do, as a plugin. Each is served as an async and as a plain function.

PLACES names the places that this process stands for. They become the prefixes of its types.
"""

import asyncio
import contextlib
import ctypes
import dataclasses
import logging
import os
import resource
import sys
import threading
import time

import dagwire
from dagwire.execution.isolation.execution import IsolatingExecutor


@dataclasses.dataclass
class Point:
    x: int


class UnprintableError(Exception):
    def __str__(self):
        raise ValueError


def _cycle():
    (loop := []).append(loop)
    return loop


VALUES = {
    "dataclass": lambda: Point(1),
    "nan": lambda: float("nan"),
    "object": object,
    "cycle": _cycle,
    "huge": lambda: "x" * 200_000,
    "surrogate": lambda: "\ud800",
}
ERRORS = {
    "plain": lambda: KeyError("k"),
    "exit": lambda: SystemExit(3),
    "interrupt": KeyboardInterrupt,
    "cancelled": asyncio.CancelledError,
    "timeout": TimeoutError,
    "unprintable": UnprintableError,
    "surrogate": lambda: ValueError("bad \udcff name"),
    "long": lambda: ValueError("x" * 10_000),
}


def _act(ctx, step, argument):
    match step:
        case "give":
            return argument
        case "make":
            return VALUES[argument]()
        case "throw":
            raise ERRORS[argument]()
        case "throw_text":
            raise ValueError(argument)
        case "fail":
            raise dagwire.NodeError("as told", **argument)
        case "fail_with":
            raise dagwire.NodeError("as told", output=VALUES[argument]())
        case "fail_first" if ctx.attempt == 1:
            raise dagwire.NodeError("as told", **argument)
        case "note":
            ctx.metadata = argument
        case "note_value":
            ctx.metadata["value"] = VALUES[argument]()
        case "progress" | "stream" | "spend":
            getattr(ctx, step)(*argument)
        case "stream_in_thread":
            thread = threading.Thread(target=ctx.stream, args=argument)
            thread.start()
            thread.join()
        case "stream_to_the_limit":
            with contextlib.suppress(dagwire.NodeError):
                while True:
                    ctx.stream("x" * argument)
        case "inputs":
            return {name: [left.data, left.metadata] for name, left in ctx.inputs.items()}
        case "context":
            return [ctx.node_id, ctx.attempt, ctx.idempotent, ctx.has_cost_budget, bool(ctx.key)]
        case "segfault":
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            ctypes.string_at(0)
        case "log":
            logging.getLogger("plugin").warning("its key is %s", ctx.params[argument])
        case "variable":
            return os.environ.get(argument)
    return None


async def run_async(ctx):
    output = None
    for step, argument in ctx.params["steps"]:
        if step == "await_stop":
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.Future()
            assert ctx.cancelled
        elif step == "ignore_stop":
            end = time.monotonic() + argument
            while time.monotonic() < end:
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.sleep(0.05)
        else:
            output = _act(ctx, step, argument)
            await asyncio.sleep(0)
    return output


def run_blocking(ctx):
    output = None
    for step, argument in ctx.params["steps"]:
        if step == "await_stop":
            while not ctx.cancelled:
                time.sleep(0.02)
        elif step == "ignore_stop":
            time.sleep(argument)
        else:
            output = _act(ctx, step, argument)
    return output


def _define(place):
    schemas = {
        "params_schema": {"properties": {"size": {"type": "integer"}}},
        "output_schema": {"not": {"const": "forbidden"}},
    }

    @dagwire.node(f"{place}.async", **schemas)
    async def as_task(ctx):
        return await run_async(ctx)

    @dagwire.node(f"{place}.blocking", **schemas)
    def as_thread(ctx):
        return run_blocking(ctx)

    return {f"{place}_async": as_task, f"{place}_blocking": as_thread}


def _isolate_without_a_crash():
    """The engine isolates only what it suspects, and that would take a crash for each row."""
    launch = IsolatingExecutor.launch

    def isolating(self, run_id, attempt, report):
        attempt.isolated = "isolated" in attempt.type
        return launch(self, run_id, attempt, report)

    IsolatingExecutor.launch = isolating


for _place in os.environ["PLACES"].split():
    globals().update(_define(_place))
if "dagwire.execution.isolation.child" not in sys.modules:
    _isolate_without_a_crash()
