"""The faults. Each is brought about while the mixed load runs, and gives its counts."""

import asyncio
import contextlib
import itertools
import os
import subprocess
import time
from collections import Counter
from dataclasses import dataclass
from random import Random

import psutil
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from faults import shapes
from faults.deployment import LEASE_SECONDS, SLOTS, Deployment, kill
from faults.load import Load
from tests.graphs import graph

_SIGNAL_SECONDS = 60
"""How long a fault, or the recovery from it, may take to show."""
_SLOW_COMMIT_SECONDS = 0.1
_LOST_ANSWER_SHARE = 0.3
_OVERLOAD_FACTOR = 10
_HEAVY_NODES, _HEAVY_SECONDS = 20, 0.2


class BrokenPromiseError(Exception):
    """Ends the campaign, whose audit still follows."""


@dataclass
class Scenarios:
    deployment: Deployment
    load: Load
    seed: int
    kill_count: int
    seconds: float
    """How long each fault but the kills lasts."""
    jump_seconds: float

    async def full_disk(self):
        """No write succeeds. PostgreSQL then shuts down, as it does when its WAL has no room."""
        deployment, postgres = self.deployment, self.deployment.postgres
        writer = psutil.Process((postgres or deployment.servers[0]).process.pid)
        _limit_file_size(writer, 0)
        await self._until_all_are(HealthCheckResponse.NOT_SERVING)
        probe = asyncio.create_task(self._probe("full_disk"))
        await asyncio.sleep(self.seconds)
        if self.load.witnesses["full_disk-probe"].run_id:
            raise BrokenPromiseError("a run was acknowledged while the disk was full")
        if postgres:
            await asyncio.to_thread(postgres.kill)
            await asyncio.to_thread(postgres.start)
        else:
            _limit_file_size(writer, "unlimited")
        await probe
        await self._until_all_are(HealthCheckResponse.SERVING)
        return {"servers unready and back": len(deployment.servers)}

    async def slow_disk(self):
        """Every commit is slow, and then one outlasts the leases."""
        dials = self.deployment.dials
        dials.commit_seconds = _SLOW_COMMIT_SECONDS
        await asyncio.gather(asyncio.sleep(self.seconds), self._probe("slow_disk"))
        dials.commit_seconds = 1.5 * LEASE_SECONDS
        await self._until_logged_again("a commit is slowed")
        dials.commit_seconds = 0
        return {"slow commits": self.deployment.times_logged("a commit is slowed")}

    async def lost_answers(self):
        """Commits land, and then report a failure."""
        self.deployment.dials.lost_answer_share = _LOST_ANSWER_SHARE
        await asyncio.gather(
            asyncio.sleep(self.seconds), self._until_logged_again("answer is lost")
        )
        self.deployment.dials.lost_answer_share = 0
        return {"commits that failed after landing": self.deployment.times_logged("answer is lost")}

    async def clock_jumps(self):
        """The servers' clock falls behind, and then runs as far ahead, where it stays."""
        for name, sign in (("behind", -1), ("ahead", 1)):
            self.deployment.dials.clock_offset_ns = int(sign * self.jump_seconds * 1e9)
            await asyncio.gather(asyncio.sleep(self.seconds / 2), self._probe(f"clock_{name}"))
        return {"seconds back": self.jump_seconds, "seconds forward": 2 * self.jump_seconds}

    async def overload(self):
        """Runs arrive ten times as fast as the slots can finish them, and are not sent again."""
        servers, load = self.deployment.servers, self.load
        per_second = _OVERLOAD_FACTOR * len(servers) * SLOTS / _HEAVY_SECONDS / _HEAVY_NODES
        nodes = [
            shapes.effect(f"n{at}", "local", params={"seconds": _HEAVY_SECONDS})
            for at in range(_HEAVY_NODES)
        ]
        heavy = shapes.Shape(graph(*nodes, output="done"), "done")
        refusal_seconds = []

        async def offer(name, client, impatient):
            began = time.monotonic()
            if (await load.see_through(client, name, heavy, impatient)).was_refused:
                refusal_seconds.append(time.monotonic() - began)

        async with contextlib.AsyncExitStack() as stack, asyncio.TaskGroup() as group:
            impatient = [await stack.enter_async_context(s.client(retry_for=0)) for s in servers]
            routes = itertools.cycle(zip(load.clients, impatient, strict=True))
            began, offered = time.monotonic(), int(per_second * self.seconds)
            for number in range(offered):
                await asyncio.sleep(began + number / per_second - time.monotonic())
                group.create_task(offer(f"heavy-{number}", *next(routes)))
        if not refusal_seconds:
            raise BrokenPromiseError("the overload was never refused")
        await self._probe("overload")
        return {
            "offered": offered,
            "refused": len(refusal_seconds),
            "ms for the slowest refusal": round(max(refusal_seconds) * 1000),
        }

    async def kills(self):
        """Each process is killed on its own schedule, so some die while others recover."""
        counts, turns = Counter(), iter(range(self.kill_count))

        async def keep_killing(number, each, longest_life):
            random = Random(f"{self.seed} {number}")
            for _ in turns:
                await asyncio.sleep(random.uniform(0, longest_life))
                await asyncio.to_thread(kill, each)
                counts[f"{type(each).__name__.lower()}s killed"] += 1
                await asyncio.to_thread(each.start)

        # A server must sometimes outlive a lease, or it would never give up on the dead.
        lives = [(server, 2.5 * LEASE_SECONDS) for server in self.deployment.servers]
        lives += [(worker, LEASE_SECONDS) for worker in self.deployment.workers]
        async with asyncio.TaskGroup() as group:
            for number, life in enumerate(lives):
                group.create_task(keep_killing(number, *life))
        return counts

    async def _probe(self, label):
        """One new run must get through."""
        await self.load.see_through(
            self.load.clients[0], f"{label}-probe", shapes.chain(lambda: "local")
        )

    async def _until_all_are(self, readiness):
        for server in self.deployment.servers:
            async with asyncio.timeout(_SIGNAL_SECONDS), server.raw() as raw:
                async for answer in HealthStub(raw.channel).Watch(HealthCheckRequest()):
                    if answer.status == readiness:
                        break

    async def _until_logged_again(self, text):
        before = self.deployment.times_logged(text)
        await until(lambda: self.deployment.times_logged(text) > before)


async def until(condition):
    async with asyncio.timeout(_SIGNAL_SECONDS):
        while not condition():
            await asyncio.sleep(0.02)


def _limit_file_size(parent, size):
    user, group = parent.uids().real, parent.gids().real
    owner = {} if user == os.getuid() else {"user": user, "group": group}
    for process in (parent, *parent.children()):
        command = ["prlimit", f"--pid={process.pid}", f"--fsize={size}:"]
        # A child may have ended by now.
        subprocess.run(command, check=process is parent, stderr=subprocess.DEVNULL, **owner)
