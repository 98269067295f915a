"""From a GraphSpec to a Plan: parses the expressions, and wires in the nodes that they name."""

from collections.abc import Collection

from dagwire_server import expr
from dagwire_server.graph.catalogue import Catalogue
from dagwire_server.graph.faults import Faults
from dagwire_server.graph.params import params_problems
from dagwire_server.graph.plan import Link, Plan, PlannedNode
from dagwire_server.graph.spec import EdgeSpec, RunSpec
from dagwire_server.graph.wiring import Wiring
from dagwire_server.limits import Limits
from dagwire_server.values import (
    InvalidValueError,
    Json,
    Location,
    ValueTooLargeError,
    encode,
    encode_checked,
    quote,
)

_OUTPUT_ROOTS = frozenset({"nodes", "input", "run"})
_NODE_ROOTS = _OUTPUT_ROOTS | {"node"}
_EDGE_ROOTS = _NODE_ROOTS | {"$"}
_PARAMS_ROOTS = _NODE_ROOTS | {"secrets"}


def check_value(value: Json, location: Location, limits: Limits, faults: Faults) -> bytes | None:
    """The value as JSON text, or None and a fault."""
    try:
        return encode_checked(value, str(location[-1]), limits)
    except ValueTooLargeError as error:
        faults.add("LIMIT_EXCEEDED", location, str(error), "pass a file's path or a URL instead")
    except InvalidValueError as error:
        faults.add("INVALID_FIELD", location, str(error), "write a finite number, or a string")
    return None


class Planner:
    """Plans one run. It goes on past a fault, so the plan is sound only if it found none."""

    def __init__(
        self,
        spec: RunSpec,
        catalogue: Catalogue,
        secret_names: Collection[str],
        limits: Limits,
        faults: Faults,
    ) -> None:
        self._spec = spec
        self._catalogue = catalogue
        self._secret_names = secret_names
        self._limits = limits
        self._faults = faults
        self._wiring = Wiring(spec.graph, catalogue, faults)

    def plan(self) -> Plan:
        for index, edge in enumerate(self._spec.graph.edges):
            self._plan_edge(edge, index)
        for index, node in enumerate(self._wiring.listed):
            spec, kind = node.spec, node.type
            if spec.annotations:
                check_value(
                    spec.annotations, ("nodes", index, "annotations"), self._limits, self._faults
                )
            if spec.if_ is not None:
                location = ("nodes", index, "if")
                node.condition = self._plan_condition(spec.if_, _NODE_ROOTS, node, location)
            if kind is None:
                self._report_unknown_type(spec.type, index)
            elif kind.asks and spec.allow_failure:
                message = f"task {quote(spec.id)}: allow_failure would let a refusal through"
                hint = "remove it, and add an edge `on: rejected` for the other branch"
                self._faults.add("NOT_ALLOWED", ("nodes", index, "allow_failure"), message, hint)
            if spec.params is not None or (kind and kind.judges_params):
                self._plan_params(node, index)
        output = self._plan_output()
        self._wiring.check_acyclic()
        return Plan(self._spec, self._wiring.nodes, output)

    def _plan_edge(self, edge: EdgeSpec, index: int) -> None:
        target = self._wiring.add_edge(edge, index)
        condition = None
        if edge.condition is not None:
            location = ("edges", index, "condition")
            condition = self._plan_condition(edge.condition, _EDGE_ROOTS, target, location)
        if target is None:
            return
        if edge.on != "completed":
            self._wiring.nodes[edge.source].handled |= {edge.on}
        if edge.on == "completed" and condition is None:
            target.plain_sources.append(edge.source)
        elif target.links is None:
            target.links = [Link(edge, condition)]
        else:
            target.links.append(Link(edge, condition))

    def _plan_condition(
        self, text: str | bool, roots: frozenset[str], node: PlannedNode | None, location: Location
    ) -> expr.Expression | None:
        text = text if isinstance(text, str) else encode(text).decode()
        try:
            condition = expr.parse_condition(text, roots, self._limits)
        except expr.ExpressionSyntaxError as error:
            self._report_syntax(error, node, location)
            return None
        if node:
            self._wait_for_reads(node, condition.reads, location)
        return condition

    def _plan_params(self, node: PlannedNode, index: int) -> None:
        kind, location = node.type, ("nodes", index, "params")
        params = {} if node.spec.params is None else node.spec.params
        text = check_value(params, location, self._limits, self._faults)
        if text is None:
            return
        holes: frozenset[Location] = frozenset()
        if expr.may_hold_templates(text):
            url_params = kind.url_params if kind else frozenset()
            template = expr.compile_template(params, _PARAMS_ROOTS, self._limits, url_params)
            node.template, params, holes = template, template.skeleton, template.holes
            for error in template.errors:
                self._report_syntax(error, node, location)
            self._wait_for_reads(node, template.reads, location)
            self._check_secrets(node, template.reads.secrets, location)
        if kind and kind.judges_params:
            for reason, place, message, hint in params_problems(kind, params, holes):
                message = f"task {quote(node.spec.id)}: {message}"
                self._faults.add(reason, (*location, *place), message, hint)

    def _plan_output(self) -> expr.Template | None:
        output, location = self._spec.graph.output, ("output",)
        if output is None or not check_value(output, location, self._limits, self._faults):
            return None
        template = expr.compile_template(output, _OUTPUT_ROOTS, self._limits)
        for error in template.errors:
            self._report_syntax(error, None, location)
        for node_id in sorted(template.reads.nodes.difference(self._wiring.nodes)):
            message = f"output depends on unknown task {quote(node_id)}"
            self._wiring.report_unknown(node_id, location, message)
        return template

    def _wait_for_reads(self, node: PlannedNode, reads: expr.Reads, location: Location) -> None:
        for source in sorted(reads.nodes):
            self._wiring.make_wait(node, source, location)
        node.evaluates = True
        if node.needs:
            node.needs |= reads.needs
        elif reads.needs:
            node.needs = set(reads.needs)

    def _check_secrets(self, node: PlannedNode, names: frozenset[str], location: Location) -> None:
        for name in sorted(names.difference(self._secret_names)):
            message = f"task {quote(node.spec.id)}: unknown secret {quote(name)}"
            hint = f"the operator sets it as DAGWIRE_SECRET_{name}, or in --secrets-folder"
            self._faults.add("NOT_ALLOWED", location, f"{message}: {hint}", hint)

    def _report_unknown_type(self, name: str, index: int) -> None:
        if name:
            available = ", ".join(sorted(self._catalogue))
            message = f"unknown task type: {quote(name)} (available: {available})"
            hint = self._faults.suggest(name, self._catalogue, "use one of the available types")
            self._faults.add("UNKNOWN_TYPE", ("nodes", index, "type"), message, hint)

    def _report_syntax(
        self, error: expr.ExpressionSyntaxError, node: PlannedNode | None, location: Location
    ) -> None:
        message = f"task {quote(node.spec.id)}: {error.message}" if node else error.message
        self._faults.add(error.reason, (*location, *error.location), message, error.hint)
