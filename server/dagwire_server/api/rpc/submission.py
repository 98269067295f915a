"""The calls that take a plan: to check it, or to run it."""

import logging
from functools import partial

from dagwire.v1 import engine_pb2 as pb
from dagwire_server.api.auth.caller import TRACEPARENT, Caller
from dagwire_server.api.buffers.requests import release_memory
from dagwire_server.api.rpc import fields, messages, starters
from dagwire_server.api.rpc.paging import as_many_as_fit, fill_page
from dagwire_server.base.errors import InvalidRequestError
from dagwire_server.base.limits import EXTENSION_BYTES
from dagwire_server.base.values import decode, quote
from dagwire_server.core.transitions import RUN_RUNNING
from dagwire_server.graph.faults import InvalidGraphError
from dagwire_server.runtime.engine import Engine
from dagwire_server.runtime.services.submission import Fork, Submission
from dagwire_server.store.metadata import TemplateRef

logger = logging.getLogger(__name__)

_HasPlan = pb.SubmitGraphRequest | pb.ValidateGraphRequest


class StartingCalls:
    def __init__(self, engine: Engine, caller: Caller) -> None:
        self._caller = caller
        self._engine = engine

    async def submit_graph(self, request: pb.SubmitGraphRequest) -> pb.SubmitGraphResponse:
        submissions, caller = self._engine.submissions, self._caller
        request_id = starters.request_id(request, caller)
        submission = Submission(
            fields.source(request),
            request.input_json,
            submitter=caller.name,
            traceparent=TRACEPARENT.get(),
            starter=caller.starter,
            latest_only=caller.only_starts,
        )
        if request.HasField("dry_run"):
            limits = self._engine.compiler.limits
            outputs = {
                node_id: decode(
                    fields.json_text(text, f"dry_run[{quote(node_id)}]", limits) or b"null"
                )
                for node_id, text in request.dry_run.outputs_json.items()
            }
            submission = submission._replace(dry_outputs=outputs)
        try:
            if request.HasField("template"):
                run = await submissions.submit_template(_template(request), submission, request_id)
            else:
                run = await submissions.submit(submission, request_id)
        except InvalidGraphError as error:
            logger.warning("refused a graph", extra={"reason": error.reason, "fault": str(error)})
            raise
        nodes, summary = run.spec.graph.nodes, run.summary
        if request.wait and summary.status == RUN_RUNNING:
            release_memory()
            summary = await self._engine.waiting.at_rest(run.run_id)
        response = pb.SubmitGraphResponse(
            run_id=run.run_id,
            node_ids=as_many_as_fit([node.id for node in nodes]),
            node_count=summary.node_count,
            status=summary.status,
            failed_node=summary.failed_node,
        )
        messages.set_result(response, summary)
        return response

    async def validate_graph(self, request: pb.ValidateGraphRequest) -> pb.ValidateGraphResponse:
        submission = Submission(fields.source(request), request.input_json)
        if request.HasField("template"):
            template = await self._engine.templates.metadata_store.read_template(_template(request))
            submission = submission._replace(source=template.document)

        try:
            plan = await self._engine.submissions.check(
                submission, input_is_complete=bool(request.input_json)
            )
        except InvalidGraphError as error:
            return messages.faults_page(error.faults, request.page_token)
        return await submission.read(lambda: messages.layers_page(plan, request.page_token))

    async def extend_graph(self, request: pb.ExtendGraphRequest) -> pb.ExtendGraphResponse:
        run_id, graph = fields.required(request.run_id, "run_id"), None
        if (size := request.ByteSize()) > EXTENSION_BYTES:
            raise InvalidRequestError(
                f"the extension has {size:,} bytes, over the limit of {EXTENSION_BYTES:,}"
            )
        if request.WhichOneof("source") or not request.close:
            source = fields.source(request)
            graph = await Submission(source).read(
                lambda: self._engine.compiler.read_extension(source)
            )
        if request.wait:
            release_memory()
        status, nodes = await self._engine.extend(
            run_id,
            graph,
            fields.request_id(request),
            close=request.close,
            wait=request.wait,
            author=self._caller.name,
        )
        response = pb.ExtendGraphResponse(
            status=status, node_count=len(graph.nodes) if graph else 0
        )
        fill_page(nodes, partial(messages.add_node, response), "")
        return response

    async def fork_run(self, request: pb.ForkRunRequest) -> pb.ForkRunResponse:
        run_id = fields.required(request.run_id, "run_id")
        fork = Fork(run_id, (*request.from_nodes,), dict(request.params_json), request.input_json)
        run = await self._engine.submissions.fork(
            fork, fields.request_id(request), self._caller.name, TRACEPARENT.get()
        )
        return pb.ForkRunResponse(run_id=run.run_id, status=run.summary.status)


def _template(request: _HasPlan) -> TemplateRef:
    return TemplateRef(request.template.name, request.template.version)
