import pytest

from dagwire_server.graph.plan import layers
from tests.graphs import chain, edge, graph, node

AVAILABLE = "agent, ai, dns, file, graph, http, human, mcp, noop, script, shell, sleep, tcp, value"


@pytest.mark.parametrize(
    ("document", "reason", "field", "message"),
    [
        (graph(), "EMPTY_GRAPH", "nodes", "task graph is empty"),
        ("", "EMPTY_GRAPH", "nodes", "task graph is empty"),
        ({"tasks": []}, "EMPTY_GRAPH", "tasks", "task graph is empty"),
        (graph({"type": "noop"}), "REQUIRED_FIELD", "nodes[0].id", "task id is required"),
        (graph({"id": "a"}), "REQUIRED_FIELD", "nodes[0].type", 'task "a": type is required'),
        (graph(node("a"), node("a")), "DUPLICATE_ID", "nodes[1].id", 'duplicate task id: "a"'),
        (
            graph(node("a", depends_on=["x"])),
            "UNKNOWN_DEPENDENCY",
            "nodes[0].depends_on[0]",
            'task "a" depends on unknown task "x"',
        ),
        (
            graph(node("a"), edges=[edge("x", "a")]),
            "UNKNOWN_DEPENDENCY",
            "edges[0].source",
            'task "a" depends on unknown task "x"',
        ),
        (
            graph(node("a"), edges=[edge("a", "x")]),
            "UNKNOWN_DEPENDENCY",
            "edges[0].target",
            'edge from "a" leads to unknown task "x"',
        ),
        (
            graph(node("a", params={"v": "${{ nodes.x.output }}"})),
            "UNKNOWN_DEPENDENCY",
            "nodes[0].params",
            'task "a" depends on unknown task "x"',
        ),
        (
            graph(node("a"), output="${{ nodes.x.output }}"),
            "UNKNOWN_DEPENDENCY",
            "output",
            'output depends on unknown task "x"',
        ),
        (
            graph(node("a", depends_on="a")),
            "SELF_DEPENDENCY",
            "nodes[0].depends_on",
            'task "a" cannot depend on itself',
        ),
        (
            graph(node("a", depends_on=["b"]), node("b", depends_on=["a"])),
            "CYCLE",
            "nodes[0]",
            "cycle detected in task graph",
        ),
        (
            {"nodes": {"a": {"node_type": "x"}}},
            "UNKNOWN_TYPE",
            "nodes.a.node_type",
            f'unknown task type: "x" (available: {AVAILABLE})',
        ),
    ],
)
def test_each_fault_has_its_exact_words_and_place(faults_of, document, reason, field, message):
    (fault,) = faults_of(document)
    assert (fault.reason, fault.field, fault.message) == (reason, field, message)


def test_every_fault_is_reported_in_the_order_of_the_passes(faults_of):
    faults = faults_of(
        graph(
            node("bad", "sleep", {"duration_ms": "soon"}, if_="yes"),
            node("typo", "slep"),
            node("a", depends_on=["b"]),
            node("b", depends_on=["a", "gone"]),
            node("b", depends_on=["a"]),
            node("c", dependson=["a"], retry={"cuont": 1}),
        )
    )
    assert [fault.reason for fault in faults] == [
        "UNKNOWN_FIELD",
        "UNKNOWN_FIELD",
        "DUPLICATE_ID",
        "UNKNOWN_DEPENDENCY",
        "CYCLE",
        "UNKNOWN_TYPE",
        "INVALID_EXPRESSION",
        "INVALID_PARAMS",
    ]
    hints = {fault.field: fault.hint for fault in faults}
    assert hints["nodes[5].dependson"] == 'did you mean "depends_on"?'
    assert hints["nodes[5].retry.cuont"] == 'did you mean "count"?'
    assert hints["nodes[1].type"] == 'did you mean "sleep"?'


def test_a_cycle_through_a_template_is_shown_as_its_path(faults_of):
    nodes = [node("z", depends_on="c"), node("a", params={"v": "${{ nodes.c.output }}"})]
    nodes += [node("b", depends_on="a"), node("c", depends_on="b")]
    assert faults_of(graph(*nodes))[0].hint == "c -> a -> b -> c"


@pytest.mark.parametrize(
    "fields",
    [
        {"id": 7},
        {"id": "a/b"},
        {"id": "x" * 201},
        {"timeout": "soon"},
        {"timeout": -1},
        {"timeout": True},
        {"retry": -1},
        {"retry": 1.5},
        {"join": "some"},
        {"allow_failure": "yes"},
        {"depends_on": [1]},
    ],
)
def test_a_value_of_the_wrong_kind_is_one_fault_at_its_field(faults_of, fields):
    (fault,) = faults_of(graph({**node("a"), **fields}))
    assert (fault.reason, fault.field) == ("INVALID_FIELD", f"nodes[0].{next(iter(fields))}")


@pytest.mark.parametrize("condition", ["yes", "True", "", "'text'", "secrets.KEY == 'x'"])
def test_a_bad_condition_is_refused_wherever_it_stands(faults_of, condition):
    faults = faults_of(
        graph(node("a"), node("b", if_=condition), edges=[edge("a", "b", condition)])
    )
    assert {(fault.reason, fault.field) for fault in faults} == {
        ("INVALID_EXPRESSION", "edges[0].condition"),
        ("INVALID_EXPRESSION", "nodes[1].if"),
    }


def test_params_are_checked_around_their_templates(plan_of, faults_of):
    assert (
        plan_of(graph(node("a", "sleep", {"duration_ms": "${{ input.ms }}"}))).nodes["a"].template
    )
    (fault,) = faults_of(graph(node("a", "sleep", {"duration_ms": "${{ 1 }}", "duraton": 1})))
    assert (fault.reason, fault.hint) == ("INVALID_PARAMS", 'did you mean "duration_ms"?')
    assert faults_of(graph(node("a", "tcp")))[0].reason == "INVALID_PARAMS"


@pytest.mark.parametrize(
    "params", [{"command": "${{ input.x }}"}, {"script": "echo ${{ input.x }}"}, "${{ input }}"]
)
def test_a_template_never_becomes_code(faults_of, params):
    assert faults_of(graph(node("a", "shell", params)))[0].reason == "NOT_ALLOWED"


def test_an_unknown_secret_is_refused_with_how_to_set_it(faults_of):
    (fault,) = faults_of(graph(node("a", params={"v": "${{ secrets.KEY }} ${{ secrets.OTHER }}"})))
    assert "DAGWIRE_SECRET_OTHER" in fault.hint


def test_input_overrides_defaults_key_by_key_and_adds_no_key(plan_of, faults_of):
    document = graph(node("a"), input={"branch": "main", "depth": 1})
    assert plan_of(document, '{"depth": 2}').spec.input == {"branch": "main", "depth": 2}
    (fault,) = faults_of(document, '{"brnch": "dev"}')
    assert (fault.field, fault.hint) == ("input.brnch", 'did you mean "branch"?')
    assert plan_of(graph(node("a")), '{"any": 1}').spec.input == {"any": 1}


@pytest.mark.parametrize("given", ["[1]", "{", '{"n": NaN}', '{"n": 1e999}', '{"n": 1, "n": 2}'])
def test_input_that_is_not_one_json_object_is_refused(faults_of, given):
    assert faults_of(graph(node("a")), given)[0].field.startswith("input")


def test_input_is_checked_against_its_schema(plan_of, faults_of):
    schema = {"properties": {"n": {"type": "integer"}}, "required": ["n"]}
    document = graph(node("a"), input={"other": 1}, input_schema=schema)
    assert plan_of(document, '{"n": 1}').spec.input == {"other": 1, "n": 1}
    assert faults_of(document, '{"n": "1"}')[0].field == "input.n"
    assert "required" in faults_of(document)[0].message


def test_a_schema_cannot_make_the_server_read_a_file(faults_of, tmp_path):
    (tmp_path / "schema.json").write_text("{}")
    document = graph(node("a"), input_schema={"$ref": (tmp_path / "schema.json").as_uri()})
    assert faults_of(document)[0].field == "input_schema"


def test_a_schema_that_would_take_for_ever_is_refused(plan_of, faults_of):
    def doubling(depth):
        steps = {f"d{at}": {"anyOf": [{"$ref": f"#/$defs/d{at + 1}"}] * 2} for at in range(depth)}
        return {"$ref": "#/$defs/d0", "$defs": {**steps, f"d{depth}": {"type": "object"}}}

    assert plan_of(graph(node("a"), input_schema=doubling(4))).nodes
    for schema in (doubling(40), {"items": {"$ref": "#"}}, {"$dynamicRef": "#x"}):
        assert faults_of(graph(node("a"), input_schema=schema))[0].field == "input_schema"
        asking = node("a", "human", {"prompt": "?", "schema": schema})
        assert faults_of(graph(asking))[0].field == "nodes[0].params.schema"


def test_an_integer_that_could_not_be_read_back_is_refused(plan_of, faults_of):
    assert plan_of(graph(node("a", params=[10**4300 - 1]))).nodes
    assert faults_of(graph(node("a", params=[1 - 10**4300])))[0].reason == "LIMIT_EXCEEDED"


@pytest.mark.parametrize(
    ("document", "limit", "value"),
    [
        (graph(*chain(11)), "nodes_per_run", 10),
        (graph(node("a", label="x" * 300)), "document_bytes", 200),
        (graph(node("a", params={"v": "x" * 100})), "value_bytes", 50),
        (graph(node("a", params=[[[[[[1]]]]]])), "json_depth", 5),
        (graph(node("a", if_="1 == " + "1" * 50)), "expression_bytes", 40),
    ],
)
def test_a_limit_is_refused_by_its_name_and_size(faults_of, document, limit, value):
    (fault,) = faults_of(document, **{limit: value})
    assert fault.reason == "LIMIT_EXCEEDED"
    assert f"over the limit of {value} ({limit})" in fault.message


def test_a_long_chain_is_planned_in_any_order_and_its_cycle_is_found(plan_of, faults_of):
    plan = plan_of(graph(*reversed(chain(10_000))))
    assert [*layers(plan.nodes)] == [[f"n{at}"] for at in range(10_000)]
    assert faults_of(graph(*chain(10_000, after=["n9999"])))[0].reason == "CYCLE"


def test_many_unknown_names_are_all_reported(faults_of):
    nodes = [node(f"node{at}", f"type{at}", depends_on=[f"gone{at}"]) for at in range(10_000)]
    assert len(faults_of(graph(*nodes))) == 20_000
