"""How nodes make children: `for_each`, `until` and sub-graphs.

Each way is a generator. It yields a list of new children, or `JOIN` to wait until all have
settled, and returns the parent's result. It depends only on the plan and on settled nodes, so
running it again after a crash or a retry gives the children that the log already has.
It reads results by way of `when_loaded`, since an exception would end it.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from dagwire.execution.reports import ErrorKind
from dagwire_server.base.limits import (
    CHILDREN_PER_EVENT,
    COMPUTED_GRAPH_BYTES,
    GRAPH_DEPTH,
    over_limit,
)
from dagwire_server.base.values import Json, encode, quote
from dagwire_server.core.composites import LargeComposite, Member
from dagwire_server.core.ending import failure_of, graph_output, joined
from dagwire_server.core.records import Error, NodeState, Result
from dagwire_server.core.scope import RunScope
from dagwire_server.core.sealed import sealed_value
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import COMPLETED
from dagwire_server.core.values import NotLoadedError
from dagwire_server.expr.errors import kind_of
from dagwire_server.expr.large import TooLargeError
from dagwire_server.graph.catalogue import TypeInfo
from dagwire_server.graph.compiler import Compiler, too_deep
from dagwire_server.graph.faults import Fault, InvalidGraphError
from dagwire_server.graph.plan import Edge, Frame, Permissions, Plan, PlannedNode
from dagwire_server.graph.spec import milliseconds

_DEFAULT_ITERATIONS = 10


JOIN = None
type Steps = Generator[list[PlannedNode] | NotLoadedError | None, None, Result]


def when_loaded[Found](read: Callable[[], Found]) -> Generator[NotLoadedError, None, Found]:
    """For `yield from`: what `read` gives, once the values that it needs are in memory."""
    while True:
        try:
            return read()
        except NotLoadedError as missing:
            yield missing


class Rules:
    """What a parent's generator and the scheduler tell each other."""

    def __init__(self) -> None:
        self.failed_node = ""
        """The first child whose failure counts."""
        self.fail_fast = False
        self.max_parallel = 0
        self.deadline_ms: float = 0


class Expander:
    """Its generators raise EvaluationError, InvalidValueError and InvalidGraphError."""

    def __init__(
        self, state: RunState, scope: RunScope, compiler: Compiler, templates: dict[str, Json]
    ) -> None:
        self.state = state
        self.scope = scope
        self.compiler = compiler
        self.templates = templates
        self._planned_templates: dict[tuple[str, Permissions, bool], Plan] = {}

    def each(self, parent: PlannedNode, rules: Rules) -> Steps:
        items, limits = (yield from when_loaded(partial(self._items, parent))), self.compiler.limits
        if not isinstance(items, list):
            message = f"for_each gave {kind_of(items)}, not a list"
            return Result(error=Error("EXPRESSION_ERROR", message))
        if len(items) > limits.nodes_per_run and not self.state.nodes[parent.id].children:
            message = over_limit(
                "the item count", len(items), limits.nodes_per_run, "nodes_per_run"
            )
            return Result(error=Error("LIMIT_EXCEEDED", message))
        frame = parent.frame or self.scope.top
        rules.fail_fast, rules.max_parallel = frame.fail_fast, parent.spec.max_parallel
        for start in range(0, len(items), CHILDREN_PER_EVENT):
            yield [
                _copy(parent, index, replace(frame, names={"item": item, "index": index}))
                for index, item in enumerate(items[start : start + CHILDREN_PER_EVENT], start)
            ]
        count = len(items)
        del items
        yield JOIN
        return (yield from when_loaded(partial(self._gathered, parent, count, rules)))

    def _items(self, parent: PlannedNode) -> Json:
        assert parent.items
        try:
            return parent.items(self.scope.at(parent))
        except TooLargeError as error:
            whole = error.value if isinstance(parent.spec.for_each, str) else None
            if not (isinstance(whole, LargeComposite) and whole.is_list):
                raise
            return [Member(whole, index) for index in range(len(whole))]

    def _gathered(self, parent: PlannedNode, count: int, rules: Rules) -> Result:
        children = [self.state.nodes[f"{parent.id}/{index}"] for index in range(count)]
        self.scope.values.require(sealed_value(c) for c in children if c.sealed and c.error)
        completed = [child if child.status == COMPLETED else None for child in children]
        output = joined(completed, None, self.scope, self.compiler.limits)
        failures = [
            {"index": index, **error.as_json()}
            for index, child in enumerate(children)
            if child.error and (error := self.scope.error(child))
        ]
        if rules.failed_node:
            return Result(output, self._failure_of(self.state.nodes[rules.failed_node]))
        if children and len(failures) == len(children):
            first = self._failure_of(children[0])
            return Result(
                output, Error(first.reason, f"every item failed: {first.message}", first.kind)
            )
        return Result(output, failures=encode(failures) if failures else b"")

    def loop(self, parent: PlannedNode, rules: Rules) -> Steps:
        frame, previous = parent.frame or self.scope.top, ""
        most = parent.spec.max_iterations or _DEFAULT_ITERATIONS
        for iteration in range(most):
            names = frame.names | {"iteration": iteration}
            child = _copy(parent, iteration, replace(frame, names=names, previous=previous))
            yield [child]
            yield JOIN
            previous = child.id
            # If the log has the next iteration, there is no need to read this one's output again.
            if f"{parent.id}/{iteration + 1}" not in self.state.nodes:
                judge = partial(self._loop_result, parent, child, is_last=iteration + 1 == most)
                if result := (yield from when_loaded(judge)):
                    return result
        raise AssertionError("the last iteration gives a result")

    def _loop_result(
        self, parent: PlannedNode, child: PlannedNode, *, is_last: bool
    ) -> Result | None:
        assert parent.until
        node = self.state.nodes[child.id]
        if node.status != COMPLETED:
            return Result(self.scope.reference(node), self._failure_of(node))
        holds = parent.until.holds(self.scope.at(child, child.id))
        if holds or (is_last and parent.spec.on_max == "complete"):
            return Result(self.scope.reference(node))
        if not is_last:
            return None
        most = parent.spec.max_iterations or _DEFAULT_ITERATIONS
        message = f"until still does not hold after {most:,} iterations: {parent.until.text}"
        error = Error("MAX_ITERATIONS", message, ErrorKind.EXHAUSTED)
        return Result(self.scope.reference(node), error)

    def graph(self, parent: PlannedNode, rules: Rules) -> Steps:
        outer = parent.frame or self.scope.top
        params = yield from when_loaded(partial(self.scope.params, parent))
        if outer.depth == GRAPH_DEPTH:
            raise too_deep()
        # Children in the log show that it was accepted once.
        compiler = (
            self.compiler.lenient() if self.state.nodes[parent.id].children else self.compiler
        )
        computed = not (parent.body or "template" in params)
        permissions = outer.permissions.narrowed(params, computed=computed)
        if parent.body:
            body = parent.body
        elif computed:
            if (size := len(encode(params["graph"]))) > COMPUTED_GRAPH_BYTES:
                message = f"its size is {size:,}, over the limit of {COMPUTED_GRAPH_BYTES:,}"
                raise InvalidGraphError(Fault("LIMIT_EXCEEDED", "", message, "use for_each"))
            body = compiler.granting(permissions).compile_body(params["graph"], outer.depth + 1)
        elif outer.computed:
            message = f"a computed graph cannot bring in the template {quote(params['template'])}"
            raise InvalidGraphError(Fault("NOT_ALLOWED", "", message, "write its nodes out"))
        else:
            body = self._template(params["template"], permissions, compiler)
        graph, given = body.spec.graph, compiler.input_for(body, params.get("input"))
        frame = Frame(f"{parent.id}/", given, permissions, graph.fail_fast, outer.depth + 1)
        frame.computed = computed or outer.computed
        rules.fail_fast, rules.deadline_ms = graph.fail_fast, milliseconds(graph.deadline)
        yield [_moved(node, parent.id, frame) for node in body.nodes.values()]
        yield JOIN
        return (yield from when_loaded(partial(self._graph_result, body, frame, rules)))

    def _graph_result(self, body: Plan, frame: Frame, rules: Rules) -> Result:
        if rules.failed_node:
            return Result(error=self._failure_of(self.state.nodes[rules.failed_node]))
        return Result(graph_output(body, frame, self.state, self.scope, self.compiler.limits))

    def _failure_of(self, child: NodeState) -> Error:
        return failure_of(child, self.scope.error(child))

    def _template(self, name: str, permissions: Permissions, compiler: Compiler) -> Plan:
        if (key := (name, permissions, compiler.validates)) not in self._planned_templates:
            body = compiler.for_stored().granting(permissions).compile_body(self.templates[name], 1)
            self._planned_templates[key] = body
        return self._planned_templates[key]


def _copy(parent: PlannedNode, number: int, frame: Frame) -> PlannedNode:
    assert parent.child
    inputs = parent.upstream if parent.inputs is None else parent.inputs
    child_id = f"{parent.id}/{number}"
    return replace(parent.child, id=child_id, parent=parent.id, frame=frame, inputs=inputs)


def _moved(node: PlannedNode, parent_id: str, frame: Frame) -> PlannedNode:
    """A node of a sub-graph's plan, under the ids that it has in the run."""
    prefix = frame.prefix
    return replace(
        node,
        id=prefix + node.id,
        parent=parent_id,
        frame=frame,
        plain_sources=[prefix + name for name in node.plain_sources],
        upstream=[prefix + name for name in node.upstream],
        successors=[prefix + name for name in node.successors],
        links=node.links
        and [Edge(prefix + link.source, link.on, link.condition) for link in node.links],
        needs=node.needs and {prefix + name for name in node.needs},
    )


@dataclass(frozen=True, kw_only=True)
class ParentType(TypeInfo):
    """A node type that brings its own way of making children."""

    expand: Callable[[Expander, PlannedNode], Steps]
    retryable_children: Callable[[list[NodeState]], list[str]]
    """Given all its children: the ids of those that a retry may reset."""
