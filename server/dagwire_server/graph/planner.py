"""From a GraphSpec to a Plan: parses the expressions, and wires in the nodes that they name."""

from collections.abc import Callable, Collection, Iterable
from functools import partial

from msgspec import structs, to_builtins

from dagwire_server import expr
from dagwire_server.base.limits import Limits
from dagwire_server.base.values import (
    InvalidValueError,
    Json,
    Location,
    ValueTooLargeError,
    encode,
    encode_checked,
    quote,
)
from dagwire_server.graph.catalogue import Catalogue, ParamsProblem
from dagwire_server.graph.faults import Faults, InvalidGraphError
from dagwire_server.graph.options import (
    NODE_ROOTS,
    OUTPUT_ROOTS,
    child_roots,
    misplaced_options,
    wrap,
)
from dagwire_server.graph.params import params_problems
from dagwire_server.graph.pitfalls import check_fixed_texts, check_merge, is_code
from dagwire_server.graph.plan import Edge, Plan, PlannedNode
from dagwire_server.graph.spec import EdgeSpec, RunSpec, is_plain
from dagwire_server.graph.tools import all_tools
from dagwire_server.graph.wiring import Wiring


def check_value(value: Json, location: Location, limits: Limits, faults: Faults) -> bytes | None:
    """The value as JSON text, or None and a fault."""
    if faults.ignored:
        return encode(value)
    try:
        return encode_checked(value, str(location[-1]), limits)
    except ValueTooLargeError as error:
        faults.add("LIMIT_EXCEEDED", location, str(error), "pass a file's path or a URL instead")
    except InvalidValueError as error:
        faults.add("INVALID_FIELD", location, str(error), "write a finite number, or a string")
    return None


class Planner:
    """Plans one graph. It goes on past a fault, so the plan is sound only if it found none."""

    def __init__(
        self,
        spec: RunSpec,
        wiring: Wiring,
        catalogue: Catalogue,
        secret_names: Collection[str],
        limits: Limits,
        faults: Faults,
        plan_body: Callable[[Json], Plan],
        lookalikes: expr.Lookalikes | None,
    ) -> None:
        """`plan_body` plans the inline graph of a `graph` node, given that node's params.

        Without `lookalikes` the graph is a stored one, and no pitfall is refused.
        """
        self._lookalikes = lookalikes
        self._merges: dict[str, tuple[PlannedNode, Location]] = {}
        self._spec = spec
        self._wiring = wiring
        self._catalogue = catalogue
        self._secret_names = secret_names
        self._limits = limits
        self._faults = faults
        self._plan_body = plan_body
        self._templates: set[str] = set()
        self._secrets: set[str] = set()

    def plan(self) -> Plan:
        for index, edge in enumerate(self._spec.graph.edges):
            self._plan_edge(edge, index)
        for index, node in enumerate(self._wiring.listed):
            spec, kind, node.validated = node.spec, node.type, not self._faults.ignored
            if kind is None:
                self._report_unknown_type(spec.type, index)
            if spec.if_ is not None:
                location = ("nodes", index, "if")
                node.condition = self._plan_condition(spec.if_, NODE_ROOTS, node, location)
            if spec.params is not None or (kind and kind.checks_params):
                self._plan_params(node, index)
            if not is_plain(spec):
                self._plan_options(node, ("nodes", index))
        output = self._plan_output()
        self._wiring.check_acyclic()
        if self._lookalikes:
            check_fixed_texts(self._spec.graph, self._lookalikes, self._faults)
            for node, place in self._merges.values():
                check_merge(node, self._wiring.nodes, place, self._faults)
        return Plan(self._spec, self._wiring.nodes, output, self._templates, self._secrets)

    def _plan_edge(self, edge: EdgeSpec, index: int) -> None:
        target = self._wiring.add_edge(edge, index)
        condition = None
        if edge.condition is not None:
            location = ("edges", index, "condition")
            condition = self._plan_condition(edge.condition, NODE_ROOTS | {"$"}, target, location)
            if (
                self._lookalikes
                and target
                and (target.spec.finally_ or target.spec.join == "always")
            ):
                message = "it runs whatever the condition on its edge says"
                hint = "move the condition to the node's `if`, with `nodes.ID.output` for `$`"
                self._refuse(target, "NOT_ALLOWED", location, message, hint)
        if target is None:
            return
        if edge.on != "completed" and (source := self._wiring.nodes.get(edge.source)):
            source.handled |= {edge.on}
        if edge.on == "completed" and condition is None:
            target.plain_sources.append(edge.source)
        else:
            target.links = target.links or []
            target.links.append(Edge(edge.source, edge.on, condition))

    def _plan_condition(
        self, text: str | bool, roots: frozenset[str], node: PlannedNode | None, location: Location
    ) -> expr.Expression | None:
        text = text if isinstance(text, str) else encode(text).decode()
        try:
            condition = expr.parse_condition(text, roots, self._limits)
        except expr.ExpressionSyntaxError as error:
            self._report_syntax(error, node, location)
            return None
        if self._lookalikes:
            for pitfall in (*condition.pitfalls, *self._lookalikes.in_expression(text, roots)):
                self._report_syntax(pitfall, node, location)
        if node:
            self._wait_for_reads(node, condition.reads, location)
        return condition

    def _plan_template(
        self, value: Json, roots: frozenset[str], node: PlannedNode, location: Location
    ) -> expr.Template:
        url_params = node.type.url_params if node.type else frozenset()
        template = expr.compile_template(value, roots, self._limits, url_params)
        self._report_template(template, node, location)
        self._wait_for_reads(node, template.reads, location)
        self._secrets |= template.reads.secrets
        for name in sorted(template.reads.secrets.difference(self._secret_names)):
            message = f"the secret {quote(name)} is not set in this namespace, or not granted"
            hint = (
                f"the operator sets it, as DAGWIRE_SECRET_{name} in the default namespace, "
                "and a `graph` node grants it in `secrets`"
            )
            self._refuse(node, "NOT_ALLOWED", location, message, hint)
        return template

    def _plan_params(self, node: PlannedNode, index: int) -> None:
        kind, location = node.type, ("nodes", index, "params")
        params = {} if node.spec.params is None else node.spec.params
        text = check_value(params, location, self._limits, self._faults)
        if text is None:
            return
        node.grows = kind.grows if kind else ""
        roots = child_roots(node.spec)
        if node.grows != "graph":
            roots |= {"secrets"}
        elif isinstance(params, dict) and isinstance(params.get("graph"), dict):
            params = {**params, "graph": {}}  # The parent never expands an inline body.
        if self._lookalikes and expr.may_hold_lookalikes(text):
            code = partial(is_code, node.spec.type, params, catalogue=self._catalogue)
            self._report_lookalikes(params, roots, node, location, code)
        placeholders: frozenset[Location] = frozenset()
        if expr.may_hold_templates(text):
            node.template = self._plan_template(params, roots, node, location)
            params, placeholders = node.template.skeleton, node.template.placeholders
        if kind and kind.checks_params:
            problems = [*params_problems(kind, params, placeholders)]
            # What a stored run's policy now forbids is refused as it starts, not left unplanned.
            if node.grows and not any(problem.reason == "INVALID_PARAMS" for problem in problems):
                problems += self._plan_composite(node, params, placeholders, location)
            for reason, place, message, hint in problems:
                self._refuse(node, reason, (*location, *place), message, hint)

    def _plan_composite(
        self, node: PlannedNode, params: Json, placeholders: frozenset[Location], location: Location
    ) -> Iterable[ParamsProblem]:
        if node.type and node.type.disabled_reason:
            return []
        if node.type and (check := node.type.check_tools):
            if not (problems := [*check(params, placeholders, self._catalogue, self._limits)]):
                self._templates |= {t["template"] for t in all_tools(params) if "template" in t}
            return problems
        for placeholder in placeholders:
            if not placeholder or placeholder[0] not in ("graph", "input"):
                message = "only graph and input may hold templates"
                return [ParamsProblem("NOT_ALLOWED", placeholder, message, "write this part out")]
        self._secrets.update(params.get("secrets", ()))
        if "template" in params:
            self._templates.add(params["template"])
        elif isinstance(node.spec.params.get("graph"), dict):
            try:
                node.body = self._plan_body({**params, "graph": node.spec.params["graph"]})
            except InvalidGraphError as error:
                for reason, field, message, hint in error.faults:
                    self._faults.add(
                        reason, (*location, "graph", *filter(None, [field])), message, hint
                    )
            else:
                self._templates |= node.body.templates
                self._secrets |= node.body.secrets
                node.spec.params = {**node.spec.params, "graph": to_builtins(node.body.spec.graph)}
        return []

    def _plan_options(self, node: PlannedNode, location: Location) -> None:
        spec = node.spec
        if spec.annotations:
            check_value(spec.annotations, (*location, "annotations"), self._limits, self._faults)
        for field, message, hint in misplaced_options(node, is_stored=not self._lookalikes):
            self._refuse(node, "NOT_ALLOWED", (*location, *field.split(".")), message, hint)
        if spec.concurrency or spec.rate:
            gates = {"concurrency": spec.concurrency, "rate": spec.rate}
            keys = {name: {"key": gate.key or spec.type} for name, gate in gates.items() if gate}
            node.keys = self._plan_template(keys, child_roots(spec), node, location)
            self._report_lookalikes(keys, child_roots(spec), node, location)
        if spec.until is not None:
            roots = child_roots(spec) | {"$"}
            until = self._plan_condition(spec.until, roots, node, (*location, "until"))
            wrap(node, child_allows_failure=False)
            node.grows, node.until = "loop", until
        if spec.for_each is not None:
            items = self._plan_items(node, (*location, "for_each"))
            wrap(node, child_allows_failure=spec.allow_failure)
            node.grows, node.items, node.until = "each", items, None
            node.spec = structs.replace(node.spec, allow_failure=False)

    def _plan_items(
        self, node: PlannedNode, location: Location
    ) -> Callable[[expr.Scope], Json] | None:
        items = node.spec.for_each
        if check_value(items, location, self._limits, self._faults) is None:
            return None
        if isinstance(items, str) and "${{" not in items:
            items = f"${{{{ {items} }}}}"
        elif self._lookalikes and isinstance(items, str) and not expr.is_one_template(items):
            hint = "write one bare expression, with no `${{ }}` inside it and no text outside it"
            self._refuse(node, "INVALID_EXPRESSION", location, "for_each would give text", hint)
        self._report_lookalikes(items, NODE_ROOTS, node, location)
        return self._plan_template(items, NODE_ROOTS, node, location).render

    def _plan_output(self) -> expr.Template | None:
        output, location = self._spec.graph.output, ("output",)
        if output is None or not check_value(output, location, self._limits, self._faults):
            return None
        template = expr.compile_template(output, OUTPUT_ROOTS, self._limits)
        self._report_template(template, None, location)
        self._report_lookalikes(output, OUTPUT_ROOTS, None, location)
        for node_id in sorted(template.reads.nodes.difference(self._wiring.nodes)):
            message = f"output depends on unknown task {quote(node_id)}"
            self._wiring.report_unknown(node_id, location, message)
        return template

    def _wait_for_reads(self, node: PlannedNode, reads: expr.Reads, location: Location) -> None:
        for source in sorted(reads.nodes):
            self._wiring.make_wait(node, source, location)
        node.evaluates = True
        if reads.stand_ins or node.stand_ins:
            stand_ins = dict(node.stand_ins or {})
            reads.merge_stand_ins(stand_ins, node.needs or ())
            node.stand_ins = stand_ins
            self._merges.setdefault(node.id, (node, location))
        if reads.optional:
            node.optional |= reads.optional
        if node.needs:
            node.needs |= reads.needs
        elif reads.needs:
            node.needs = set(reads.needs)

    def _refuse(
        self, node: PlannedNode, reason: str, location: Location, message: str, hint: str
    ) -> None:
        self._faults.add(reason, location, f"task {quote(node.id)}: {message}", hint)

    def _report_unknown_type(self, name: str, index: int) -> None:
        if name:
            available = ", ".join(known := sorted(self._catalogue))
            message = f"unknown task type: {quote(name)} (available: {available})"
            hint = self._faults.suggest(name, known, "use one of the available types")
            self._faults.add("UNKNOWN_TYPE", ("nodes", index, "type"), message, hint)

    def _report_template(
        self, template: expr.Template, node: PlannedNode | None, location: Location
    ) -> None:
        for error in template.errors + (template.pitfalls if self._lookalikes else []):
            self._report_syntax(error, node, location)

    def _report_lookalikes(
        self,
        value: Json,
        roots: frozenset[str],
        node: PlannedNode | None,
        location: Location,
        code: Callable[[Location], bool] | None = None,
    ) -> None:
        for error in self._lookalikes.in_template(value, roots, code) if self._lookalikes else ():
            self._report_syntax(error, node, location)

    def _report_syntax(
        self, error: expr.ExpressionSyntaxError, node: PlannedNode | None, location: Location
    ) -> None:
        message = f"task {quote(node.id)}: {error.message}" if node else error.message
        self._faults.add(error.reason, (*location, *error.location), message, error.hint)
