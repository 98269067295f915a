"""What an entry of `tools` makes of the nodes for its calls: their options, and their approval."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from dagwire_server.base.limits import Limits
from dagwire_server.base.values import Json, quote
from dagwire_server.expr import (
    EvaluationError,
    Expression,
    ExpressionSyntaxError,
    Template,
    compile_template,
    parse_condition,
)
from dagwire_server.expr.paths import split_path
from dagwire_server.expr.tokens import tokenize
from dagwire_server.graph.catalogue import Catalogue, ParamsProblem, TypeInfo
from dagwire_server.graph.durations import refuse_bare_durations
from dagwire_server.graph.faults import Faults, InvalidGraphError
from dagwire_server.graph.options import NODE_ROOTS, misplaced_options
from dagwire_server.graph.plan import PlannedNode
from dagwire_server.graph.reader import read_graph
from dagwire_server.graph.spec import NodeSpec
from dagwire_server.graph.tools import approval_of, type_of
from dagwire_server.nodes.agent.toolbox import Tool

NODE_OPTIONS = ("retry", "timeout", "idempotent", "cache", "concurrency", "rate")
"""The fields of a node that a tool takes too."""
LIMITERS = ("concurrency", "rate")

# The planner has already refused the roots that the agent's own place in the graph lacks.
_ANY_ROOT = NODE_ROOTS | {"secrets", "item", "index", "iteration", "previous"}


def fixed_params(written: Json, catalogue: Catalogue, limits: Limits) -> Template:
    """Filled in by the rules of the tool's own type, as for its URL."""
    kind = catalogue.get(type_of(written))
    url_params = kind.url_params if kind else frozenset()
    return compile_template(written["params"], _ANY_ROOT, limits, url_params)


def limiter_keys(entry: Json, written: Json | None, limits: Limits) -> Template | None:
    """`written` is the entry as its author wrote it, if it holds any placeholder."""
    source = next(name for name in ("type", "mcp", "template") if name in entry)
    default = entry["type"] if source == "type" else f"{source}:{entry[source].partition('@')[0]}"
    if default == "agent":  # An agent may well be the tool of another that has a limit.
        default = f"agent:{entry.get('name', 'agent')}"
    keys: dict[str, Json] = {}
    for name in filter(_options(entry).__contains__, LIMITERS):
        as_written = written[name].get("key") if written else None
        keys[name] = {"key": as_written or {"$literal": entry[name].get("key") or default}}
    return compile_template(keys, _ANY_ROOT, limits) if keys else None


def call_spec(entry: Json, label: str) -> NodeSpec:
    options = {"timeout": entry.get("timeout_ms", 0)} | _options(entry)
    fields = {"type": type_of(entry), "label": label, "allow_failure": True}
    return msgspec.convert(options | fields, NodeSpec)


def question_spec(entry: Json) -> NodeSpec:
    return msgspec.convert({"type": "human", **_question_options(entry)}, NodeSpec)


def must_ask(tool: Tool, arguments: Json, limits: Limits) -> bool:
    """A condition asks unless it is false, however the tool may read the arguments."""
    if isinstance(condition := approval_of(tool.entry), bool):
        return condition
    if (readings := tool.readings(arguments)) is None:
        return True
    try:
        return any(_parse(condition, limits).holds(_ArgumentsScope(each)) for each in readings)
    except EvaluationError, ExpressionSyntaxError:
        return True


def option_problems(entry: Json, kind: TypeInfo, limits: Limits) -> Iterator[ParamsProblem]:
    """Those that a node with these options would have. Locations start at the entry."""
    yield from _field_problems(_question_options(entry), limits, "approval")
    if isinstance(condition := approval_of(entry), str):
        try:
            errors = _parse(condition, limits).pitfalls
            yield from _unknown_arguments(entry, condition)
        except ExpressionSyntaxError as error:
            errors = (error,)
        for each in errors:
            yield ParamsProblem(each.reason, ("approval",), each.message, each.hint)
    if "timeout" in entry and "timeout_ms" in entry:
        message = "timeout and timeout_ms are the same limit"
        yield ParamsProblem("INVALID_PARAMS", ("timeout_ms",), message, "keep only timeout")
    if unreadable := [*_field_problems(_options(entry), limits)]:
        yield from unreadable
    elif _options(entry):
        spec = msgspec.convert(_options(entry), NodeSpec)
        node = PlannedNode("", spec, kind, [], [], [], grows=kind.grows)
        for field, message, hint in misplaced_options(node, is_stored=False):
            yield ParamsProblem("NOT_ALLOWED", (*field.split("."),), message, hint)


def _unknown_arguments(entry: Json, condition: str) -> Iterator[ParamsProblem]:
    """Behind a `??`, a misspelt name would never ask."""
    schema = entry.get("parameters", {})
    is_open = (
        schema.get("additionalProperties", False) is not False or "patternProperties" in schema
    )
    if is_open or "properties" not in schema:
        return
    fixed = {} if entry.get("type") == "agent" else entry.get("params", {})
    known = [name for name in schema["properties"] if name not in fixed]
    for token in tokenize(condition):
        steps = split_path(token)[1] if token.text.startswith("arguments") else ()
        if steps and steps[0] not in known:
            message = f"the model can give no argument {quote(str(steps[0]))}"
            yield ParamsProblem("INVALID_PARAMS", ("approval",), message, f"use {', '.join(known)}")


def _field_problems(options: Json, limits: Limits, *place: str) -> Iterator[ParamsProblem]:
    if not options:
        return
    faults = Faults()
    refuse_bare_durations(read_graph({"nodes": [options]}, limits, faults), faults)
    try:
        faults.raise_any(lambda location: location[2:])
    except InvalidGraphError as error:
        for reason, field, message, hint in error.faults:
            yield ParamsProblem(reason, (*place, *field.split(".")), message, hint)


def _options(entry: Json) -> Json:
    """A null member is an absent one, as in a node."""
    return {
        name: {k: v for k, v in value.items() if v is not None} if type(value) is dict else value
        for name in NODE_OPTIONS
        if (value := entry.get(name)) is not None
    }


def _question_options(entry: Json) -> Json:
    approval = entry.get("approval")
    timeout = approval.get("timeout") if isinstance(approval, dict) else None
    return {} if timeout is None else {"timeout": timeout}


def _parse(condition: str, limits: Limits) -> Expression:
    """It sees the arguments alone, so that no fork's input can talk a question away."""
    return parse_condition(condition, frozenset({"arguments"}), limits, alike=True)


@dataclass
class _ArgumentsScope:
    arguments: Json
    is_strict: bool = True
    hides_secrets: bool = False

    def root(self, name: str) -> Json:
        return self.arguments

    def node_field(self, node_id: str, field: str) -> Json:
        raise EvaluationError("the condition of an approval cannot read a node")
