"""The one way into this package: a submission or a stored plan goes in, and a Plan comes out."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from dagwire.v1.graph_pb2 import TaskGraph
from dagwire_server.graph.catalogue import Catalogue
from dagwire_server.graph.faults import Faults
from dagwire_server.graph.inputs import resolve_input
from dagwire_server.graph.message import to_document
from dagwire_server.graph.plan import Plan
from dagwire_server.graph.planner import Planner
from dagwire_server.graph.reader import read_graph
from dagwire_server.graph.spec import RunSpec
from dagwire_server.graph.spellings import locator
from dagwire_server.graph.text import parse_document, parse_json_field
from dagwire_server.limits import Limits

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
            document = parse_document(source, limits)
            document = {} if document is None else document
        else:
            document = to_document(source, limits)
        graph = read_graph(document, limits, faults)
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
