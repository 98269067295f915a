"""Clients that keep runs going, and remember all that they were told."""

import asyncio
import contextlib
import itertools
import time
from dataclasses import dataclass, field
from random import Random

import dagwire
from faults.shapes import Shape, any_shape

_PAUSE_SECONDS = 0.1


@dataclass
class Witness:
    """What one client knows of one submission."""

    shape: Shape
    run_id: str = ""
    """Set once it is acknowledged."""
    was_refused: bool = False
    approval_ids: list[str] = field(default_factory=list)
    events: list[bytes] = field(default_factory=list)
    has_ended: bool = False


class Load:
    def __init__(self, clients, seed):
        self.clients = clients
        self.witnesses = {}
        """By the run's name."""
        self.ended = 0
        self.longest_seconds = 0
        """Of the runs that have ended since the mixed load began."""
        self._seed = seed

    @contextlib.asynccontextmanager
    async def mixed(self, label, runs_at_once):
        """On leaving, waits for the runs that are under way."""
        stopping, self.longest_seconds = asyncio.Event(), 0
        async with asyncio.TaskGroup() as group:
            for number, client in zip(range(runs_at_once), itertools.cycle(self.clients)):
                group.create_task(self._keep_busy(client, f"{label}-{number}", stopping))
            yield
            stopping.set()

    async def see_through(self, client, name, shape, submitter=None):
        """If a `submitter` is given, it submits, and may be refused for overload."""
        witness = self.witnesses[name] = Witness(shape)
        began = time.monotonic()
        try:
            run = await (submitter or client).submit(shape.graph | {"name": name})
        except dagwire.OverloadedError:
            witness.was_refused = True
            return witness
        witness.run_id = run.id
        for added in shape.extensions:
            await client.extend(run.id, [added], close=added is shape.extensions[-1])
        async for event in client.watch(run.id):
            witness.events.append(fingerprint(event.raw))
            if event.kind == "human_approval_request":
                await client.approve(run.id, event.node_id, data=0, approval_id=event.approval_id)
                witness.approval_ids.append(event.approval_id)
        witness.has_ended = True
        self.ended += 1
        self.longest_seconds = max(self.longest_seconds, time.monotonic() - began)
        return witness

    async def _keep_busy(self, client, label, stopping):
        random = Random(f"{self._seed} {label}")
        for number in itertools.count():
            if stopping.is_set():
                return
            await self.see_through(client, f"{label}-{number}", any_shape(random))
            await asyncio.sleep(random.uniform(0, _PAUSE_SECONDS))


def fingerprint(event):
    return event.SerializeToString(deterministic=True)
