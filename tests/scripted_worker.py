"""A worker that a test speaks for, one message at a time. It shares no code with the real ones."""

import asyncio
import json
import uuid
from collections import defaultdict

import grpc

from dagwire.v1 import worker_pb2 as pb
from dagwire.v1 import worker_pb2_grpc


class ScriptedWorker:
    def __init__(self, *types, capacity=10, token=None):
        self.id = uuid.uuid4().hex
        self.types = [pb.ServedType(name=each) if isinstance(each, str) else each for each in types]
        self.capacity = capacity
        self.token = token
        self.held = {}
        """What it has been assigned, until that is acknowledged."""
        self.connection = 0
        self._channel = None

    async def connect(self, server, held=None):
        await self.hang_up()
        self.connection += 1
        self._heard = defaultdict(asyncio.Queue)
        self._writing = asyncio.Lock()
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_receive_message_length", -1)]
        self._channel = grpc.aio.insecure_channel(server.address, options)
        metadata = [("authorization", f"Bearer {self.token or server.token}")]
        self.call = worker_pb2_grpc.WorkerServiceStub(self._channel).Work(metadata=metadata)
        self._tasks = []
        await self.send(
            hello=pb.Hello(
                worker_id=self.id,
                connection=self.connection,
                name="scripted",
                types=self.types,
                capacity=self.capacity,
                held=self.held.values() if held is None else held,
            )
        )
        first = await self.call.read()
        self.welcome = first.welcome
        self._take(first)
        self._tasks = [asyncio.create_task(each) for each in (self._beat(), self._listen())]
        return self

    async def send(self, **fields):
        async with self._writing:
            await self.call.write(pb.WorkRequest(**fields))

    async def finish(self, assignment, output=None, **fields):
        fields = {"output_json": json.dumps(output).encode(), **fields}
        await self.send(results=[pb.Result(id=assignment.id, **fields)])

    async def assignment(self):
        return await self._heard["assignments"].get()

    @property
    def has_assignments(self):
        return not self._heard["assignments"].empty()

    async def cancel(self):
        return await self._heard["cancels"].get()

    async def acknowledgement(self):
        return await self._heard["acknowledgements"].get()

    async def echo_forever(self):
        while True:
            assignment = await self.assignment()
            await self.finish(assignment, json.loads(assignment.params_json))

    def fall_silent(self):
        self._tasks[0].cancel()

    async def hang_up(self):
        if self._channel:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await self._channel.close()
            self._channel = None

    async def _beat(self):
        while True:
            await asyncio.sleep(self.welcome.heartbeat_ms / 1000)
            await self.send()

    async def _listen(self):
        while (response := await self.call.read()) is not grpc.aio.EOF:
            self._take(response)

    def _take(self, response):
        self.held |= {str(each.id): each.id for each in response.assignments}
        for each in response.acknowledgements:
            self.held.pop(str(each.id), None)
        for field in ("assignments", "cancels", "acknowledgements"):
            for each in getattr(response, field):
                self._heard[field].put_nowait(each)
