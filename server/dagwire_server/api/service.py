"""dagwire.v1.EngineService. Each method bears the name of its RPC, in snake case."""

import logging
from collections.abc import AsyncIterator

from dagwire.v1 import engine_pb2
from dagwire_server.api import messages, watching
from dagwire_server.api.paging import as_many_as_fit, fill_page
from dagwire_server.core.commands import CancelNode, CancelRun
from dagwire_server.core.state import Stored, Value
from dagwire_server.core.transitions import (
    NODE_STATUS_NAMES,
    RUN_ENDED,
    RUN_STATUS_NAMES,
    SETTLED,
)
from dagwire_server.errors import InvalidRequestError, NotFoundError, WrongStateError
from dagwire_server.graph.faults import InvalidGraphError
from dagwire_server.limits import (
    DEFAULT_RUNS_PER_PAGE,
    ID_CHARS,
    LABEL_COUNT,
    PAGE_BYTES,
    RUNS_PER_PAGE,
)
from dagwire_server.runtime.engine import Engine, Submission
from dagwire_server.store.interface import RunFilter
from dagwire_server.values import quote

logger = logging.getLogger(__name__)


class EngineService:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def submit_graph(
        self, request: engine_pb2.SubmitGraphRequest
    ) -> engine_pb2.SubmitGraphResponse:
        try:
            state, status = await self._engine.submit(
                _submission(request), _request_id(request.request_id), wait=request.wait
            )
        except InvalidGraphError as error:
            logger.warning("refused a graph", extra={"reason": error.reason, "fault": str(error)})
            raise
        response = engine_pb2.SubmitGraphResponse(
            run_id=state.run_id,
            node_ids=as_many_as_fit([*state.nodes]),
            node_count=len(state.nodes),
            status=status,
        )
        if status in RUN_ENDED:
            messages.set_result(response, state)
            response.failed_node = state.failed_node
        return response

    async def validate_graph(
        self, request: engine_pb2.ValidateGraphRequest
    ) -> engine_pb2.ValidateGraphResponse:
        submission = _submission(request)

        def validate() -> engine_pb2.ValidateGraphResponse:
            complete = bool(request.input_json)
            try:
                plan = self._engine.compiler.compile(*submission, input_is_complete=complete)
            except InvalidGraphError as error:
                return messages.faults_page(error.faults, request.page_token)
            return messages.layers_page(plan, request.page_token)

        return await submission.read(validate)

    def watch_events(self, request: engine_pb2.WatchEventsRequest) -> AsyncIterator[bytes]:
        return watching.watch(self._engine, request)

    async def get_run(self, request: engine_pb2.GetRunRequest) -> engine_pb2.GetRunResponse:
        return messages.run_page(await self._engine.history.view(_run_id(request.run_id)), request)

    async def list_runs(self, request: engine_pb2.ListRunsRequest) -> engine_pb2.ListRunsResponse:
        if request.page_token.strip("0123456789abcdef"):
            raise InvalidRequestError("page_token is not one that this server gave")
        if len(request.labels) > LABEL_COUNT:
            raise InvalidRequestError(f"a run has at most {LABEL_COUNT} labels")
        size = min(request.page_size or DEFAULT_RUNS_PER_PAGE, RUNS_PER_PAGE)
        matching = RunFilter(request.status, request.name, dict(request.labels))
        records = await self._engine.store.list_runs(matching, request.page_token, size + 1)
        response = engine_pb2.ListRunsResponse()

        def add(summary: engine_pb2.RunSummary) -> engine_pb2.RunSummary:
            response.runs.append(summary)
            return summary

        if fill_page(map(messages.run_summary, records), add, "", size):
            response.next_page_token = response.runs[-1].run_id
        return response

    async def read_output(
        self, request: engine_pb2.ReadOutputRequest
    ) -> AsyncIterator[engine_pb2.ReadOutputResponse]:
        text = await self._engine.history.read(_run_id(request.run_id), await self._locate(request))
        for start in range(0, len(text), PAGE_BYTES):
            yield engine_pb2.ReadOutputResponse(chunk=text[start : start + PAGE_BYTES])

    async def list_node_types(
        self, request: engine_pb2.ListNodeTypesRequest
    ) -> engine_pb2.ListNodeTypesResponse:
        catalogue = self._engine.compiler.catalogue
        kinds = [catalogue[name] for name in sorted(catalogue)]
        return messages.types_page(kinds, request.page_token)

    async def cancel_run(
        self, request: engine_pb2.CancelRunRequest
    ) -> engine_pb2.CancelRunResponse:
        command = CancelRun(request.reason, request.force)
        run_id, request_id = _run_id(request.run_id), _request_id(request.request_id)
        return engine_pb2.CancelRunResponse(
            status=await self._engine.send(run_id, command, request_id)
        )

    async def cancel_node(
        self, request: engine_pb2.CancelNodeRequest
    ) -> engine_pb2.CancelNodeResponse:
        if not request.node_id:
            raise InvalidRequestError("node_id is required")
        command = CancelNode(request.node_id, request.reason)
        run_id, request_id = _run_id(request.run_id), _request_id(request.request_id)
        return engine_pb2.CancelNodeResponse(
            status=await self._engine.send(run_id, command, request_id)
        )

    async def _locate(self, request: engine_pb2.ReadOutputRequest) -> Value:
        if request.value_id:
            return Stored(request.value_id, 0)
        state = await self._engine.history.view(request.run_id)
        if not request.node_id:
            if state.status not in RUN_ENDED:
                raise WrongStateError(f"the run is still {RUN_STATUS_NAMES[state.status]}")
            return state.output
        node = state.nodes.get(request.node_id)
        if node is None:
            raise NotFoundError(f"the run has no node {quote(request.node_id)}")
        if node.status not in SETTLED:
            status = NODE_STATUS_NAMES[node.status]
            raise WrongStateError(f"node {quote(request.node_id)} is still {status}")
        return node.output


def _submission(
    request: engine_pb2.SubmitGraphRequest | engine_pb2.ValidateGraphRequest,
) -> Submission:
    source = request.graph if request.HasField("graph") else request.document
    return Submission(source, request.input_json)


def _run_id(run_id: str) -> str:
    if not run_id:
        raise InvalidRequestError("run_id is required")
    return run_id


def _request_id(request_id: str) -> str:
    if len(request_id) > ID_CHARS:
        raise InvalidRequestError(
            f"request_id has {len(request_id):,} characters, over the limit of {ID_CHARS}"
        )
    return request_id
