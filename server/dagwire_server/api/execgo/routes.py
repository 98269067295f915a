"""/tasks, /health and /metrics."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncIterator
from functools import partial
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from dagwire.v1 import access_pb2, engine_pb2
from dagwire_server.api.asgi import JSON_HEADERS, Request, Response, json_response
from dagwire_server.api.execgo import tasks
from dagwire_server.api.execgo.index import TaskIndex
from dagwire_server.api.rpc.service import Service
from dagwire_server.base.errors import NotFoundError, NotPermittedError, WrongStateError
from dagwire_server.base.limits import INLINE_PARSE_BYTES, KIB, Limits
from dagwire_server.base.values import encode
from dagwire_server.core.transitions import SETTLED
from dagwire_server.runtime.runs.history import History
from dagwire_server.store.database import DEFAULT_NAMESPACE

TASK_PREFIX = "/tasks/"
_CHUNK_BYTES = 64 * KIB
# What Prometheus asks for. A bare text/plain is not enough: axios sends that with every request.
_PROMETHEUS_TYPES = ("application/openmetrics-text", "text/plain;version=")


class ExecGoRoutes:
    def __init__(self, service: Service, limits: Limits) -> None:
        self._service = service
        self._limits = limits
        self._indexes: dict[str, TaskIndex] = {}
        self._version = f"v{version('dagwire')}"
        self._started = time.monotonic()

    async def submit(self, request: Request) -> Response:
        submit = await self._service.bind(request.authorization, "SubmitGraph")
        body = await request.read(self._limits.request_bytes)
        label = partial(tasks.labelled_document, body, self._limits)

        async def start() -> Any:
            text = label() if len(body) <= INLINE_PARSE_BYTES else await asyncio.to_thread(label)
            return await submit(engine_pb2.SubmitGraphRequest(document=text))

        run = await self._service.requests.serve(len(body), start)
        ids = [*run.node_ids]
        if len(ids) < run.node_count:  # gRPC's answer is cut to fit its limit.
            state = await (await self._index(request)).history.view(run.run_id)
            ids = [node.id for node in state.spec.graph.nodes]
        return json_response(HTTPStatus.ACCEPTED, {"accepted": len(ids), "task_ids": ids})

    async def get(self, request: Request) -> Response:
        index = await self._index(request)
        task = await _find(index, request)
        return json_response(HTTPStatus.OK, await tasks.describe(task, index.history))

    async def get_all(self, request: Request) -> Response:
        index = await self._index(request)
        listing = _listing(await index.find_all(), index.history)
        return Response(HTTPStatus.OK, self._until_revoked(request, listing), JSON_HEADERS)

    async def delete(self, request: Request) -> Response:
        cancel = await self._service.bind(request.authorization, "CancelNode")
        submit = await self._service.bind(request.authorization, "SubmitGraph")
        run, spec = await _find(await self._index(request), request)
        if run.nodes[spec.id].status not in SETTLED:
            with contextlib.suppress(WrongStateError):  # It has just ended by itself.
                await cancel(
                    engine_pb2.CancelNodeRequest(
                        run_id=run.run_id, node_id=spec.id, reason="the task was deleted"
                    )
                )
        await submit(engine_pb2.SubmitGraphRequest(document=tasks.deletion_document(spec.id)))
        return Response(HTTPStatus.NO_CONTENT)

    async def health(self, _request: Request) -> Response:
        ready = self._service.namespaces.ready
        health = {
            "status": "ok" if ready else "unavailable",
            "version": self._version,
            "uptime": go_duration(round(time.monotonic() - self._started)),
        }
        return json_response(HTTPStatus.OK if ready else HTTPStatus.SERVICE_UNAVAILABLE, health)

    async def metrics(self, request: Request) -> Response:
        accept = request.headers.get("accept", "")
        is_scraper = any(kind in accept.replace(" ", "") for kind in _PROMETHEUS_TYPES)
        if is_scraper or request.query.get("format") == "prometheus":
            if await self._readers_namespace(request) != DEFAULT_NAMESPACE:
                raise NotPermittedError(
                    "Prometheus' metrics span the namespaces, and need a token of the namespace "
                    + DEFAULT_NAMESPACE
                )
            return _exposition(accept)
        by_type, by_status = Counter[str](), Counter[str]()
        for (kind, status), count in (await (await self._index(request)).count()).items():
            by_type[kind] += count
            by_status[status] += count
        metrics = {
            "tasks_total": by_type.total(),
            "tasks_running": by_status["running"],
            "tasks_succeeded": by_status["success"],
            "tasks_failed": by_status["failed"],
            "by_type": dict(by_type),
        }
        return json_response(HTTPStatus.OK, metrics)

    async def _until_revoked(
        self, request: Request, chunks: AsyncIterator[bytes]
    ) -> AsyncIterator[bytes]:
        async for chunk in chunks:
            await self._readers_namespace(request)
            yield chunk

    async def _index(self, request: Request) -> TaskIndex:
        namespace = await self._readers_namespace(request)
        engine = await self._service.namespaces.engine(namespace)
        if namespace not in self._indexes:
            self._indexes[namespace] = TaskIndex(engine)
        return self._indexes[namespace]

    async def _readers_namespace(self, request: Request) -> str:
        """Whoever may list every run may read tasks, which show a part of what runs show."""
        await self._service.bind(request.authorization, "ListRuns")
        get_caller = await self._service.bind(request.authorization, "GetCaller")
        caller: access_pb2.GetCallerResponse = await get_caller(access_pb2.GetCallerRequest())
        return caller.token.namespace


async def _find(index: TaskIndex, request: Request) -> tasks.Task:
    task_id = request.path.removeprefix(TASK_PREFIX)
    if task := await index.find(task_id):
        return task
    raise NotFoundError(f"task not found: {task_id}")


async def _listing(found: AsyncIterator[tasks.Task], history: History) -> AsyncIterator[bytes]:
    """The contract has no pages, so the array is sent as it is read."""
    chunk, separator = bytearray(b"["), b""
    async for task in found:
        chunk += separator + encode(await tasks.describe(task, history))
        separator = b","
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
            await asyncio.sleep(0)  # The tasks of one large run are read without a pause.
    yield bytes(chunk + b"]\n")


def _exposition(accept: str) -> Response:
    from prometheus_client import REGISTRY
    from prometheus_client.exposition import choose_encoder

    write, content_type = choose_encoder(accept)
    return Response(HTTPStatus.OK, write(REGISTRY), JSON_HEADERS | {"content-type": content_type})


def go_duration(seconds: int) -> str:
    """As Go writes one: 5s, 1m0s, 26h0m5s."""
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes}m{seconds}s".removeprefix("0h").removeprefix("0m")
