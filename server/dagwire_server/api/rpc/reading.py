"""The calls that change nothing."""

from collections.abc import AsyncIterator
from functools import cached_property, partial
from itertools import islice

from dagwire.v1 import engine_pb2 as pb
from dagwire.v1.events_pb2 import StoredValue
from dagwire_server.api.auth.caller import Caller
from dagwire_server.api.rpc import fields, messages, watching
from dagwire_server.api.rpc.paging import append_to, fill_page, page_size, read_number
from dagwire_server.api.rpc.wait_reasons import explain
from dagwire_server.base.errors import InvalidRequestError, WrongStateError
from dagwire_server.base.limits import INLINE_VALUE_BYTES, LABEL_COUNT, PAGE_BYTES
from dagwire_server.base.values import quote
from dagwire_server.core.records import Stored, Value
from dagwire_server.core.retry_fork.retry import find_node
from dagwire_server.core.transitions import NODE_STATUS_NAMES, RUN_ENDED, RUN_STATUS_NAMES, SETTLED
from dagwire_server.runtime.engine import Engine
from dagwire_server.runtime.runs.history import GRAPH_VALUE_ID
from dagwire_server.runtime.services.inspection import Inspection, edge_message
from dagwire_server.runtime.watch.bus import unknown_run
from dagwire_server.store.log import RunFilter

_EDGES = "edges "
"""Starts the token of each page that follows a run's nodes."""


class ReadingCalls:
    def __init__(self, engine: Engine, caller: Caller) -> None:
        self._engine = engine

    @cached_property
    def _inspection(self) -> Inspection:
        engine = self._engine
        return Inspection(engine.store, engine.history, engine.secrets, engine.compiler)

    def watch_events(self, request: pb.WatchEventsRequest) -> AsyncIterator[bytes]:
        return watching.watch(self._engine, request)

    async def get_run(self, request: pb.GetRunRequest) -> pb.GetRunResponse:
        history, run_id = self._engine.history, fields.required(request.run_id, "run_id")
        _, on_edges, token = request.page_token.rpartition(_EDGES)
        state = await history.view(run_id)
        response = messages.run_head(state)
        if not on_edges:
            start, most = read_number(token, "page_token"), request.page_size
            nodes = islice(state.nodes.values(), start, start + most + 1 if most > 0 else None)
            page = await history.first_page(run_id, nodes)
            explained = await explain(self._engine, state, page)
            add = partial(messages.add_node, response)
            if count := fill_page(explained, add, "", most):
                response.next_page_token = str(start + int(count))
        if on_edges or (request.include_edges and not response.next_page_token):
            edges = await self._inspection.edges(run_id)
            token = fill_page(
                edges,
                lambda edge: append_to(response.edges, edge_message(*edge)),
                on_edges and token,
            )
            response.next_page_token = token and f"{_EDGES}{token}"
        if request.include_graph and not request.page_token:
            graph = await history.read(run_id, Stored(GRAPH_VALUE_ID, 0))
            response.graph_json = _inline(graph, response.stored_graph, GRAPH_VALUE_ID)
        return response

    async def get_node(self, request: pb.GetNodeRequest) -> pb.GetNodeResponse:
        run_id, node_id = fields.required(request.run_id, "run_id"), request.node_id
        node = find_node(state := await self._engine.history.view(run_id), node_id)
        response = pb.GetNodeResponse()
        if not request.page_token:
            page = await self._engine.history.first_page(run_id, [node])
            (node,) = await explain(self._engine, state, page)
            messages.set_node(response.node, node)
            params, item, response.params_problem = await self._inspection.given(run_id, node_id)
            response.params_json = _inline(params, response.stored_params, f"params:{node_id}")
            response.item_json = _inline(item, response.stored_item, f"item:{node_id}")
        attempts = await self._inspection.attempts(run_id, node_id)
        add = partial(append_to, response.attempts)
        response.next_page_token = fill_page(attempts, add, request.page_token)
        return response

    async def list_runs(self, request: pb.ListRunsRequest) -> pb.ListRunsResponse:
        _check_run_token(request.page_token)
        if len(request.labels) > LABEL_COUNT:
            raise InvalidRequestError(f"a filter has at most {LABEL_COUNT} labels")
        size = page_size(request.page_size)
        matching = RunFilter(request.status, request.name, dict(request.labels))
        records = await self._engine.store.list_runs(matching, request.page_token, size + 1)
        response = pb.ListRunsResponse()
        add = partial(append_to, response.runs)
        if fill_page(map(messages.run_summary, records), add, "", size):
            response.next_page_token = response.runs[-1].run_id
        return response

    async def list_approvals(self, request: pb.ListApprovalsRequest) -> pb.ListApprovalsResponse:
        store, (run_id, _, node_id) = self._engine.store, request.page_token.partition("/")
        _check_run_token(run_id)
        found, more = await store.list_approvals(
            request.run_id, request.approver, (run_id, node_id), page_size(request.page_size)
        )
        if request.run_id and not found and not await store.read_record(request.run_id):
            raise unknown_run(request.run_id)
        response = pb.ListApprovalsResponse()
        for name, event in found:
            asked = event.human_approval_request
            if request.approver and request.approver in (asked.barred, *asked.also_barred):
                continue
            response.approvals.add(
                run_id=event.run_id,
                node_id=event.node_id,
                name=name,
                time_unix_micros=event.time_unix_micros,
                request=asked,
            )
        if more:
            response.next_page_token = f"{event.run_id}/{event.node_id}"
        return response

    async def read_output(
        self, request: pb.ReadOutputRequest
    ) -> AsyncIterator[pb.ReadOutputResponse]:
        run_id = fields.required(request.run_id, "run_id")
        part, _, node_id = request.value_id.partition(":")
        if part in ("params", "item"):
            text = getattr(await self._inspection.given(run_id, node_id), part) or b"null"
            chunks = self._engine.history.stream(run_id, text.decode())
        else:
            chunks = self._engine.history.stream(run_id, await self._locate(request))
        async for page in _pages(chunks):
            yield pb.ReadOutputResponse(chunk=page)

    async def list_node_types(self, request: pb.ListNodeTypesRequest) -> pb.ListNodeTypesResponse:
        await self._engine.worker_types.refresh()
        catalogue = self._engine.compiler.catalogue
        kinds = [catalogue[name] for name in sorted(catalogue)]
        return messages.types_page(kinds, request.page_token)

    async def _locate(self, request: pb.ReadOutputRequest) -> Value:
        if request.value_id:
            return Stored(request.value_id, 0)
        state = await self._engine.history.view(request.run_id)
        if not request.node_id:
            if state.status not in RUN_ENDED:
                raise WrongStateError(f"the run is still {RUN_STATUS_NAMES[state.status]}")
            return state.output
        node = find_node(state, request.node_id)
        if node.status not in SETTLED:
            status = NODE_STATUS_NAMES[node.status]
            raise WrongStateError(f"node {quote(request.node_id)} is still {status}")
        return node.output


async def _pages(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    rest = b""
    async for chunk in chunks:
        text = rest + chunk
        whole = len(text) - len(text) % PAGE_BYTES
        for start in range(0, whole, PAGE_BYTES):
            yield text[start : start + PAGE_BYTES]
        rest = text[whole:]
    if rest:
        yield rest


def _inline(text: bytes, reference: StoredValue, value_id: str) -> str:
    """Give a value's text for its response or, if it is large, fill in the reference instead."""
    if len(text) <= INLINE_VALUE_BYTES:
        return text.decode()
    reference.value_id, reference.size_bytes = value_id, len(text)
    return ""


def _check_run_token(token: str) -> None:
    if token.strip("0123456789abcdef"):
        raise InvalidRequestError("page_token is not one that this server gave")
