"""The client for asyncio. Every call's logic is here; the blocking client only waits for it."""

from __future__ import annotations

import builtins
import os
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import aclosing
from typing import Any, Self

from dagwire import decoding
from dagwire.connection import Connection
from dagwire.encoding import Graph, new_request_id, plan_fields
from dagwire.endpoint import Endpoint
from dagwire.errors import InvalidGraphError, InvalidRequestError
from dagwire.events import Event, EventBatch
from dagwire.fields import read_json
from dagwire.outputs import output_of, read_output
from dagwire.results import NodeType, Run, RunDetails, RunSummary, Validation
from dagwire.v1 import engine_pb2 as pb
from dagwire.watching import event_batches, watch_request

RETRY_FOR_SECONDS = 60.0


class AsyncClient:
    """A connection to a Dagwire server, for any number of tasks on one event loop.

    `address` defaults to DAGWIRE_SERVER, then to 127.0.0.1:50051. `token` defaults to
    DAGWIRE_TOKEN, then, for a local address only, to the token that a local server made.

    TLS is on unless the address is local; `tls` overrides that, and `ca_file` names the
    certificates to trust instead of the public ones.

    Once the server has been reached, a call outlasts an outage or an overload of up to
    `retry_for` seconds.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        tls: bool | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        retry_for: float = RETRY_FOR_SECONDS,
    ) -> None:
        self._connection = Connection(Endpoint(address, token, tls, ca_file), retry_for)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """End the calls that are under way. Their runs go on."""
        await self._connection.close()

    async def run(
        self, graph: Graph, input: Mapping[str, Any] | None = None, request_id: str | None = None
    ) -> Run:
        """Run a graph to its end, in one round trip. A run that fails is returned, not raised."""
        return await self._submit(graph, input, request_id, wait=True)

    async def submit(
        self, graph: Graph, input: Mapping[str, Any] | None = None, request_id: str | None = None
    ) -> Run:
        """Start a run, and return once it is on disk. The same `request_id` gives the same run."""
        return await self._submit(graph, input, request_id, wait=False)

    async def validate(self, graph: Graph, input: Mapping[str, Any] | None = None) -> Validation:
        """Check a graph without running it. A bad graph is returned as faults, not raised."""
        try:
            plan = plan_fields(graph, input)
        except InvalidGraphError as error:
            return Validation(valid=False, faults=error.faults, layers=[])
        return await self._validate(plan)

    async def watch(
        self,
        run_id: str | None = None,
        after: int = 0,
        *,
        kinds: Iterable[str] = (),
        name: str = "",
        labels: Mapping[str, str] | None = None,
        from_start: bool = False,
        resume_token: str = "",
    ) -> AsyncGenerator[Event]:
        """Give each event once and in order, reconnecting as needed.

        With `run_id`: that run's events after the sequence `after`, up to its last. Without: the
        events of all runs with this `name` and these `labels`, without end, from the first
        iteration on, or `from_start`, or from a `resume_token` of `watch_batches`.
        """
        request = watch_request(run_id, after, kinds, name, labels, from_start, resume_token)
        async with aclosing(event_batches(self._connection, request)) as batches:
            async for batch in batches:
                for event in batch.events:
                    yield event

    def watch_batches(
        self,
        run_id: str | None = None,
        after: int = 0,
        *,
        kinds: Iterable[str] = (),
        name: str = "",
        labels: Mapping[str, str] | None = None,
        from_start: bool = False,
        resume_token: str = "",
    ) -> AsyncGenerator[EventBatch]:
        """As `watch`, but as the events arrive. For all runs, an empty batch marks the start."""
        request = watch_request(run_id, after, kinds, name, labels, from_start, resume_token)
        return event_batches(self._connection, request)

    async def get(self, run_id: str) -> RunDetails:
        """Give a run with all of its nodes and their outputs."""
        connection = self._connection
        method, request = (await connection.engine()).GetRun, pb.GetRunRequest(run_id=run_id)
        pages = [page async for page in connection.pages(method, request)]
        nodes = {
            state.id: decoding.node(state, await output_of(connection, run_id, state))
            for page in pages
            for state in page.nodes
        }
        return decoding.run_details(pages[0], await output_of(connection, run_id, pages[0]), nodes)

    async def output(self, run_id: str, node_id: str | None = None) -> Any:
        """Give the output of a run, or of one of its nodes, that has ended."""
        return read_json(await read_output(self._connection, run_id, node_id=node_id or ""))

    async def list(
        self, *, status: str | None = None, name: str = "", labels: Mapping[str, str] | None = None
    ) -> AsyncGenerator[RunSummary]:
        """Give the runs that match every filter, newest first, fetching pages as needed."""
        statuses = decoding.RUN_STATUSES.values()
        if status is not None and status not in statuses:
            message = f'unknown run status: "{status}" (available: {", ".join(statuses)})'
            raise InvalidRequestError(message, "INVALID_REQUEST")
        request = pb.ListRunsRequest(name=name, labels=labels)
        if status is not None:
            request.status = pb.RunStatus.Value(f"RUN_STATUS_{status.upper()}")
        engine = await self._connection.engine()
        async for page in self._connection.pages(engine.ListRuns, request):
            for summary in page.runs:
                yield decoding.run_summary(summary)

    async def types(self) -> builtins.list[NodeType]:
        """Give the node types that graphs may use, in order of name."""
        engine = await self._connection.engine()
        pages = self._connection.pages(engine.ListNodeTypes, pb.ListNodeTypesRequest())
        return [decoding.node_type(message) async for page in pages for message in page.types]

    async def cancel(
        self, run_id: str, node_id: str | None = None, force: bool = False, reason: str = ""
    ) -> str:
        """Cancel a run or one node, and give the run's status.

        The status stays "running" while `finally` nodes run; `force` cancels those too.
        """
        if force and node_id is not None:
            raise InvalidRequestError("force is for a whole run, not a node", "INVALID_REQUEST")
        engine, call = await self._connection.engine(), self._connection.call
        fields: dict[str, Any] = {
            "run_id": run_id,
            "reason": reason,
            "request_id": new_request_id(),
        }
        response = (
            await call(engine.CancelRun, pb.CancelRunRequest(force=force, **fields))
            if node_id is None
            else await call(engine.CancelNode, pb.CancelNodeRequest(node_id=node_id, **fields))
        )
        return decoding.RUN_STATUSES[response.status]

    async def _submit(
        self, graph: Graph, input: Mapping[str, Any] | None, request_id: str | None, wait: bool
    ) -> Run:
        connection, plan = self._connection, plan_fields(graph, input)
        request = pb.SubmitGraphRequest(
            wait=wait, request_id=request_id or new_request_id(), **plan
        )
        try:
            response = await connection.call((await connection.engine()).SubmitGraph, request)
        except InvalidGraphError as error:
            if error.complete:
                raise
            # Validation only misses absent input if it is told that there is none.
            validation = await self._validate({"input_json": "{}", **plan})
            raise InvalidGraphError(validation.faults or error.faults) from None
        return decoding.run(response, await output_of(connection, response.run_id, response))

    async def _validate(self, plan: dict[str, Any]) -> Validation:
        engine = await self._connection.engine()
        pages = self._connection.pages(engine.ValidateGraph, pb.ValidateGraphRequest(**plan))
        return decoding.validation([page async for page in pages])
