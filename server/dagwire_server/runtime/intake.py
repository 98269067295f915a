"""How runs begin: from a document, a template or an earlier run."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple, TypeAlias, TypeVar

import msgspec

from dagwire.v1.graph_pb2 import TaskGraph
from dagwire_server.core.machine import Machine
from dagwire_server.core.rework import find_node, inheritance
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import RUN_RUNNING
from dagwire_server.errors import OverloadedError
from dagwire_server.graph.compiler import Compiler
from dagwire_server.graph.plan import Plan
from dagwire_server.graph.text import parse_json_field
from dagwire_server.limits import INLINE_PARSE_BYTES, over_limit
from dagwire_server.masking import Secrets
from dagwire_server.runtime import clock
from dagwire_server.runtime.history import History
from dagwire_server.runtime.receipts import check_same, receipt_for
from dagwire_server.runtime.residents import Residents
from dagwire_server.runtime.run import Run
from dagwire_server.store.interface import Receipt, Store
from dagwire_server.store.library import Library, TemplateRef
from dagwire_server.values import Json, encode

_Result = TypeVar("_Result")
_Prepared: TypeAlias = tuple[Machine, bytes]


class Submission(NamedTuple):
    source: str | TaskGraph
    input_json: str = ""

    async def read(self, reader: Callable[[], _Result]) -> _Result:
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


class Intake:
    """Each method gives the run once it is on disk. Only its `standing` may be shown."""

    def __init__(
        self,
        store: Store,
        library: Library,
        history: History,
        residents: Residents,
        compiler: Compiler,
        secrets: Secrets,
    ) -> None:
        self._store = store
        self._library = library
        self._history = history
        self._residents = residents
        self._compiler = compiler
        self._secrets = secrets

    async def submit(self, submission: Submission, request_id: str) -> Run:
        self._residents.check_available()

        def prepare() -> tuple[Machine, bytes, Receipt | None]:
            plan = self._compiler.compile(*submission)
            return *self._begin(plan, {}), receipt_for(
                request_id, plan.spec
            ) if request_id else None

        return await self._admit(*await submission.read(prepare))

    async def submit_template(
        self, wanted: TemplateRef, input_json: str, request_id: str, schedule: str = ""
    ) -> Run:
        async def prepare() -> _Prepared:
            template = await self._library.read_template(wanted)
            origin = {
                "dagwire.template": template.name,
                "dagwire.template_version": str(template.version),
                **({"dagwire.schedule": schedule} if schedule else {}),
            }
            submission = Submission(template.document, input_json)
            return await submission.read(
                lambda: self._begin(self._compiler.compile(*submission), origin)
            )

        given = parse_json_field(input_json, "input_json", self._compiler.limits)
        content = schedule or ("template", wanted, given)
        return await self._start_once(prepare, receipt_for(request_id, content))

    async def fork(self, fork: Fork, request_id: str) -> Run:
        async def prepare() -> _Prepared:
            earlier, values = await self._history.load(fork.run_id)
            return await asyncio.to_thread(self._prepare_fork, fork, earlier, values)

        return await self._start_once(prepare, receipt_for(request_id, ("fork", fork)))

    async def at_rest(self, run: Run) -> Run:
        """Wait until the run has ended, or needs a person."""
        if run.retired and run.standing.status == RUN_RUNNING:
            run = await self._residents.get(run.id)
        await run.wait_until_at_rest()
        return run

    async def _start_once(
        self, prepare: Callable[[], Awaitable[_Prepared]], receipt: Receipt
    ) -> Run:
        """For a plan that is looked up, and may have changed or gone by the time of a resend."""
        self._residents.check_available()
        if earlier := await self._store.find_receipt(receipt.request_id):
            return await self._rejoin(earlier, receipt)
        return await self._admit(*await prepare(), receipt if receipt.request_id else None)

    async def _admit(self, machine: Machine, plan: bytes, receipt: Receipt | None) -> Run:
        residents, limit = self._residents, self._compiler.limits.unfinished_nodes
        residents.check_available()
        run = residents.wrap(machine, plan)
        if residents.weight and (work := residents.weight + run.weight) > limit:
            earlier = await self._store.find_receipt(receipt.request_id) if receipt else None
            if not earlier:
                message = over_limit("the unfinished work", work, limit, "unfinished_nodes")
                raise OverloadedError(f"{message}: submit again later")
        else:
            residents.keep(run)
            earlier = await run.next_commit(receipt and Receipt(*receipt[:2], run.id))
        return await self._rejoin(earlier, receipt) if earlier and receipt else run

    async def _rejoin(self, earlier: Receipt, receipt: Receipt) -> Run:
        run = await self._residents.get(check_same(earlier, receipt).subject)
        await run.next_commit()
        return run

    def _begin(self, plan: Plan, origin: dict[str, str]) -> _Prepared:
        plan.spec.origin = origin
        state = RunState(clock.new_run_id(), plan.spec)
        return self._residents.machine(plan, state, {}), encode(plan.spec)

    def _prepare_fork(self, fork: Fork, earlier: RunState, values: dict[str, bytes]) -> _Prepared:
        limits, changed = self._compiler.limits, {}
        for node_id, text in fork.params_json.items():
            spec = find_node(earlier, node_id).spec
            params = _override(spec.params, parse_json_field(text, "params_json", limits))
            changed[node_id] = msgspec.structs.replace(spec, params=params)
        graph = earlier.spec.graph
        nodes = [changed.get(node.id, node) for node in graph.nodes]
        document = encode(msgspec.structs.replace(graph, nodes=nodes))
        given = _override(
            earlier.spec.input, parse_json_field(fork.input_json, "input_json", limits)
        )

        plan = self._compiler.compile(document.decode(), encode(given).decode())
        inherited = inheritance(plan, earlier, values, self._secrets, fork.from_nodes)
        machine, stored = self._begin(plan, {"dagwire.forked_from": earlier.run_id})
        machine.handle(inherited, clock.now())
        return machine, stored


def _override(old: Json, new: Json) -> Json:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | new
    return old if new is None else new
