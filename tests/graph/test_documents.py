import json

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dagwire.v1 import graph_pb2
from dagwire_server.base.limits import Limits
from dagwire_server.base.values import encode
from dagwire_server.graph.compiler import Compiler
from dagwire_server.graph.faults import InvalidGraphError
from dagwire_server.graph.message import _conversion
from dagwire_server.graph.schema import document_schema
from dagwire_server.graph.spec import GraphSpec, NodeSpec, is_plain, milliseconds
from dagwire_server.graph.spec_fields import fields_of, list_fields, object_fields
from tests.graphs import edge, graph, node

PARAMS = {"text": "café\nsecond line\n", "on": "no", "day": "2027-01-04", "200": 10**30}
CLEAN = graph(node("é", "value", PARAMS, retry=2), node("b", "value", depends_on=["é"], retry=2))
YAML = """\
# A comment.
nodes:
  - &first
    id: é  # another
    type: value
    retry: 2
    params:
      text: |
        café
        second line
      on: no
      day: 2027-01-04
      200: 1000000000000000000000000000000
  - <<: *first
    id: b
    params: null
    depends_on: [é]
"""
EXECGO = {
    "tasks": [
        {**CLEAN["nodes"][0], "status": "success", "result": {}, "error": "", "depends_on": None},
        {**CLEAN["nodes"][1], "created_at": "then", "updated_at": "now", "timeout": 0},
    ]
}
DF_WORKFLOW = {
    "nodes": {
        "é": {"id": "é", "node_type": "value", "config": PARAMS, "retry": 2, "label": None},
        "b": {"node_type": "value", "depends_on": ["é"], "retry": 2},
    },
    "edges": [],
}


@pytest.mark.parametrize(
    "document",
    [
        YAML,
        "\ufeff" + YAML,
        YAML.replace("\n", "\r\n"),
        f"---\n{YAML}...\n",
        f"{YAML}---\n",
        "\ufeff" + json.dumps(CLEAN, indent="\t").replace("\n", "\r\n"),
        "# A comment.\n" + json.dumps(CLEAN),
        {"$schema": "graph.schema.json", **CLEAN},
        EXECGO,
        DF_WORKFLOW,
    ],
)
def test_every_way_to_save_a_graph_gives_the_same_plan(plan_of, document):
    assert plan_of(document).spec == plan_of(CLEAN).spec


def test_the_message_and_the_document_have_the_same_fields():
    def compare(descriptor, spec):
        fields = {_conversion(field)[0]: field for field in descriptor.fields}
        assert fields.keys() == fields_of(spec).keys()
        for key, inner in (object_fields(spec) | list_fields(spec)).items():
            compare(fields[key].message_type, inner)

    compare(graph_pb2.TaskGraph.DESCRIPTOR, GraphSpec)


def test_any_option_makes_a_node_need_planning():
    assert is_plain(NodeSpec(id="a", type="noop", params={}, depends_on="b", timeout="1s"))
    for option in ({"for_each": []}, {"until": False}, {"retry": 1}, {"on_max": "complete"}):
        assert not is_plain(NodeSpec(**option))


def test_a_message_gives_the_same_plan_as_its_document(plan_of):
    message = graph_pb2.TaskGraph(
        name="n",
        labels={"k": "v"},
        input_json='{"x": 1}',
        output_json='"${{ input.x }}"',
        deadline_ms=5,
        nodes=[
            graph_pb2.Node(id="a", type="value", params_json="[1]", idempotent=False),
            graph_pb2.Node(
                id="b",
                type="noop",
                join=graph_pb2.JOIN_ANY,
                retry={"count": 1, "delay_ms": 0},
                timeout_ms=9,
                **{"if": "true", "finally": True},
            ),
        ],
        edges=[graph_pb2.Edge(source="a", target="b", on=graph_pb2.OUTCOME_FAILED)],
    )
    document = graph(
        node("a", "value", [1], idempotent=False),
        node(
            "b",
            join="any",
            retry={"count": 1, "delay": 0},
            timeout="9ms",
            if_="true",
            finally_=True,
        ),
        edges=[edge("a", "b", on="failed")],
        name="n",
        labels={"k": "v"},
        input={"x": 1},
        output="${{ input.x }}",
        deadline="5ms",
    )
    assert plan_of(message).spec == plan_of(document).spec


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"nodes": [\n  {"id": "a" "type": "noop"}]}', "line 2, column 14"),
        ("nodes:\n  - id: a\n   type: noop\n", "line 3, column"),
        ("nodes:\n\t- id: a\n", "line 2"),
        ("nodes:\n  - {id: a, type: noop, params: {v: ${{ input.x }}}}\n", "line 2"),
        (
            '{"nodes": [{"id": "a", "depends_on": [], "depends_on": []}]}',
            '"depends_on" is repeated',
        ),
        (
            "nodes:\n  - id: a\n    retry: 1\n    retry: 2\n",
            'line 4, column 5: the key "retry" is repeated',
        ),
        ("nodes:\n- id: a\n  if: !input.dry_run && input.approved\n", "line 3"),
        ("nodes:\n- id: a\n  if: ! input.dry_run\n", "read as a tag"),
        ("nodes: [{id: a, type: noop, params: !Ref x}]", "read as a tag"),
        ("nodes: &loop [*loop]", "no anchor"),
        ("name: a\0b", "line 1"),
        ('{"nodes": [{"id": "a", "type": "noop", "params": None}]}', "invalid JSON"),
        ("nodes: []\ntasks: []\n", "the same field"),
        ("nodes: []\n---\nnodes: []\n", "line 3, column 1: a second document"),
        ("just words", "must be an object"),
        ('{"name": "\\ud800"}', "surrogate"),
        ("nodes: [{id: a, type: noop, params: [.inf]}]", "infinity"),
        ("nodes: [{id: a, type: noop, params: !!set {x}}]", "set"),
        ('{"name": ' + "9" * 5000 + "}", "digits"),
        ("[" * 100_000, "nesting"),
        ("- " * 100_000, "nesting"),
        ("\ufeff" + "? " * 100_000, "nesting"),
        ("a: &a " + "x" * 10**6 + "\nb: [" + "*a," * 10**5 + "]", "alias"),
    ],
    ids=lambda value: value[:30],
)
def test_an_unreadable_document_says_why(faults_of, text, words):
    assert words in faults_of(text)[0].message


def test_yaml_numbers_keep_their_spelling_only_where_text_is_wanted(plan_of):
    plan = plan_of("""
        nodes:
        - {id: a, type: value, params: &values [3.10, 0755, 1e3, 0x1F, 1_000, 5, "<<"]}
        - {id: b, type: shell, params: {command: echo, args: *values, env: {<<: {V: 1.20}}}}
        - {id: c, type: shell, params: {command: cat, stdin: *values}}
    """)
    assert plan.nodes["a"].spec.params == [3.1, 755, 1000.0, 31, "1_000", 5, "<<"]
    assert plan.nodes["b"].spec.params["args"] == ["3.10", "0755", "1e3", "0x1F", "1_000", 5, "<<"]
    assert plan.nodes["b"].spec.params["env"] == {"V": "1.20"}
    assert plan.nodes["c"].spec.params["stdin"] == plan.nodes["a"].spec.params


@pytest.mark.parametrize(
    ("text", "words"),
    [("```yaml\nnodes: []\n```", "fence"), ("a:\n\xa0\xa0- b\nc: d", "line 2"), ("a.yaml", "Path")],
)
def test_a_common_slip_gets_its_own_hint(faults_of, text, words):
    assert words in faults_of(text)[0].hint


@pytest.mark.parametrize(
    ("text", "expected"), [("250ms", 250), ("1.5s", 1500), ("1h30m", 5_400_000), ("1d", 86_400_000)]
)
def test_durations_take_units(plan_of, text, expected):
    assert milliseconds(plan_of(graph(node("a", timeout=text))).nodes["a"].spec.timeout) == expected


WORDS = st.sampled_from(
    [
        "nodes",
        "tasks",
        "edges",
        "id",
        "type",
        "node_type",
        "params",
        "config",
        "depends_on",
        "retry",
        "count",
        "if",
        "source",
        "target",
        "condition",
        "on",
        "input",
        "input_schema",
        "output",
        "a",
        "b",
        "noop",
        "sleep",
        "shell",
        "file",
        "http",
        "${{input}}",
        "$literal",
    ]
)
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=5),
    max_leaves=12,
)
PARTS = st.lists(st.dictionaries(WORDS, ANY_JSON, max_size=4), max_size=3)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(nodes=PARTS, edges=PARTS, rest=st.dictionaries(WORDS, ANY_JSON, max_size=2))
def test_any_document_is_planned_or_refused_and_a_plan_reads_back(catalogue, nodes, edges, rest):
    compiler = Compiler(catalogue, (), Limits())
    document = {"nodes": [{"id": "a", "type": "noop", **n} for n in nodes], "edges": edges, **rest}
    try:
        spec = compiler.compile(json.dumps(document)).spec
    except InvalidGraphError as error:
        assert error.faults
    else:
        assert compiler.compile(encode(spec.graph).decode()).spec == spec


@pytest.mark.parametrize(
    ("document", "valid"),
    [
        (CLEAN, True),
        (graph(node("a", "sleep", {"duration_ms": "${{ input.ms }}"}, timeout="1m")), True),
        (graph(node("a", "http", {"url": "${{ input.url }}", "ok_status": ["${{ 1 }}"]})), True),
        (graph(node("a"), node("b", depends_on="a", retry={"count": 1}, if_="true")), True),
        (graph(), False),
        (graph({"id": "a"}), False),
        (graph(node("a", "slep")), False),
        (graph(node("a", "file")), False),
        (graph(node("a", "sleep", {"duration_ms": "soon"})), False),
        (graph(node("a", dependson=[])), False),
        (graph(node("a", timeout="soon")), False),
    ],
)
def test_the_published_schema_agrees_with_the_validator(catalogue, plan_of, document, valid):
    assert jsonschema_rs.validator_for(document_schema(catalogue)).is_valid(document) == valid
    try:
        plan_of(document)
    except InvalidGraphError:
        assert not valid
    else:
        assert valid
