"""The graph document as types: the one source of the reader's checks and of the JSON Schema.

Each description doubles as the hint for a value that does not fit.
"""

import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field
from msgspec.structs import replace

from dagwire_server.base.limits import DURATION_MS, ID_CHARS, ITERATIONS, LABEL_COUNT

SUBMITTER = "dagwire.submitter"
"""The label with the name of the token that started a run."""

FORKED_FROM = "dagwire.forked_from"
"""The label with the id of the run that a fork came from."""

LANGUAGE = 2
"""The version of the expression language that new runs get."""

_UNIT_MS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_AMOUNT = r"([0-9]{1,12}(?:\.[0-9]{1,9})?) ?(ms|s|m|h|d)"

# msgspec and `spec_fields` look into these, which a `type` statement would hide.
Duration = (
    Annotated[float, Meta(ge=0, le=DURATION_MS)]
    | Annotated[str, Meta(pattern=f"^(?:{_AMOUNT} ?){{1,5}}$")]
)
_Name = Annotated[str, Meta(max_length=ID_CHARS)]
_Count = Annotated[int, Meta(ge=0, le=10**15)]
_DURATION_FORMS = 'text with a unit, such as "250ms", "30s", "10m", "1h30m" or "1d"'


def milliseconds(duration: Duration) -> float:
    if isinstance(duration, str):
        total = sum(float(n) * _UNIT_MS[unit] for n, unit in re.findall(_AMOUNT, duration))
        return min(total, DURATION_MS)
    return duration


class _Spec(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    pass


class RetrySpec(_Spec):
    """When a failed node is tried again."""

    count: Annotated[int, Meta(ge=0, le=10**6, description="Attempts beyond the first.")] = 0
    delay: Annotated[
        Duration, Meta(description=f"The first delay, which then doubles: {_DURATION_FORMS}.")
    ] = 100
    max_delay: Annotated[
        Duration | None, Meta(description=f"The longest delay, 10s by default: {_DURATION_FORMS}.")
    ] = None


class CacheSpec(_Spec):
    """Reuse the result of an earlier node with the same type and filled-in params."""

    ttl: Annotated[Duration, Meta(description=f"Its greatest age: {_DURATION_FORMS}.")] = "1h"


_Key = Annotated[
    str, Meta(description="Text with ${{ }} templates. By default it is the node's type.")
]


class ConcurrencySpec(_Spec):
    """Limits how many attempts with one key are under way at once, across runs."""

    key: _Key = ""
    limit: Annotated[int, Meta(ge=1, le=10**6, description="How many, from 1.")] = 1


class RateSpec(_Spec):
    """Limits how often attempts with one key start, across runs."""

    key: _Key = ""
    per_second: Annotated[
        float, Meta(ge=1e-9, le=10**6, description="Starts in a second: 0.5 is one in two seconds.")
    ] = 0


class BudgetSpec(_Spec):
    """What a run may spend, with all of its children."""

    tokens: Annotated[_Count | None, Meta(description="Input and output tokens together.")] = None
    cost: Annotated[
        Annotated[float, Meta(ge=0, le=1e15)] | None, Meta(description="By the operator's prices.")
    ] = None
    nodes: Annotated[_Count | None, Meta(description="How many nodes may start.")] = None


class NodeSpec(_Spec):
    """One step of a plan."""

    id: Annotated[
        str,
        Meta(
            max_length=ID_CHARS,
            pattern="^[^/]*$",
            description=f'Unique text of up to {ID_CHARS} characters, without "/".',
        ),
    ] = ""
    type: Annotated[_Name, Meta(description="The name of a node type.")] = ""
    label: Annotated[str, Meta(max_length=1000, description="A short name for people.")] = ""
    annotations: Annotated[
        dict[str, Any] | None, Meta(description="An object that is stored and never interpreted.")
    ] = None
    params: Annotated[Any, Meta(description="The type's params, with ${{ }} templates.")] = None
    depends_on: Annotated[
        tuple[str, ...] | str, Meta(description="A list of node ids, or one id, as text.")
    ] = ()
    if_: Annotated[
        str | bool | None, Meta(description="A condition; the node is skipped if it is false.")
    ] = field(default=None, name="if")
    join: Annotated[
        Literal["all", "any", "always"],
        Meta(description='Which incoming edges must be taken: "all", "any", or "always" for none.'),
    ] = "all"
    finally_: Annotated[
        bool, Meta(description="true for clean-up, which runs however the run goes.")
    ] = field(default=False, name="finally")
    retry: Annotated[
        Annotated[int, Meta(ge=0, le=10**6)] | RetrySpec | None,
        Meta(description="A number of further attempts, or {count, delay, max_delay}."),
    ] = None
    timeout: Annotated[
        Duration, Meta(description=f"The limit on each attempt, 0 for none: {_DURATION_FORMS}.")
    ] = 0
    allow_failure: Annotated[
        bool, Meta(description="true if the node's failure does not fail the run.")
    ] = False
    idempotent: Annotated[
        bool | None, Meta(description="true if an attempt cut off by a crash may run again.")
    ] = None
    for_each: Annotated[
        list[Any] | str | None,
        Meta(description="A list, or an expression that gives one: a child runs for each item."),
    ] = None
    max_parallel: Annotated[
        _Count, Meta(description="How many items may be under way at once; 0 for all.")
    ] = 0
    until: Annotated[
        str | bool | None, Meta(description="Repeat until this condition holds on the output, $.")
    ] = None
    max_iterations: Annotated[
        Annotated[int, Meta(ge=1, le=ITERATIONS)] | None,
        Meta(description=f"The most repetitions, from 1 to {ITERATIONS:,}; 10 by default."),
    ] = None
    on_max: Annotated[
        Literal["fail", "complete"],
        Meta(description='At max_iterations, "fail" or "complete" with the last output.'),
    ] = "fail"
    cache: Annotated[CacheSpec | None, Meta(description="{ttl}, to reuse an earlier result.")] = (
        None
    )
    concurrency: Annotated[
        ConcurrencySpec | None, Meta(description="{key, limit}, to limit attempts across runs.")
    ] = None
    rate: Annotated[
        RateSpec | None, Meta(description="{key, per_second}, to space out starts across runs.")
    ] = None
    priority: Annotated[
        int, Meta(ge=-(10**9), le=10**9, description="A whole number; the higher goes first.")
    ] = 0


def defaults_test(spec: type[msgspec.Struct], names: Iterable[str]) -> Callable[[Any], bool]:
    """The test is compiled, as a dataclass's methods are, because it runs for every node."""
    defaults = {name: getattr(spec(), name) for name in sorted(names)}
    tests = (
        f"node.{name} {'is' if default is None or default is False else '=='} {default!r}"
        for name, default in defaults.items()
    )
    test: Callable[[Any], bool] = eval(f"lambda node: {' and '.join(tests)}")
    return test


# Every other field is an option, so a new one reaches the planner without being listed anywhere.
_BASIC = {"id", "type", "label", "params", "depends_on", "if_", "join", "finally_"}
_UNPLANNED = {"timeout", "idempotent", "priority"}
is_plain = defaults_test(NodeSpec, set(NodeSpec.__struct_fields__) - _BASIC - _UNPLANNED)
"""Whether all of a node's options have their defaults, so that none needs planning."""


class EdgeSpec(_Spec):
    """Orders two nodes. It is taken when its source ended as `on` says and its condition holds."""

    source: Annotated[str, Meta(description="The id of the node that goes first, as text.")] = ""
    target: Annotated[str, Meta(description="The id of the node that waits, as text.")] = ""
    condition: Annotated[
        str | bool | None, Meta(description="A condition in which $ is the source's output.")
    ] = None
    on: Annotated[
        Literal["completed", "failed", "rejected"],
        Meta(description='How the source must end: "completed", "failed" or "rejected".'),
    ] = "completed"


class GraphSpec(_Spec):
    """A Dagwire task graph."""

    name: Annotated[_Name, Meta(description="A short name, for listings.")] = ""
    labels: Annotated[
        dict[_Name, _Name],
        Meta(max_length=LABEL_COUNT, description="An object of short texts, for filters."),
    ] = {}
    input: Annotated[
        dict[str, Any] | None,
        Meta(description="An object of defaults. If it is given, other input keys are refused."),
    ] = None
    input_schema: Annotated[
        dict[str, Any] | None, Meta(description="A JSON Schema that the input must satisfy.")
    ] = None
    nodes: Annotated[list[NodeSpec], Meta(description="A list of nodes.")] = []
    edges: Annotated[
        list[EdgeSpec], Meta(description="A list of {source, target, condition, on}.")
    ] = []
    output: Annotated[Any, Meta(description="The run's output, with ${{ }} templates.")] = None
    fail_fast: Annotated[bool, Meta(description="true to stop at the first failure.")] = False
    deadline: Annotated[
        Duration, Meta(description=f"The limit on the whole run, 0 for none: {_DURATION_FORMS}.")
    ] = 0
    budget: Annotated[BudgetSpec | None, Meta(description="{tokens, cost, nodes}.")] = None
    open: Annotated[bool, Meta(description="true to take more nodes until it is closed.")] = False
    idle_timeout: Annotated[
        Duration | None,
        Meta(description=f"An idle open run closes after this, 1h by default: {_DURATION_FORMS}."),
    ] = None


class TraceSpec(msgspec.Struct, frozen=True, gc=False):
    """The trace that a run belongs to, with its ids in hex."""

    trace_id: str
    parent_id: str
    """The caller's span, if it had one."""
    sampled: bool


class RunSpec(msgspec.Struct, omit_defaults=True, gc=False):
    """What a run's log starts with: its graph in the canonical form, and its whole input."""

    graph: GraphSpec
    input: dict[str, Any]
    origin: dict[str, str] = {}
    """Labels that the server adds, to say where the run came from."""
    templates: dict[str, Any] = {}
    """The saved graphs that it names, as they were at submit, by the name that it uses."""
    dry_outputs: dict[str, Any] | None = None
    """Set in a dry run."""
    trace: TraceSpec | None = None
    authors: tuple[str, ...] = ()
    """Who, beside its submitter, has decided what it does, such as the author of its schedule."""
    language: int = 1
    """The version of the expression language that it was accepted in."""

    @property
    def is_dry(self) -> bool:
        return self.dry_outputs is not None

    def extended(self, extensions: list[RunSpec]) -> RunSpec:
        """With the nodes that an open run was sent, as if it had had them from the start."""
        parts = [self, *extensions]
        nodes = [node for part in parts for node in part.graph.nodes]
        edges = [edge for part in parts for edge in part.graph.edges]
        templates = {name: graph for part in parts[::-1] for name, graph in part.templates.items()}
        return replace(
            self, graph=replace(self.graph, nodes=nodes, edges=edges), templates=templates
        )

    def as_document(self) -> GraphSpec:
        """A graph that does the same again when it is submitted with no input."""
        return replace(self.graph, input=self.input) if self.input else self.graph


decode_run_spec = msgspec.json.Decoder(RunSpec).decode
