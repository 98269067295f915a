"""The one way into this package: a document or a stored plan goes in, and a Plan comes out."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from dagwire.v1.graph_pb2 import TaskGraph
from dagwire_server.base.limits import EXTENSION_NODES, GRAPH_DEPTH, Limits
from dagwire_server.base.values import Json
from dagwire_server.expr import Lookalikes
from dagwire_server.graph.aliases import is_execgo, locator
from dagwire_server.graph.catalogue import Catalogue
from dagwire_server.graph.durations import add_units, refuse_bare_durations
from dagwire_server.graph.faults import Fault, Faults, InvalidGraphError
from dagwire_server.graph.inputs import resolve_input
from dagwire_server.graph.message import to_document
from dagwire_server.graph.pitfalls import input_keys
from dagwire_server.graph.plan import Permissions, Plan
from dagwire_server.graph.planner import Planner
from dagwire_server.graph.reader import read_graph
from dagwire_server.graph.spec import LANGUAGE, GraphSpec, RunSpec
from dagwire_server.graph.text import parse_document, parse_json_field
from dagwire_server.graph.wiring import Wiring

if TYPE_CHECKING:
    from dagwire_server.graph.yaml_reader import NumberTexts

_NO_LIMIT = 2**62
_NOT_GRANTED = "the `graph` node above it must name it in allow_types"
_ONLY_FOR_RUNS = ("open", "idle_timeout", "budget")


def too_deep() -> InvalidGraphError:
    message = f"the sub-graphs are nested deeper than the limit of {GRAPH_DEPTH}"
    return InvalidGraphError(Fault("LIMIT_EXCEEDED", "", message, "flatten them"))


@dataclass(frozen=True, slots=True)
class Compiler:
    """Its methods raise InvalidGraphError, with every fault."""

    catalogue: Catalogue
    secret_names: Collection[str]
    limits: Limits
    validates: bool = True
    refuses_pitfalls: bool = True
    """Whether it refuses what can run, but looks as if it meant something else."""

    def for_stored(self) -> Compiler:
        """For a saved template or a fork: policy and types are checked, and the wording is not."""
        return replace(self, refuses_pitfalls=False)

    def lenient(self) -> Compiler:
        """For what was accepted earlier, perhaps under other limits, plugins and policy.

        It is not validated again: whatever no longer holds is found as each node starts.
        """
        names = ("document_bytes", "nodes_per_run", "expression_bytes", "memory_bytes")
        limits = replace(self.limits, json_depth=_NO_LIMIT, **dict.fromkeys(names, _NO_LIMIT))
        return replace(self.for_stored(), limits=limits, validates=False)

    def for_run(self, *, dry: bool) -> Compiler:
        """A dry run starts no handler, so it needs neither a model's key nor the policy's leave."""
        if not dry:
            return self
        catalogue = {
            name: replace(kind, disabled_reason="", review=None) if kind.needs_slot else kind
            for name, kind in [*self.catalogue.items()]
        }
        return replace(self, catalogue=catalogue)

    def granting(self, permissions: Permissions) -> Compiler:
        catalogue, secret_names = self.catalogue, self.secret_names
        if permissions.types is not None:
            catalogue = {
                name: kind
                if name in permissions.types or kind.evaluate or kind.grows == "graph"
                else replace(kind, disabled_reason=_NOT_GRANTED)
                for name, kind in [*catalogue.items()]
            }
        if permissions.secrets is not None:
            secret_names = permissions.secrets.intersection(secret_names)
        return replace(self, catalogue=catalogue, secret_names=secret_names)

    def compile(
        self, source: str | TaskGraph, input_json: str = "", *, input_is_complete: bool = True
    ) -> Plan:
        document, number_texts = self._parse(source)
        faults = self._faults()
        graph = self._read(document, number_texts, faults, is_message=not isinstance(source, str))
        given = parse_json_field(input_json, "input_json", self.limits)
        resolved = resolve_input(graph, given, self.limits, faults, complete=input_is_complete)
        return self._plan(
            RunSpec(graph, resolved, language=LANGUAGE),
            document,
            number_texts,
            faults,
            has_input=input_is_complete,
        )

    def compile_body(
        self, document: Json, depth: int, number_texts: NumberTexts | None = None
    ) -> Plan:
        """A sub-graph, as an object or as text. Its input comes as it starts."""
        if depth > GRAPH_DEPTH:
            raise too_deep()
        if isinstance(document, str):
            document, number_texts = self._parse(document)
        faults = self._faults()
        graph = self._read(document, number_texts or {}, faults)
        for name in _ONLY_FOR_RUNS:
            if getattr(graph, name) not in (None, False):
                faults.add("NOT_ALLOWED", (name,), f"{name} is for a whole run", "move it there")
        resolve_input(graph, None, self.limits, faults, complete=False)
        return self._plan(RunSpec(graph, {}), document, number_texts or {}, faults, depth)

    def input_for(self, body: Plan, given: Json) -> dict[str, Json]:
        faults = self._faults()
        resolved = resolve_input(body.spec.graph, given, self.limits, faults, complete=True)
        faults.raise_any(lambda location: location)
        return resolved

    def read_extension(self, source: str | TaskGraph) -> GraphSpec:
        document, number_texts = self._parse(source)
        document = {"nodes": document} if isinstance(document, list) else document
        faults = self._faults()
        graph = self._read(document, number_texts, faults, is_message=not isinstance(source, str))
        if graph != GraphSpec(nodes=graph.nodes, edges=graph.edges):
            hint = "the other fields were fixed when the run was submitted"
            faults.add("NOT_ALLOWED", (), "an extension has only nodes and edges", hint)
        if len(graph.nodes) > EXTENSION_NODES:
            message = f"it has {len(graph.nodes):,} nodes, over the limit of {EXTENSION_NODES:,}"
            faults.add("LIMIT_EXCEEDED", ("nodes",), message, "send several, or use for_each")
        faults.raise_any(locator(document))
        return graph

    def plan(self, spec: RunSpec, earlier: Collection[str] = ()) -> Plan:
        """For a graph that has been read. An extension may wait for the `earlier` nodes."""
        return self._plan(spec, {}, {}, self._faults(), earlier=earlier)

    def _faults(self) -> Faults:
        return Faults(ignored=not self.validates)

    def _parse(self, source: str | TaskGraph) -> tuple[Json, NumberTexts]:
        if not isinstance(source, str):
            return to_document(source, self.limits), {}
        document, number_texts = parse_document(source, self.limits)
        return {} if document is None else document, number_texts

    def _read(
        self,
        document: Json,
        number_texts: NumberTexts,
        faults: Faults,
        *,
        is_message: bool = False,
    ) -> GraphSpec:
        graph = read_graph(document, self.limits, faults)
        if is_message or is_execgo(document):
            add_units(graph)
        elif self.refuses_pitfalls:
            refuse_bare_durations(graph, faults)
        if number_texts:
            self._keep_number_texts(graph, number_texts)
        return graph

    def _plan(
        self,
        spec: RunSpec,
        document: Json,
        number_texts: NumberTexts,
        faults: Faults,
        depth: int = 0,
        earlier: Collection[str] = (),
        *,
        has_input: bool = False,
    ) -> Plan:
        def plan_body(params: Json) -> Plan:
            compiler = self.granting(Permissions().narrowed(params, computed=False))
            return compiler.compile_body(params["graph"], depth + 1, number_texts)

        catalogue, wiring = self.catalogue, Wiring(spec.graph, self.catalogue, faults, earlier)
        lookalikes = None
        if self.refuses_pitfalls:
            keys = input_keys(spec, complete=has_input)
            lookalikes = Lookalikes(wiring.nodes, earlier, keys, self.secret_names)
        planner = Planner(
            spec, wiring, catalogue, self.secret_names, self.limits, faults, plan_body, lookalikes
        )
        plan = planner.plan()
        if faults:
            faults.raise_any(locator(document))
        return plan

    def _keep_number_texts(self, graph: GraphSpec, number_texts: NumberTexts) -> None:
        """Where a type wants text, 3.10 must not arrive as 3.1."""
        written = {container_id: texts for container_id, (_, texts) in number_texts.items()}
        for node in graph.nodes:
            kind = self.catalogue.get(node.type)
            if not (kind and isinstance(node.params, dict)):
                continue
            # Copies, since through an alias another node may want the same values as numbers.
            params, own = dict(node.params), written.get(id(node.params), {})
            for name in kind.text_params.intersection(params):
                value = params[name]
                params[name] = own.get(name, value)
                # Any other list or object is sent as JSON, in which a number is a number.
                holds_texts = kind.params_schema["properties"][name].get("type") in (
                    "array",
                    "object",
                )
                if holds_texts and (texts := written.get(id(value))):
                    params[name] = value.copy()
                    for key, text in texts.items():
                        params[name][key] = text
            node.params = params
