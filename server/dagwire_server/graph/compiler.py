"""The one way into this package: a submission or a stored plan goes in, and a Plan comes out."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from dagwire.v1.graph_pb2 import TaskGraph
from dagwire_server.graph.catalogue import Catalogue
from dagwire_server.graph.faults import Faults
from dagwire_server.graph.inputs import resolve_input
from dagwire_server.graph.message import to_document
from dagwire_server.graph.plan import Plan
from dagwire_server.graph.planner import Planner
from dagwire_server.graph.reader import read_graph
from dagwire_server.graph.spec import GraphSpec, RunSpec
from dagwire_server.graph.spellings import locator
from dagwire_server.graph.text import parse_document, parse_json_field
from dagwire_server.limits import Limits

if TYPE_CHECKING:
    from dagwire_server.graph.yaml_reader import Spellings

_NO_LIMIT = 2**62


@dataclass(frozen=True, slots=True)
class Compiler:
    catalogue: Catalogue
    secret_names: Collection[str]
    limits: Limits

    def compile(
        self, source: str | TaskGraph, input_json: str = "", *, input_is_complete: bool = True
    ) -> Plan:
        """Raises InvalidGraphError with every fault."""
        limits, faults = self.limits, Faults()
        if isinstance(source, str):
            document, spellings = parse_document(source, limits)
            document = {} if document is None else document
        else:
            document, spellings = to_document(source, limits), {}
        graph = read_graph(document, limits, faults)
        if spellings:
            self._keep_spellings(graph, spellings)
        given = parse_json_field(input_json, "input_json", limits)
        spec = RunSpec(
            graph, resolve_input(graph, given, limits, faults, complete=input_is_complete)
        )
        plan = Planner(spec, self.catalogue, self.secret_names, limits, faults).plan()
        faults.raise_any(locator(document))
        plan.judged = True
        return plan

    def restore(self, spec: RunSpec) -> Plan:
        """Plan a run that was accepted earlier, perhaps under other limits, plugins and policy.

        It is not judged again: whatever no longer holds is found as each node starts.
        """
        limits = replace(
            self.limits, value_bytes=_NO_LIMIT, json_depth=_NO_LIMIT, expression_bytes=_NO_LIMIT
        )
        return Planner(spec, self.catalogue, self.secret_names, limits, Faults()).plan()

    def _keep_spellings(self, graph: GraphSpec, spellings: "Spellings") -> None:
        """Where a type wants text, 3.10 must not arrive as 3.1."""
        written = {container_id: texts for container_id, (_, texts) in spellings.items()}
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
