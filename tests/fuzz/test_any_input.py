"""Seeded random documents, messages and expressions, and the costly ones that were found."""

import json

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dagwire.v1.graph_pb2 import Edge, Node, TaskGraph
from dagwire_server.graph.faults import InvalidGraphError
from dagwire_server.graph.spec import EdgeSpec, GraphSpec, NodeSpec
from tests.expr.scopes import json_values
from tests.expr.test_properties import noise, well_formed
from tests.fuzz.targets import compiler, evaluate_template, read_graph
from tests.graphs import edge, graph, node

quick = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[*HealthCheck],
)

SOUND = graph(
    node("a", "value", {"n": "${{ input.n }}"}, retry={"count": 1}, timeout="1m"),
    node("b", "sleep", {"duration_ms": 1}, for_each=[1], concurrency={"key": "k"}),
    node("c", "graph", {"graph": graph(node("d"))}, depends_on=["b"], until="$.d == null"),
    edges=[edge("a", "b", "$.n > 0")],
    input={"n": 1.5},
    input_schema={"properties": {"n": {"type": "number"}}},
)
YAML_PIECES = [
    *("&a ", "*a", "<<: ", "? ", "- ", ": ", "\n", "  ", "\t", "---\n", "...\n", "|\n", ">-\n"),
    *("!!str ", "!!int ", "! ", "%TAG ! a\n", "1e999", ".nan", "0x1f", "~", "\\ud800", "\ufeff"),
    *"{}[],\"'#\0\x85é",
]
odd_values = json_values | st.sampled_from([10**40, -1, 1e308, "", "a", "${{", "9" * 400 + "d"])


@st.composite
def altered_graphs(draw):
    """A sound graph in which some fields have any value."""
    altered = json.loads(json.dumps(SOUND))
    owners = [(altered, GraphSpec), (altered["edges"][0], EdgeSpec)]
    owners += [(each, NodeSpec) for each in altered["nodes"]]
    for owner, spec in draw(st.lists(st.sampled_from(owners), min_size=1, max_size=2)):
        owner[draw(st.sampled_from(spec.__struct_encode_fields__))] = draw(odd_values)
    return altered


@st.composite
def damaged(draw, text):
    for piece in draw(st.lists(st.sampled_from(YAML_PIECES), min_size=1, max_size=3)):
        at = draw(st.integers(0, len(text)))
        text = text[:at] + piece + text[at + draw(st.integers(0, 3)) :]
    return text


@quick
@given(altered_graphs())
def test_any_value_in_any_field_is_read_or_refused(altered):
    read_graph(json.dumps(altered))
    read_graph(yaml.dump(altered, Dumper=yaml.CSafeDumper))


@quick
@given(damaged(json.dumps(SOUND)) | damaged(yaml.safe_dump(SOUND)))
def test_damaged_text_is_read_or_refused(text):
    read_graph(text)


_ids, _enums = st.sampled_from("ab"), st.integers(-1, 5)
_json_texts = odd_values.map(json.dumps) | damaged("[1]")
_nodes = st.builds(
    Node,
    id=_ids,
    type=st.sampled_from(["value", "sleep", "graph", "human"]),
    params_json=_json_texts,
    join=_enums,
    timeout_ms=st.integers(0, 2**64 - 1),
    rate=st.none() | st.fixed_dictionaries({"per_second": st.floats()}),
)
_edges = st.builds(Edge, source=_ids, target=_ids, on=_enums, condition=st.none() | well_formed)


@quick
@given(st.builds(TaskGraph, nodes=st.lists(_nodes, max_size=2), edges=st.lists(_edges, max_size=1)))
def test_any_message_is_read_or_refused(message):
    read_graph(message)


@quick
@given(well_formed.flatmap(damaged) | noise)
def test_a_damaged_expression_is_refused_fails_or_gives_json(text):
    evaluate_template(f"${{{{ {text} }}}}")


def faults_of(text):
    with pytest.raises(InvalidGraphError) as refused:
        compiler().compile(text)
    return refused.value.faults


@pytest.mark.parametrize("line_break", "\n\r\x85\u2028\u2029")
def test_many_tag_directives_are_refused_before_they_are_parsed(line_break):
    text = "".join(f"%TAG !a{number}! x{line_break}" for number in range(101))
    assert "is 101, over the limit of 100" in faults_of(f"{text}--- a")[0].message
    assert compiler().compile(f"nodes: [{{id: a, type: value, params: '{' %TAG ' * 101}'}}]")


def test_a_merge_of_very_many_mappings_is_refused():
    (fault,) = faults_of(f"a: &a {{}}\nb: {{<<: [{'*a,' * 101}]}}")
    assert "is 101, over the limit of 100" in fault.message


@pytest.mark.parametrize(("length", "reported"), [(3, 3), (5000, 1)])
def test_only_the_first_mismatch_is_sought_where_all_would_be_costly(length, reported):
    schema = {"properties": {"a": {"items": {"enum": [[number] for number in range(2000)]}}}}
    faults = faults_of(
        json.dumps(graph(node("a"), input={"a": [-1] * length}, input_schema=schema))
    )
    assert [fault.field for fault in faults] == [f"input.a[{at}]" for at in range(reported)]


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
def test_a_large_value_is_not_explained_branch_by_branch(keyword):
    branch = {"items": {"enum": [[number] for number in range(2000)]}}
    schema = {"properties": {"a": {keyword: [branch, False]}}}
    (fault,) = faults_of(
        json.dumps(graph(node("a"), input={"a": [-1] * 5000}, input_schema=schema))
    )
    assert "too large to say where" in fault.message
