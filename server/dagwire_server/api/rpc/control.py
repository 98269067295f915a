"""The calls that act on a run."""

from typing import Protocol

import msgspec

from dagwire.v1 import engine_pb2 as pb
from dagwire_server.api.auth.caller import Caller
from dagwire_server.api.rpc import fields, starters
from dagwire_server.base.errors import InvalidRequestError
from dagwire_server.base.limits import INLINE_VALUE_BYTES, MESSAGE_CHARS
from dagwire_server.base.values import quote
from dagwire_server.core import commands
from dagwire_server.core.records import Answer
from dagwire_server.core.transitions import RunStatus
from dagwire_server.graph.message import to_document
from dagwire_server.graph.spec import BudgetSpec
from dagwire_server.runtime.engine import Engine


class _AboutRun(fields.Mutation, Protocol):
    run_id: str


class ControlCalls:
    def __init__(self, engine: Engine, caller: Caller) -> None:
        self._caller = caller
        self._engine = engine
        self._limits = engine.compiler.limits

    async def cancel_run(self, request: pb.CancelRunRequest) -> pb.CancelRunResponse:
        cancel = commands.CancelRun(request.reason, request.force)
        return pb.CancelRunResponse(status=await self._send(request, cancel))

    async def cancel_node(self, request: pb.CancelNodeRequest) -> pb.CancelNodeResponse:
        cancel = commands.CancelNode(fields.required(request.node_id, "node_id"), request.reason)
        return pb.CancelNodeResponse(status=await self._send(request, cancel))

    async def respond_approval(
        self, request: pb.RespondApprovalRequest
    ) -> pb.RespondApprovalResponse:
        if request.decision not in (pb.DECISION_APPROVE, pb.DECISION_REJECT):
            raise InvalidRequestError("decision must be DECISION_APPROVE or DECISION_REJECT")
        fields.required(request.approval_id or request.request_id, "approval_id or request_id")
        data = fields.json_text(request.data_json, "data_json", self._limits, INLINE_VALUE_BYTES)
        answer = Answer(
            approved=request.decision == pb.DECISION_APPROVE,
            responder=self._caller.name
            or fields.name(fields.required(request.responder, "responder"), "responder"),
            comment=fields.bounded(request.comment, "comment", MESSAGE_CHARS),
            data_json=data.decode(),
        )
        node_id = fields.required(request.node_id, "node_id")
        response = commands.EndWait(node_id, answer, request.approval_id)
        return pb.RespondApprovalResponse(status=await self._send(request, response))

    async def pause_run(self, request: pb.PauseRunRequest) -> pb.PauseRunResponse:
        return pb.PauseRunResponse(status=await self._send(request, commands.Pause(request.reason)))

    async def resume_run(self, request: pb.ResumeRunRequest) -> pb.ResumeRunResponse:
        return pb.ResumeRunResponse(status=await self._send(request, commands.Resume()))

    async def retry_run(self, request: pb.RetryRunRequest) -> pb.RetryRunResponse:
        outputs = {}
        for node_id, text in sorted(request.outputs_json.items()):
            field = f"outputs_json[{quote(node_id)}]"
            outputs[node_id] = fields.json_text(fields.required(text, field), field, self._limits)
        budget = None
        if request.HasField("budget"):
            try:
                budget = msgspec.convert(to_document(request.budget, self._limits), BudgetSpec)
            except msgspec.ValidationError as error:
                raise InvalidRequestError(f"invalid budget: {error}") from None
        retry = commands.Retry((*request.from_nodes,), outputs, budget, self._caller.name)
        return pb.RetryRunResponse(status=await self._send(request, retry))

    async def delete_run(self, request: pb.DeleteRunRequest) -> pb.DeleteRunResponse:
        run_id = fields.required(request.run_id, "run_id")
        await self._engine.retention.delete(run_id, fields.request_id(request))
        return pb.DeleteRunResponse()

    async def _send(self, request: _AboutRun, command: commands.Request) -> RunStatus:
        run_id = fields.required(request.run_id, "run_id")
        return await self._engine.send(run_id, command, starters.request_id(request, self._caller))
