"""A graph that looks as if it means one thing is refused, unless it was stored earlier."""

import json
from dataclasses import replace

import pytest

from dagwire.v1 import graph_pb2
from dagwire_server.base.limits import Limits
from dagwire_server.base.values import encode
from dagwire_server.graph.compiler import Compiler
from dagwire_server.graph.durations import with_units
from dagwire_server.graph.faults import InvalidGraphError
from dagwire_server.graph.spec import RunSpec, milliseconds
from tests.graphs import edge, graph, node


@pytest.fixture
def compiler(catalogue):
    return Compiler(catalogue, {"KEY"}, Limits())


def after_a(*nodes, **fields):
    return graph(node("a"), *nodes, **{"input": {"name": "Ada", "csv": [1]}} | fields)


def sending(value, **fields):
    return after_a(node("b", "value", {"v": value}, **fields))


@pytest.mark.parametrize(
    ("text", "path"),
    [
        ("Hi {{ input.name }}", "input.name"),
        ("${{ run.id }} {{input.name|upper}}", "input.name"),
        ("{{ name }}", "input.name"),
        ("{{ .inputs.name }}", "input.name"),
        ("{{inputs.parameters.name}}", "input.name"),
        ("${input.name}", "input.name"),
        ("${workflow.input.name}", "input.name"),
        ("Hi {input.name}", "input.name"),
        ("<%= input['name'] %>", "input['name']"),
        ("$(input.name)", "input.name"),
        ("$.input.name", "input.name"),
        ("Hi $input.name.", "input.name"),
        ("input.name", "input.name"),
        ("nodes.a.output.x", "nodes.a.output.x"),
        ("$.nodes.a.status", "nodes.a.status"),
        ("{{ steps.a.outputs.x[0] }}", "nodes.a.output.x[0]"),
        ("${a.output}", "nodes.a.output"),
        ("Bearer ${secrets.KEY}", "secrets.KEY"),
        ("{{ item.id }}", "item.id"),
    ],
)
def test_another_dialect_is_refused_with_the_right_spelling(faults_of, plan_of, text, path):
    (fault,) = faults_of(sending([text], for_each=[1]))
    assert (fault.reason, fault.field) == ("INVALID_EXPRESSION", "nodes[1].params.v[0]")
    assert f"`${{{{ {path} }}}}`" in fault.hint
    plan_of(sending({"$literal": text}))


@pytest.mark.parametrize(
    "document",
    [
        sending("{{ user.name }} ${HOME} ${name} $.name {{ input.other }} {{ nodes.x.output }}"),
        sending("{{ item }} ${secrets.OTHER} {{ form.input.name }}, or see input.name"),
        sending("$${{ input.name }} ${{ '${{' }} ${{ {'a': {'b': input.name} } }}"),
        sending("${{ '\\u007b\\u007b input.name }}' }}"),
        sending("input.csv"),
        sending(".[] as $item | $item.id", for_each=[1]),
        sending(1, annotations={"note": "${{ input.name }}"}),
        after_a(node("b", "script", {"script": "console.log(`${input.name}`)"})),
        after_a(node("b", "shell", {"command": "node", "args": ["-e", "`${input.name}`"]})),
        after_a(input={"name": "", "mustache": "Hi {{ name }}"}),
        after_a(node("b", timeout=1000, retry={"count": 1, "delay": 100}), deadline=0),
        after_a(node("b", if_="(input.csv[?@ == 1])[0] == 1 and input.csv[*] != []")),
        after_a(
            node("b"),
            node("c", "value", "${{ nodes.a.output ?? nodes.b.output }}", depends_on=["a", "b"]),
        ),
    ],
)
def test_what_means_what_it_says_is_accepted(plan_of, document):
    plan_of(document)


BRANCHES = node("x", if_="input.name == 'x'"), node("y", if_="input.name != 'x'")
EITHER = "${{ nodes.x.output ?? nodes.y.output }}"
PITFALLS = [
    (after_a(name="for ${{ input.name }}"), "name", "write the text out"),
    (after_a(labels={"who": "${{ input.name }}"}), "labels.who", "write the text out"),
    (sending(1, label="${{ item }}", for_each=[1]), "nodes[1].label", "write the text out"),
    (after_a(input={"name": "", "hi": "Hi ${{ input.name }}"}), "input.hi", "move the template"),
    (after_a(output={"x": "{{ nodes.a.output }}"}), "output.x", "${{ nodes.a.output }}"),
    (sending(1, for_each=["${input.name}"]), "nodes[1].for_each[0]", "${{ input.name }}"),
    (sending(1, rate={"key": "{{ input.name }}", "per_second": 1}), "nodes[1].rate.key", "${{"),
    (sending({"{{ input.name }}": 1}), "nodes[1].params.v.{{ input.name }}", "only values"),
    (sending("${{ null ?? 'Hi ${{ input.name }}' }}"), "nodes[1].params.v", "outside the quotes"),
    (sending(1, if_="'${{ input.name }}' == 'Ada'"), "nodes[1].if", "outside the quotes"),
    (sending(1, for_each="input.csv[?@ == '${{ input.name }}']"), "nodes[1].for_each", "outside"),
    (sending(1, if_="input.csv[?@.id == 2].id == 2"), "nodes[1].if", "exists(query)"),
    (sending(1, until="$[?@.id == 2] != null"), "nodes[1].until", "exists(query)"),
    (sending("${{ input.csv[?@.id == 2][0].id }}"), "nodes[1].params.v", "parentheses"),
    (sending("${{ input.csv[?@.id == 2].id ?? 0 }}"), "nodes[1].params.v", "parentheses"),
    (sending(1, timeout=30), "nodes[1].timeout", '"30s" or "30ms"'),
    (sending(1, retry={"count": 1, "delay": 5}), "nodes[1].retry.delay", '"5s" or "5ms"'),
    (sending(1, retry={"delay": 0, "max_delay": 99}), "nodes[1].retry.max_delay", '"99s" or'),
    (after_a(deadline=0.5), "deadline", '"0.5s" or "0.5ms"'),
    (
        after_a(node("b", "file", {"action": "read", "path": "x"}, cache={})),
        "nodes[1].cache",
        "remove cache",
    ),
    (after_a(open=True, idle_timeout=600), "idle_timeout", '"600s" or "600ms"'),
    (after_a(node("b", "dns", {"name": "x"}, cache={"ttl": 60})), "nodes[1].cache.ttl", '"60s"'),
    (
        after_a(node("b", "graph", {"graph": graph(node("c", timeout=5))})),
        "nodes[1].params.graph.nodes[0].timeout",
        '"5s"',
    ),
    (
        after_a(node("b", "graph", {"graph": graph(node("c", "value", "{{ input.given }}"))})),
        "nodes[1].params.graph.nodes[0].params",
        "${{ input.given }}",
    ),
    (
        after_a(node("b", finally_=True), edges=[edge("a", "b", "$ == 1")]),
        "edges[0].condition",
        "`if`",
    ),
    (
        after_a(*BRANCHES, node("b", "value", EITHER, depends_on=["x", "y"])),
        "nodes[3].params",
        "join: any",
    ),
]


@pytest.mark.parametrize(("document", "field", "hint"), PITFALLS)
def test_a_pitfall_is_refused_only_in_a_new_graph(faults_of, compiler, document, field, hint):
    (fault,) = faults_of(document)
    assert fault.field == field
    assert hint in fault.hint

    stored = compiler.for_stored().compile(json.dumps(document)).spec
    for planned in compiler.lenient().plan(stored).nodes.values():
        assert (planned.condition is None) == (planned.spec.if_ is None)
        assert (planned.until is None) == (planned.spec.until is None)


def test_a_stored_graph_is_still_judged_by_the_policy(compiler):
    with pytest.raises(InvalidGraphError, match="OTHER"):
        compiler.for_stored().compile(json.dumps(sending("${{ secrets.OTHER }}")))


@pytest.mark.parametrize(
    "source",
    [
        json.dumps({"tasks": [node("a", timeout=30, retry={"count": 1, "delay": 5})]}),
        graph_pb2.TaskGraph(
            nodes=[
                {"id": "a", "type": "noop", "timeout_ms": 30, "retry": {"count": 1, "delay_ms": 5}}
            ]
        ),
    ],
)
def test_sure_milliseconds_are_kept_in_a_form_that_can_be_submitted_again(compiler, source):
    printed = encode(compiler.compile(source).spec.as_document()).decode()
    assert milliseconds(compiler.compile(printed).nodes["a"].spec.timeout) == 30
    assert milliseconds(compiler.compile(printed).nodes["a"].spec.retry.delay) == 5
    extension = compiler.plan(RunSpec(compiler.read_extension(source), {}))
    assert milliseconds(extension.nodes["a"].spec.timeout) == 30


def test_a_stored_graph_with_bare_durations_is_printed_with_units(compiler):
    inner = node("g", "graph", {"graph": {"nodes": [node("b", timeout=20)]}})
    stored = compiler.for_stored().compile(json.dumps({"nodes": [node("a", timeout=30), inner]}))
    again = compiler.compile(encode(with_units(stored.spec.as_document())).decode())
    assert again.nodes["a"].spec.timeout == "30ms"
    assert again.nodes["g"].body.nodes["b"].spec.timeout == "20ms"
    assert stored.spec.graph.nodes[0].timeout == 30


def test_a_secret_in_a_sub_graphs_input_is_sent_to_the_inner_node(compiler):
    params = {"graph": {"nodes": [node("b")]}, "input": {"key": "${{ secrets.KEY }}"}}
    with pytest.raises(InvalidGraphError) as refused:
        compiler.compile(json.dumps({"nodes": [node("g", "graph", params)]}))
    assert "in the inner node" in refused.value.faults[0].hint


def test_an_extension_is_checked_against_the_earlier_nodes(compiler):
    added = compiler.read_extension(json.dumps([node("b", "value", "{{ nodes.a.output }}")]))
    with pytest.raises(InvalidGraphError, match="as written"):
        compiler.plan(RunSpec(added, {}), {"a"})


def test_a_type_can_refuse_the_cache(compiler, catalogue):
    kind = replace(catalogue["dns"], not_cached="its answers change")
    document = graph(node("a", "dns", {"name": "x"}, cache={}))
    with pytest.raises(InvalidGraphError, match="its answers change"):
        replace(compiler, catalogue={"dns": kind}).compile(json.dumps(document))


@pytest.mark.parametrize(
    "params",
    [
        {"graph": graph(node("c", "value", "${{ secrets.KEY }}"))},
        {"graph": "${{ input.name }}", "secrets": ["KEY"]},
    ],
)
def test_a_plan_lists_the_secrets_of_its_sub_graphs(plan_of, params):
    assert plan_of(after_a(node("b", "graph", params))).secrets == {"KEY"}
