"""Side effects that are recorded outside the store, in the one order in which they happened."""

import asyncio
import os
import threading
from typing import NamedTuple

import msgspec

import dagwire

PIPE_VARIABLE = "FAULTS_EFFECTS"


class Mark(NamedTuple):
    """The beginning or the end of one call of a handler."""

    begins: bool
    attempt: tuple[str, str, int]
    """The run, the node and the attempt's number."""
    allowed: int
    """How often the graph lets its node begin; 0 if it is idempotent."""
    has_key: bool


async def cause_effect(ctx):
    """Gives `value` plus one after `seconds`, but fails its first `failures` attempts."""
    params = ctx.params
    attempt = ctx.run_id, ctx.node_id, ctx.attempt
    mark = Mark(True, attempt, params["allowed"], params.get("has_key", False))
    _record(mark)
    await asyncio.sleep(params.get("seconds", 0.02))
    _record(mark._replace(begins=False))
    if ctx.attempt <= params.get("failures", 0):
        raise dagwire.NodeError("told to fail")
    return params["value"] + 1


def _record(mark):
    with open(os.environ[PIPE_VARIABLE], "wb", buffering=0) as pipe:
        pipe.write(msgspec.json.encode(mark) + b"\n")


class Ledger:
    """Collects the marks from a pipe, which keeps short writes whole and needs no room on disk."""

    def __init__(self, path):
        os.mkfifo(path)
        self.path = path
        self.marks = []
        self._writer = os.open(path, os.O_RDWR)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def close(self):
        """Returns once every handler's process has ended, and all their marks are in."""
        os.close(self._writer)
        self._reader.join()

    def _read(self):
        with open(self.path, "rb") as pipe:
            for line in pipe:
                self.marks.append(msgspec.json.decode(line, type=Mark))
