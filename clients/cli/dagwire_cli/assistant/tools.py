"""The tools. Each is its arguments, its description for the model, and what it does.

None may settle a question for a person, so none retries with an output, forks, resumes, or cancels
a single node.
"""

from contextlib import aclosing
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct, field, structs

import dagwire
from dagwire.encoding import new_request_id
from dagwire.literals import NODE_STATUSES, RUN_STATUSES
from dagwire_cli.assistant import guide, progress, reports
from dagwire_cli.assistant.engines import Engine
from dagwire_cli.assistant.progress import Notify
from dagwire_cli.assistant.reports import Report
from dagwire_cli.assistant.truncation import cut, to_text
from dagwire_cli.views.text import first_line

LONGEST_WAIT_SECONDS = 45
_USUAL_WAIT_SECONDS = 25
_PAGE_CHARS = 16_000
_NAMES_CHARS = 2_000
_RUNS_SHOWN = 20

_Document = dict[str, Any] | str
_Input = Annotated[dict[str, Any], Meta(description="Overrides the graph's input, key by key.")]
_Offset = Annotated[int, Meta(ge=0, description="The next_offset of the last result.")]
_Wait = Annotated[
    float,
    Meta(ge=0, description=f"Waits {LONGEST_WAIT_SECONDS} at most. The run goes on afterwards."),
]
if TYPE_CHECKING:
    _RunStatus = Literal["all"] | dagwire.RunStatus
    _NodeStatus = Literal["all"] | dagwire.NodeStatus
else:
    # A model is offered one flat enum, without "unknown".
    _RunStatus = Literal["all", *RUN_STATUSES.values()]
    _NodeStatus = Literal["all", *NODE_STATUSES.values()]
_TEXT = Meta(extra_json_schema={"type": "string"})
"""Some model providers refuse an enum that has no type."""


class Tool(Struct, forbid_unknown_fields=True):
    effect: ClassVar[Literal["reads", "starts", "stops"]] = "reads"

    async def call(self, engine: Engine, notify: Notify | None) -> Report | str:
        raise NotImplementedError


class ListNodeTypes(Tool):
    """List the node types that a graph can use, each in a line."""

    async def call(self, engine: Engine, notify: Notify | None) -> Report:
        return {
            each.name: first_line(each.description)
            + (f" Disabled: {engine.reword(each.disabled_reason)}" if each.disabled_reason else "")
            for each in await engine.client.types()
        }


class DescribeNodeType(Tool):
    """Give the JSON Schemas of one node type's params and output."""

    name: str

    async def call(self, engine: Engine, notify: Notify | None) -> Report:
        types = {each.name: each for each in await engine.client.types()}
        if self.name not in types:
            message = f"unknown node type: {to_text(self.name)} (available: {', '.join(types)})"
            raise dagwire.NotFoundError(message, "UNKNOWN_TYPE")
        found = types[self.name]
        facts = structs.asdict(found) | {
            "disabled_reason": engine.reword(found.disabled_reason or "")
        }
        return {name: value for name, value in facts.items() if value}


class ValidateGraph(Tool):
    """Check a graph without running it. Gives every fault with a hint, or the nodes by depth."""

    graph: Annotated[_Document, Meta(description="As for run_graph.")]
    input: _Input = field(default_factory=dict)

    async def call(self, engine: Engine, notify: Notify | None) -> Report:
        validation = await engine.client.validate(self.graph, self.input)
        if not validation.valid:
            return reports.faults(engine, validation.faults)
        layers = [[node.id for node in layer] for layer in validation.layers]
        return {"valid": True, "layers": cut(layers, _NAMES_CHARS)}


class RunGraph(Tool):
    __doc__ = f"Check a graph, run it, and wait for it as wait_for_run does.\n{guide.DOCUMENT}"
    effect = "starts"

    graph: Annotated[_Document, Meta(description=guide.EXPRESSIONS)]
    input: _Input = field(default_factory=dict)
    wait_seconds: _Wait = _USUAL_WAIT_SECONDS

    async def call(self, engine: Engine, notify: Notify | None) -> Report:
        run = await engine.client.submit(self.graph, self.input)
        return await WaitForRun(run.id, self.wait_seconds).call(engine, notify)


class RunTemplate(Tool):
    """Run a graph that the server keeps under a name, and wait for it as wait_for_run does."""

    effect = "starts"

    name: str
    input: _Input = field(default_factory=dict)
    wait_seconds: _Wait = _USUAL_WAIT_SECONDS

    async def call(self, engine: Engine, notify: Notify | None) -> Report:
        run = await engine.client.submit(template=self.name, input=self.input)
        return await WaitForRun(run.id, self.wait_seconds).call(engine, notify)


class WaitForRun(Tool):
    """Wait until a run ends, is paused, or needs a person or more nodes, or the time is up.
    Gives its status and output, and the nodes that matter most: failures, then work under way."""

    run_id: str
    wait_seconds: _Wait = _USUAL_WAIT_SECONDS

    async def call(self, engine: Engine, notify: Notify | None) -> Report:
        client, seconds = engine.client, min(self.wait_seconds, LONGEST_WAIT_SECONDS)
        await progress.wait(client, self.run_id, client.wait(self.run_id), seconds, notify)
        return await reports.summary(engine, self.run_id)


class GetRun(Tool):
    """Give a run as it stands, with a page of its nodes, their outputs and their errors."""

    run_id: str
    node_status: Annotated[_NodeStatus, _TEXT] = "all"
    offset: _Offset = 0

    async def call(self, engine: Engine, notify: Notify | None) -> Report:
        run = await engine.client.get(self.run_id, outputs=False)
        nodes = [node for node in run.nodes.values() if self.node_status in ("all", node.status)]
        _check_offset(self.offset, len(nodes), "such nodes")
        end = self.offset + reports.NODES_SHOWN
        page = nodes[self.offset : end]
        report = await reports.with_nodes(engine, run, page, first_page=not self.offset)
        return report | ({"next_offset": end} if end < len(nodes) else {})


class GetNode(Tool):
    """Give the params that one node really got, with its templates filled in, and its latest
    attempts with their outputs, errors and tracebacks. Use it to learn why a node failed."""

    run_id: str
    node_id: str

    async def call(self, engine: Engine, notify: Notify | None) -> Report:
        return reports.node_details(engine, await engine.client.node(self.run_id, self.node_id))


class ReadOutput(Tool):
    """Read all or part of an output, page by page. The first line is JSON: {characters (in all),
    next_offset (if there is more)}. The page follows: a text as it is, anything else as JSON."""

    run_id: str
    node_id: Annotated[str, Meta(description="Without it, the run's own output.")] = ""
    path: Annotated[
        tuple[str | int, ...], Meta(description='Keys and indexes, such as ["items", 0, "body"].')
    ] = ()
    offset: _Offset = 0

    async def call(self, engine: Engine, notify: Notify | None) -> str:
        value = await engine.last_output.read(
            engine.client, self.run_id, self.node_id, goes_on=self.offset > 0
        )
        if value is None and self.node_id:
            await reports.check_has_output(engine, self.run_id, self.node_id)
        for step in self.path:
            value = _member(value, step)
        text = value if isinstance(value, str) else to_text(value)
        _check_offset(self.offset, len(text), "characters")
        end = self.offset + _PAGE_CHARS
        rest = {"next_offset": end} if end < len(text) else {}
        return f"{to_text({'characters': len(text), **rest})}\n{text[self.offset : end]}"


class ListRuns(Tool):
    """List the newest runs."""

    status: Annotated[_RunStatus, _TEXT] = "all"
    name: Annotated[str, Meta(description="Only runs of graphs with this name.")] = ""

    async def call(self, engine: Engine, notify: Notify | None) -> Report:
        shown: list[Report] = []
        status = None if self.status == "all" else self.status
        async with aclosing(engine.client.list(status=status, name=self.name)) as runs:
            async for run in runs:
                if len(shown) == _RUNS_SHOWN:
                    return {"runs": shown, "runs_cut": "there are older ones; filter to find them"}
                facts = {"status": run.status, "name": run.name, "started_at": run.started_at}
                shown.append({"run_id": run.id, **facts})
        return {"runs": shown}


class ExtendRun(Tool):
    """Add nodes to a run whose graph has open: true, all or none, and wait for their results.
    They may read and depend on earlier nodes. Start such a run with the graph {"open": true}."""

    effect = "starts"

    run_id: str
    graph: Annotated[_Document, Meta(description="{nodes, edges?}, as for run_graph.")] = ""
    close: Annotated[bool, Meta(description="Take no more nodes, and let the run end.")] = False
    wait_seconds: _Wait = _USUAL_WAIT_SECONDS

    async def call(self, engine: Engine, notify: Notify | None) -> Report:
        client, request_id = engine.client, new_request_id()
        added: list[dagwire.Node] = []

        async def extend(*, wait: bool) -> None:
            extension = await client.extend(
                self.run_id,
                self.graph or None,
                wait=wait,
                close=self.close,
                outputs=False,
                request_id=request_id,
            )
            added.extend(extension.nodes.values())

        # Sent twice under one id, so that the time can run out on the wait but not on the change.
        await extend(wait=False)
        seconds = min(self.wait_seconds, LONGEST_WAIT_SECONDS)
        await progress.wait(client, self.run_id, extend(wait=True), seconds, notify)
        return await reports.summary(engine, self.run_id, None if self.close else added or None)


class CancelRun(Tool):
    """Stop a run. It stays "running" until its `finally` nodes have cleaned up."""

    effect = "stops"

    run_id: str
    reason: str = ""
    force: Annotated[bool, Meta(description="Stop the `finally` nodes too.")] = False

    async def call(self, engine: Engine, notify: Notify | None) -> Report:
        status = await engine.client.cancel(self.run_id, force=self.force, reason=self.reason)
        return {"run_id": self.run_id, "status": status}


TOOLS: dict[str, type[Tool]] = {
    "list_node_types": ListNodeTypes,
    "describe_node_type": DescribeNodeType,
    "validate_graph": ValidateGraph,
    "run_graph": RunGraph,
    "run_template": RunTemplate,
    "wait_for_run": WaitForRun,
    "get_run": GetRun,
    "get_node": GetNode,
    "read_output": ReadOutput,
    "list_runs": ListRuns,
    "extend_run": ExtendRun,
    "cancel_run": CancelRun,
}


def _check_offset(offset: int, count: int, things: str) -> None:
    if offset and offset >= count:
        message = f"the offset {offset} is past the end: there are {count} {things}"
        raise dagwire.NotFoundError(message, "OUT_OF_RANGE")


def _member(value: Any, step: str | int) -> Any:
    if isinstance(value, dict):
        if str(step) in value:
            return value[str(step)]
        there = f"an object with the keys {to_text(cut(list(value), _NAMES_CHARS))}"
    elif isinstance(value, list):
        if isinstance(step, int) and -len(value) <= step < len(value):
            return value[step]
        there = f"a list of {len(value):,}, whose indexes are numbers"
    else:
        there = "a value without members"
    raise dagwire.NotFoundError(f"the path has no {to_text(step)}: it reaches {there}", "NOT_FOUND")
