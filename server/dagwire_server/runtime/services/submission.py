"""How runs begin: from a document, a template or an earlier run."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import NamedTuple

import msgspec

from dagwire.v1.graph_pb2 import TaskGraph
from dagwire_server.base.errors import (
    InvalidRequestError,
    NotFoundError,
    NotPermittedError,
    OverloadedError,
)
from dagwire_server.base.limits import INLINE_PARSE_BYTES, over_limit
from dagwire_server.base.masking import Secrets
from dagwire_server.base.values import Json, decode, encode, quote
from dagwire_server.core.commands import Extend, Inherit
from dagwire_server.core.machine import Machine
from dagwire_server.core.questions import FORKED_FROM
from dagwire_server.core.retry_fork.fork import change_labels, check_questions_stand, inheritance
from dagwire_server.core.retry_fork.retry import find_node
from dagwire_server.core.sealed import whole_spec
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import RUN_ENDED
from dagwire_server.core.values import Values
from dagwire_server.graph.compiler import Compiler
from dagwire_server.graph.faults import Fault, InvalidGraphError
from dagwire_server.graph.plan import Plan
from dagwire_server.graph.spec import SUBMITTER, RunSpec
from dagwire_server.graph.text import parse_json_field
from dagwire_server.runtime.runs.account import run_bytes
from dagwire_server.runtime.runs.history import History
from dagwire_server.runtime.runs.idempotency import check_same, idempotency_record
from dagwire_server.runtime.runs.run import Run, RunSummary
from dagwire_server.runtime.runs.run_cache import RunCache
from dagwire_server.runtime.workers.types import WorkerTypes
from dagwire_server.store.idempotency import IdempotencyRecord
from dagwire_server.store.log import Store
from dagwire_server.store.metadata import ScheduleRecord, TemplateRef
from dagwire_server.telemetry.observer import Observer

STARTER = "dagwire.starter"
"""The label by which a token with the role `start` owns a run."""


class _Prepared(NamedTuple):
    machine: Machine
    plan: bytes
    shared: Mapping[str, str] = {}
    """For `Append.blobs`: what a fork takes over from the earlier run."""


class Submission(NamedTuple):
    source: str | TaskGraph
    input_json: str = ""
    dry_outputs: dict[str, Json] | None = None
    submitter: str = ""
    traceparent: str = ""
    starter: str = ""
    is_saved: bool = False
    """Whether its source is a template's, which was accepted when it was saved."""
    latest_only: bool = False
    """Whether a template's older versions are refused."""

    async def read[Result](self, reader: Callable[[], Result]) -> Result:
        """Call a function that reads this submission: off the event loop, if it is large."""
        source = self.source
        size = len(source) if isinstance(source, str) else source.ByteSize()
        may_have_aliases = isinstance(source, str) and "&" in source and "*" in source
        if size + len(self.input_json) <= INLINE_PARSE_BYTES and not may_have_aliases:
            return reader()
        return await asyncio.to_thread(reader)


class Fork(NamedTuple):
    run_id: str
    from_nodes: tuple[str, ...]
    params_json: Mapping[str, str]
    input_json: str


class Started(NamedTuple):
    """A run that is on disk."""

    run_id: str
    spec: RunSpec
    summary: RunSummary


class SubmissionService:
    def __init__(
        self,
        store: Store,
        history: History,
        run_cache: RunCache,
        worker_types: WorkerTypes,
        compiler: Compiler,
        secrets: Secrets,
        observer: Observer,
    ) -> None:
        self._store = store
        self._metadata_store = store.metadata_store
        self._worker_types = worker_types
        self._history = history
        self._run_cache = run_cache
        self._compiler = compiler
        self._secrets = secrets
        self._observer = observer

    async def submit(self, submission: Submission, request_id: str) -> Started:
        self._run_cache.check_available()
        try:
            plan = await self.check(submission)
        except InvalidGraphError:
            if request_id and (started := await self._accepted_before(submission, request_id)):
                return started
            raise
        plan.spec.trace = self._observer.begin_trace(submission.traceparent)

        def prepare() -> tuple[_Prepared, IdempotencyRecord | None]:
            record = _record_for(plan.spec, submission, request_id) if request_id else None
            return self._begin(plan), record

        return await self._admit(*await submission.read(prepare))

    async def _accepted_before(self, submission: Submission, request_id: str) -> Started | None:
        """A resend gets its run, even if an upgrade or a policy now refuses its graph."""
        if not (earlier := await self._store.find_request(request_id)):
            return None
        # The text may be other than what was accepted, so the limits on parsing it still hold.
        lenient, limits = self._compiler.lenient(), self._compiler.limits
        limits = dataclasses.replace(limits, nodes_per_run=lenient.limits.nodes_per_run)
        compiler = dataclasses.replace(lenient, limits=limits)

        def record() -> IdempotencyRecord:
            plan = compiler.compile(submission.source, submission.input_json)
            return _record_for(plan.spec, submission, request_id)

        try:
            return await self._rejoin(earlier, await submission.read(record))
        except InvalidGraphError:
            return None

    async def submit_template(
        self,
        wanted: TemplateRef,
        submission: Submission,
        request_id: str,
        schedule: ScheduleRecord | None = None,
    ) -> Started:
        """`submission` has all but the source."""

        async def prepare() -> _Prepared:
            latest = TemplateRef(wanted.name)
            template = await self._metadata_store.read_template(
                latest if submission.latest_only else wanted
            )
            if wanted.version not in (0, template.version):
                raise NotPermittedError(
                    f"the role start submits only the latest version of {quote(wanted.name)}: "
                    "leave out the version"
                )
            whole = submission._replace(source=template.document, is_saved=True)
            plan = await self.check(whole)
            plan.spec.trace = self._observer.begin_trace(submission.traceparent)
            plan.spec.origin |= {
                "dagwire.template": template.name,
                "dagwire.template_version": str(template.version),
                **({"dagwire.schedule": schedule.name} if schedule else {}),
            }
            if schedule and schedule.author:
                plan.spec.authors = (schedule.author,)
            return await whole.read(lambda: self._begin(plan))

        given = parse_json_field(submission.input_json, "input_json", self._compiler.limits)
        content = schedule.name if schedule else ("template", wanted, given, submission.dry_outputs)
        return await self._start_once(prepare, idempotency_record(request_id, content))

    async def fork(self, fork: Fork, request_id: str, submitter: str, traceparent: str) -> Started:
        async def prepare() -> _Prepared:
            earlier, values, saved = await self._history.load(fork.run_id)
            spec = whole_spec(earlier, values, self._secrets, saved)
            plan = await asyncio.to_thread(self._plan_fork, fork, earlier, spec)
            plan.spec.origin |= _label_for(submitter)
            plan.spec.trace = self._observer.begin_trace(traceparent)
            await self.pin_templates(plan)
            limits, reader = self._compiler.limits, self._history.values
            given = plan, earlier, spec, values, self._secrets, limits, fork.from_nodes
            inherited = await reader.in_thread(fork.run_id, values, partial(inheritance, *given))
            shared = (
                await self._store.share_values(fork.run_id, inherited.shared)
                if inherited.shared
                else {}
            )
            # Until its first commit, the values that it shares are only the earlier run's.
            own = Values()
            begin = partial(
                self._begin_fork,
                plan,
                inherited,
                own,
                closes=spec.graph.open and not earlier.is_open,
            )
            return (await reader.in_thread(fork.run_id, own, begin))._replace(shared=shared)

        return await self._start_once(prepare, idempotency_record(request_id, ("fork", fork)))

    async def check(self, submission: Submission, *, input_is_complete: bool = True) -> Plan:
        source, input_json, dry_outputs, submitter, *_ = submission

        def compile_source() -> Plan:
            compiler = self._compiler.for_run(dry=dry_outputs is not None)
            compiler = compiler.for_stored() if submission.is_saved else compiler
            return compiler.compile(source, input_json, input_is_complete=input_is_complete)

        known = self._worker_types.version
        try:
            plan = await submission.read(compile_source)
        except InvalidGraphError:
            # A worker may have just announced its types to another replica.
            await self._worker_types.refresh()
            if self._worker_types.version == known:
                raise
            plan = await submission.read(compile_source)
        if dry_outputs is not None:
            for node_id in dry_outputs:
                if node_id.partition("/")[0] not in plan.nodes and not plan.spec.graph.open:
                    raise InvalidRequestError(f"dry_run: the graph has no node {quote(node_id)}")
            plan.spec.dry_outputs, plan.spec.origin = dry_outputs, {"dagwire.dry_run": "true"}
        plan.spec.origin |= _label_for(submitter)
        if submission.starter:
            plan.spec.origin[STARTER] = submission.starter
        if plan.templates:
            await self.pin_templates(plan)
        return plan

    async def pin_templates(self, plan: Plan) -> None:
        """Copy in the templates that it names, and that they name, so that the log stands alone."""
        pinned, wanted = plan.spec.templates, [*plan.templates]
        while wanted:
            if (name := wanted.pop()) in pinned:
                continue
            base, _, version = name.partition("@")
            try:
                saved = await self._metadata_store.read_template(
                    TemplateRef(base, int(version or 0))
                )
            except NotFoundError as error:
                raise InvalidGraphError(
                    Fault("UNKNOWN_TEMPLATE", "", str(error), "save it first")
                ) from None
            compile_saved = partial(
                self._compiler.for_run(dry=plan.spec.is_dry).for_stored().compile_body,
                saved.document,
                1,
            )
            body = await Submission(saved.document).read(compile_saved)
            pinned[name] = decode(encode(body.spec.graph))
            wanted += body.templates

    async def _start_once(
        self, prepare: Callable[[], Awaitable[_Prepared]], idempotency: IdempotencyRecord
    ) -> Started:
        """For a plan that is looked up, and may have changed or gone by the time of a resend."""
        self._run_cache.check_available()
        if earlier := await self._store.find_request(idempotency.request_id):
            return await self._rejoin(earlier, idempotency)
        return await self._admit(await prepare(), idempotency if idempotency.request_id else None)

    async def _admit(self, prepared: _Prepared, idempotency: IdempotencyRecord | None) -> Started:
        run_cache, (machine, plan, shared) = self._run_cache, prepared
        run_cache.check_available()
        run = run_cache.wrap(machine, plan)
        run.share(shared)
        if message := self._refusal(run):
            earlier = (
                await self._store.find_request(idempotency.request_id) if idempotency else None
            )
            if not earlier:
                raise OverloadedError(f"{message}: submit again later")
        else:
            run_cache.keep(run)
            earlier = await run.next_commit(
                idempotency and IdempotencyRecord(*idempotency[:2], run.id)
            )
        if earlier and idempotency:
            return await self._rejoin(earlier, idempotency)
        return Started(run.id, machine.state.spec, run.summary)

    def _refusal(self, run: Run) -> str:
        run_cache, limit = self._run_cache, self._compiler.limits.unfinished_nodes
        if run_cache.weight and (work := run_cache.weight + run.weight) > limit:
            return over_limit("the unfinished work", work, limit, "unfinished_nodes")
        if not run_cache.pressure.admits(run_bytes(run.machine)):
            return "the unfinished runs have brought the server near its limit of memory_bytes"
        return ""

    async def _rejoin(self, earlier: IdempotencyRecord, idempotency: IdempotencyRecord) -> Started:
        state = await self._history.view(check_same(earlier, idempotency).subject)
        if state.status not in RUN_ENDED:
            await self._run_cache.resume(state.run_id)
        return Started(state.run_id, state.spec, RunSummary.of(state))

    def _begin(self, plan: Plan, values: Values | None = None) -> _Prepared:
        state = RunState(self._run_cache.clock.new_run_id(), plan.spec)
        machine = self._run_cache.machine(plan, state, values or Values())
        return _Prepared(machine, machine.stored_plan())

    def _plan_fork(self, fork: Fork, earlier: RunState, spec: RunSpec) -> Plan:
        limits, nodes = self._compiler.limits, {node.id: node for node in spec.graph.nodes}
        for node_id, text in fork.params_json.items():
            if find_node(earlier, node_id).id not in nodes:
                raise InvalidRequestError(
                    f"{quote(node_id)} is a child: change its parent's params"
                )
            params = _override(nodes[node_id].params, parse_json_field(text, "params_json", limits))
            nodes[node_id] = msgspec.structs.replace(nodes[node_id], params=params)
        document = encode(msgspec.structs.replace(spec.graph, nodes=[*nodes.values()]))
        given = _override(spec.input, parse_json_field(fork.input_json, "input_json", limits))

        plan = (
            self._compiler.for_run(dry=spec.is_dry)
            .for_stored()
            .compile(document.decode(), encode(given).decode())
        )
        if fork.params_json:
            check_questions_stand(plan, self._compiler.lenient().plan(spec))
        plan.spec.templates, plan.spec.dry_outputs = dict(spec.templates), spec.dry_outputs
        plan.spec.origin = (
            spec.origin | {FORKED_FROM: earlier.run_id} | change_labels(plan.spec, spec)
        )
        for label in ("dagwire.schedule", SUBMITTER, STARTER):
            plan.spec.origin.pop(label, None)
        plan.spec.authors = (*sorted(earlier.authors),)
        return plan

    def _begin_fork(
        self, plan: Plan, inherited: Inherit, values: Values, *, closes: bool
    ) -> _Prepared:
        prepared = self._begin(plan, values)
        prepared.machine.handle(inherited, self._run_cache.clock.now())
        if closes:
            prepared.machine.handle(Extend(None, close=True), self._run_cache.clock.now())
        return prepared


def _record_for(spec: RunSpec, submission: Submission, request_id: str) -> IdempotencyRecord:
    """It leaves out the templates, whose latest versions may change before a resend."""
    return idempotency_record(request_id, (spec.graph, spec.input, submission.dry_outputs))


def _label_for(submitter: str) -> dict[str, str]:
    return {SUBMITTER: submitter} if submitter else {}


def _override(old: Json, new: Json) -> Json:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | new
    return old if new is None else new
