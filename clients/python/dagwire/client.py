"""The client for asyncio. The blocking client only waits for these methods."""

from __future__ import annotations

import builtins
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import aclosing
from typing import Any, Self, TypeVar

from dagwire import decoding, encoding, extending, reading, submitting
from dagwire.connection import Connection, Unary
from dagwire.encoding import Addition, DryRun, Graph, Input, plan_fields
from dagwire.endpoint import Endpoint, File
from dagwire.errors import InvalidGraphError, InvalidRequestError
from dagwire.events import Event, EventBatch
from dagwire.fields import read_json
from dagwire.results import (
    Approval,
    Extension,
    NodeType,
    Run,
    RunDetails,
    RunSummary,
    Schedule,
    Template,
    Validation,
)
from dagwire.tools import ToolCalls, ToolTypes
from dagwire.v1 import engine_pb2 as pb
from dagwire.v1 import templates_pb2 as saved
from dagwire.values import read_output, value_of
from dagwire.watching import event_batches, watch_request

RETRY_FOR_SECONDS = 60.0

_Request = TypeVar("_Request")


class AsyncClient:
    """A connection to a Dagwire server, for any number of tasks on one event loop.

    `address` defaults to DAGWIRE_SERVER, then to 127.0.0.1:50051. `token` defaults to
    DAGWIRE_TOKEN, then, for a local address only, to the token that a local server made.

    TLS is on unless the address is local; `tls` overrides that, and `ca_file` names the
    certificates to trust instead of the public ones. For mutual TLS, `cert_file` and `key_file`
    name the client's own certificate and its key.

    Once the server has been reached, a call outlasts an outage or an overload of up to
    `retry_for` seconds.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        tls: bool | None = None,
        ca_file: File | None = None,
        cert_file: File | None = None,
        key_file: File | None = None,
        retry_for: float = RETRY_FOR_SECONDS,
    ) -> None:
        endpoint = Endpoint(address, token, tls, ca_file, cert_file, key_file)
        self._connection = Connection(endpoint, retry_for)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """End the calls that are under way. Their runs go on."""
        await self._connection.close()

    async def run(
        self,
        graph: Graph | None = None,
        input: Input = None,
        request_id: str | None = None,
        *,
        template: str | None = None,
        dry_run: DryRun = False,
    ) -> Run:
        """Run a graph until it ends, is waiting or is paused, in one round trip.

        A run that fails is returned, not raised. `template`, as "name" or "name@3", takes the
        place of `graph`. In a `dry_run` only pure nodes run, and the others complete with the
        outputs that it gives by node id, or with None.
        """
        plan = plan_fields(graph, input, template)
        return await submitting.submit(self._connection, plan, request_id, dry_run, wait=True)

    async def submit(
        self,
        graph: Graph | None = None,
        input: Input = None,
        request_id: str | None = None,
        *,
        template: str | None = None,
        dry_run: DryRun = False,
    ) -> Run:
        """Start a run, and return once it is on disk. The same `request_id` gives the same run."""
        plan = plan_fields(graph, input, template)
        return await submitting.submit(self._connection, plan, request_id, dry_run, wait=False)

    async def extend(
        self,
        run_id: str,
        graph: Addition | None = None,
        *,
        wait: bool = True,
        close: bool = False,
        request_id: str | None = None,
    ) -> Extension:
        """Add nodes to an open run, all or none, and give their results in one round trip.

        The wait ends sooner if the run is paused or needs a person. With `close` the run takes no
        more nodes, and the wait is for its end.
        """
        return await extending.extend(
            self._connection, run_id, graph, wait=wait, close=close, request_id=request_id
        )

    async def call_tools(
        self, run_id: str, calls: ToolCalls, types: ToolTypes
    ) -> builtins.list[dict[str, Any]]:
        """Run a model's tool calls side by side in an open run, and give the answering messages.

        This is `tool_nodes`, `extend` and `tool_messages`, except that a call whose arguments the
        server refuses is answered with the faults, while the others run.
        """
        return await extending.call_tools(self._connection, run_id, calls, types)

    async def close_run(self, run_id: str) -> Run:
        """Let an open run take no more nodes, and give it at the same points as `run`."""
        await self.extend(run_id, close=True)
        return decoding.brief(await reading.details(self._connection, run_id))

    async def validate(
        self, graph: Graph | None = None, input: Input = None, *, template: str | None = None
    ) -> Validation:
        """Check a graph without running it. A bad graph is returned as faults, not raised."""
        try:
            plan = plan_fields(graph, input, template)
        except InvalidGraphError as error:
            return Validation(valid=False, faults=error.faults, layers=[])
        return await submitting.validate(self._connection, plan)

    async def wait(self, run_id: str) -> Run:
        """Give a run once it has ended, is waiting or is paused."""
        return await reading.standstill(self._connection, run_id)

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

        With `run_id`: that run's events after the sequence `after`, until it ends. Without: the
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

    async def get(self, run_id: str, *, nodes: bool = True, graph: bool = False) -> RunDetails:
        """Give a run, by default with all of its nodes and their outputs and without its graph."""
        return await reading.details(self._connection, run_id, nodes=nodes, graph=graph)

    async def output(self, run_id: str, node_id: str | None = None) -> Any:
        """Give the output of a run, or of one of its nodes, that has ended."""
        return read_json(await read_output(self._connection, run_id, node_id=node_id or ""))

    async def list(
        self, *, status: str | None = None, name: str = "", labels: Mapping[str, str] | None = None
    ) -> AsyncGenerator[RunSummary]:
        """Give the runs that match every filter, newest first, fetching pages as needed."""
        request = pb.ListRunsRequest(status=encoding.run_status(status), name=name, labels=labels)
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
        engine = await self._connection.engine()
        if node_id is None:
            of_run = pb.CancelRunRequest(run_id=run_id, force=force, reason=reason)
            return await self._act(engine.CancelRun, of_run)
        of_node = pb.CancelNodeRequest(run_id=run_id, node_id=node_id, reason=reason)
        return await self._act(engine.CancelNode, of_node)

    async def approvals(
        self, run_id: str | None = None, approver: str = ""
    ) -> AsyncGenerator[Approval]:
        """Give the open requests, oldest run first; with `approver`, those for that person."""
        connection = self._connection
        request = pb.ListApprovalsRequest(run_id=encoding.run_filter(run_id), approver=approver)
        async for page in connection.pages((await connection.engine()).ListApprovals, request):
            for message in page.approvals:
                context = await value_of(connection, message.run_id, message.request, "context")
                yield decoding.approval(message, context)

    async def approve(
        self,
        run_id: str,
        node_id: str,
        *,
        comment: str = "",
        data: Any = None,
        by: str | None = None,
        approval_id: str = "",
    ) -> str:
        """Approve a `human` node's request, and give the run's status.

        `data` must fit the request's schema, and `by` defaults to the OS user's name. With
        `approval_id`, the answer counts for that request and never for a later one.
        """
        yes = encoding.answer(pb.DECISION_APPROVE, run_id, node_id, comment, data, by, approval_id)
        return await self._act((await self._connection.engine()).RespondApproval, yes)

    async def reject(
        self,
        run_id: str,
        node_id: str,
        *,
        comment: str = "",
        data: Any = None,
        by: str | None = None,
        approval_id: str = "",
    ) -> str:
        """As `approve`, but the node fails with the reason REJECTED."""
        no = encoding.answer(pb.DECISION_REJECT, run_id, node_id, comment, data, by, approval_id)
        return await self._act((await self._connection.engine()).RespondApproval, no)

    async def pause(self, run_id: str, reason: str = "") -> str:
        """Let running nodes finish and start no more, and give the run's status."""
        engine = await self._connection.engine()
        return await self._act(engine.PauseRun, pb.PauseRunRequest(run_id=run_id, reason=reason))

    async def resume(self, run_id: str) -> str:
        """Let a paused run go on, and give its status."""
        engine = await self._connection.engine()
        return await self._act(engine.ResumeRun, pb.ResumeRunRequest(run_id=run_id))

    async def retry(
        self,
        run_id: str,
        from_: str | Iterable[str] | None = None,
        outputs: Mapping[str, Any] | None = None,
        budget: Mapping[str, Any] | None = None,
    ) -> str:
        """Make a run that has ended go on, keeping its completed work, and give its status.

        The nodes in `from_` and all after them run again too. `outputs`, by node id, completes
        failed or cancelled nodes without running them. `budget` replaces the run's.
        """
        request = pb.RetryRunRequest(
            run_id=run_id,
            from_nodes=encoding.one_or_several(from_),
            outputs_json=encoding.json_by_node(outputs, "output"),
            budget=encoding.budget_message(budget),
        )
        return await self._act((await self._connection.engine()).RetryRun, request)

    async def fork(
        self,
        run_id: str,
        from_: str | Iterable[str] | None = None,
        params: Mapping[str, Any] | None = None,
        input: Input = None,
        request_id: str | None = None,
    ) -> Run:
        """Start a run that reuses another's results, and return once it is on disk.

        `params`, by node id, and `input` override the earlier run's key by key. What they affect
        runs again, as do the nodes in `from_` and all after them.
        """
        request = pb.ForkRunRequest(
            run_id=run_id,
            from_nodes=encoding.one_or_several(from_),
            params_json=encoding.json_by_node(params, "params"),
            request_id=request_id or "",
            **encoding.input_fields(input),
        )
        response = await self._connection.change((await self._connection.engine()).ForkRun, request)
        return decoding.brief(await reading.details(self._connection, response.run_id))

    async def delete(self, run_id: str) -> None:
        """Delete a run that has ended, with its events and values."""
        engine = await self._connection.engine()
        await self._connection.change(engine.DeleteRun, pb.DeleteRunRequest(run_id=run_id))

    async def save_template(self, name: str, graph: Graph) -> int:
        """Save a graph as a template's next version, unless it is the latest. Give its version."""
        connection, plan = self._connection, plan_fields(graph, None)
        request = saved.SaveTemplateRequest(name=name, **plan)
        async with submitting.every_fault(connection, plan):
            return (
                await connection.change((await connection.engine()).SaveTemplate, request)
            ).version

    async def get_template(self, name: str, version: int = 0) -> Template:
        """Give a template with its document; by default, its latest version."""
        engine = await self._connection.engine()
        request = saved.GetTemplateRequest(name=name, version=version)
        response = await self._connection.call(engine.GetTemplate, request)
        return decoding.template(response.template)

    async def list_templates(self, name: str | None = None) -> builtins.list[Template]:
        """Give each template's latest version by name, or every version of one, oldest first."""
        engine = await self._connection.engine()
        pages = self._connection.pages(
            engine.ListTemplates, saved.ListTemplatesRequest(name=name or "")
        )
        return [decoding.template(message) async for page in pages for message in page.templates]

    async def delete_template(self, name: str, version: int = 0) -> None:
        """Delete one version of a template; by default, all of them. Its runs stay."""
        request = saved.DeleteTemplateRequest(name=name, version=version)
        await self._connection.change((await self._connection.engine()).DeleteTemplate, request)

    async def save_schedule(
        self,
        name: str,
        template: str,
        cron: str,
        time_zone: str = "UTC",
        input: Input = None,
        allow_overlap: bool = False,
    ) -> Schedule:
        """Submit a template at the times of `cron`. This replaces any schedule of the same name."""
        plan = plan_fields(None, input, template)
        schedule = saved.Schedule(
            name=name, cron=cron, time_zone=time_zone, allow_overlap=allow_overlap, **plan
        )
        engine = await self._connection.engine()
        request = saved.SaveScheduleRequest(schedule=schedule)
        response = await self._connection.change(engine.SaveSchedule, request)
        return decoding.schedule(response.schedule)

    async def list_schedules(self) -> builtins.list[Schedule]:
        """Give the schedules, in order of name."""
        engine = await self._connection.engine()
        pages = self._connection.pages(engine.ListSchedules, saved.ListSchedulesRequest())
        return [decoding.schedule(message) async for page in pages for message in page.schedules]

    async def delete_schedule(self, name: str) -> None:
        """Delete a schedule. Its runs stay."""
        engine = await self._connection.engine()
        await self._connection.change(engine.DeleteSchedule, saved.DeleteScheduleRequest(name=name))

    async def _act(self, method: Unary[_Request, Any], request: _Request) -> str:
        return decoding.RUN_STATUSES[(await self._connection.change(method, request)).status]
