"""The client for asyncio. The blocking client only waits for these methods."""

import builtins
import functools
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterable, Mapping
from contextlib import aclosing
from typing import Any, Concatenate, Self

from dagwire import (
    admin,
    control,
    decoding,
    encoding,
    open_runs,
    runs,
    submission,
    templates,
    transfers,
)
from dagwire.connection import Connection
from dagwire.encoding import Addition, DryRun, Graph, Input, plan_fields
from dagwire.endpoint import Endpoint, File
from dagwire.errors import InvalidGraphError
from dagwire.events import Event, EventBatch
from dagwire.fields import read_json
from dagwire.literals import EventKind, RunStatus
from dagwire.results import (
    Approval,
    Extension,
    Run,
    RunDetails,
    RunSummary,
    Validation,
)
from dagwire.tools import ToolCalls, ToolTypes
from dagwire.v1 import engine_pb2 as pb
from dagwire.values import read_output, value_of
from dagwire.watch import event_batches, watch_request

RETRY_FOR_SECONDS = 60.0


def _method[**P, T](
    call: Callable[Concatenate[Connection, P], Awaitable[T]],
) -> Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]]:
    """Turn a function that takes a connection into a method of the client."""

    @functools.wraps(call)
    async def method(self: AsyncClient, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await call(self._connection, *args, **kwargs)

    return method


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
        return await submission.submit(self._connection, plan, request_id, dry_run, wait=True)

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
        return await submission.submit(self._connection, plan, request_id, dry_run, wait=False)

    async def extend(
        self,
        run_id: str,
        graph: Addition | None = None,
        *,
        wait: bool = True,
        close: bool = False,
        outputs: bool = True,
        request_id: str | None = None,
    ) -> Extension:
        """Add nodes to an open run, all or none, and give their results in one round trip.

        The wait ends sooner if the run is paused or needs a person. With `close` the run takes no
        more nodes, and the wait is for its end.
        """
        return await open_runs.extend(
            self._connection,
            run_id,
            graph,
            wait=wait,
            close=close,
            outputs=outputs,
            request_id=request_id,
        )

    async def call_tools(
        self, run_id: str, calls: ToolCalls, types: ToolTypes, *, prefix: str = ""
    ) -> builtins.list[dict[str, Any]]:
        """Run a model's tool calls side by side in an open run, and give the answering messages.

        This is `tool_nodes`, `extend` and `tool_messages`, except that a call whose arguments the
        server refuses is answered with the faults, while the others run. A call that the run has
        had before gets its earlier result, unless `prefix` differs.
        """
        return await open_runs.call_tools(self._connection, run_id, calls, types, prefix)

    async def close_run(self, run_id: str) -> Run:
        """Let an open run take no more nodes, and give it at the same points as `run`."""
        await self.extend(run_id, close=True)
        return decoding.without_details(await runs.details(self._connection, run_id))

    async def validate(
        self, graph: Graph | None = None, input: Input = None, *, template: str | None = None
    ) -> Validation:
        """Check a graph without running it. A bad graph is returned as faults, not raised."""
        try:
            plan = plan_fields(graph, input, template)
        except InvalidGraphError as error:
            return Validation(valid=False, faults=error.faults, layers=[])
        return await submission.validate(self._connection, plan)

    async def wait(self, run_id: str) -> Run:
        """Give a run once it has ended, is waiting or is paused."""
        return await runs.wait_while_running(self._connection, run_id)

    async def watch(
        self,
        run_id: str | None = None,
        after: int = 0,
        *,
        kinds: EventKind | Iterable[EventKind] = (),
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
        kinds: EventKind | Iterable[EventKind] = (),
        name: str = "",
        labels: Mapping[str, str] | None = None,
        from_start: bool = False,
        resume_token: str = "",
    ) -> AsyncGenerator[EventBatch]:
        """As `watch`, but as the events arrive. For all runs, an empty batch marks the start."""
        request = watch_request(run_id, after, kinds, name, labels, from_start, resume_token)
        return event_batches(self._connection, request)

    async def get(
        self,
        run_id: str,
        *,
        nodes: bool = True,
        graph: bool = False,
        outputs: bool = True,
        edges: bool = False,
    ) -> RunDetails:
        """Give a run, by default with all of its nodes and their outputs and without its graph.

        Without `outputs`, the run's and the nodes' are None, and large ones are not downloaded.
        A graph in which a secret is masked comes with a MaskedGraphWarning and `graph_masked`.
        """
        return await runs.details(
            self._connection, run_id, nodes=nodes, graph=graph, outputs=outputs, edges=edges
        )

    async def output(self, run_id: str, node_id: str | None = None) -> Any:
        """Give the output of a run, or of one of its nodes, that has ended."""
        return read_json(await read_output(self._connection, run_id, node_id=node_id or ""))

    async def list(
        self,
        *,
        status: RunStatus | None = None,
        name: str = "",
        labels: Mapping[str, str] | None = None,
    ) -> AsyncGenerator[RunSummary]:
        """Give the runs that match every filter, newest first, fetching pages as needed."""
        request = pb.ListRunsRequest(status=encoding.run_status(status), name=name, labels=labels)
        engine = await self._connection.engine()
        async for page in self._connection.pages(engine.ListRuns, request):
            for summary in page.runs:
                yield decoding.run_summary(summary)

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

    node = _method(runs.node)
    params = _method(runs.params)

    upload = _method(transfers.upload)
    download = _method(transfers.download)

    cancel = _method(control.cancel)
    approve = _method(control.approve)
    reject = _method(control.reject)
    pause = _method(control.pause)
    resume = _method(control.resume)
    retry = _method(control.retry)
    fork = _method(control.fork)
    delete = _method(control.delete)

    save_template = _method(templates.save_template)
    get_template = _method(templates.get_template)
    list_templates = _method(templates.list_templates)
    delete_template = _method(templates.delete_template)
    save_schedule = _method(templates.save_schedule)
    list_schedules = _method(templates.list_schedules)
    delete_schedule = _method(templates.delete_schedule)

    types = _method(admin.types)
    delete_type = _method(admin.delete_type)
    workers = _method(admin.workers)
    create_token = _method(admin.create_token)
    list_tokens = _method(admin.list_tokens)
    delete_token = _method(admin.delete_token)
    whoami = _method(admin.whoami)
