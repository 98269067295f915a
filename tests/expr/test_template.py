import copy
import tracemalloc

import pytest

from dagwire_server.base.limits import MIB, Limits
from dagwire_server.base.values import Json
from dagwire_server.expr import EvaluationError, compile_template, may_hold_templates
from tests.expr.scopes import LIMITS, ROOTS, Values

SCOPE = Values(
    input={"n": 1, "s": "a b/é", "o": {"k": [None]}, "again": "${{ input.n }}", "base": "http://h"},
    nodes={"a": {"output": 5}, "b": {"status": "skipped"}},
)


def render(value: Json, **options: frozenset[str]) -> Json:
    template = compile_template(value, ROOTS, LIMITS, **options)
    assert template.errors == []
    return template.render(SCOPE)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("${{ input.o }}", {"k": [None]}),
        ("${{input.n}} ", "1 "),
        ("${{ input.s }}: ${{ input.o }}${{ true }}", 'a b/é: {"k":[null]}true'),
        ("${{ input.again }}", "${{ input.n }}"),
        ("$${{ input.n }} is ${{ input.n }} $${{", "${{ input.n }} is 1 ${{"),
        ("${{ '}} $${{' }}}}", "}} $${{}}"),
        ("${{ {'a': {'b': 1}}}}", {"a": {"b": 1}}),
        ({"$literal": {"${{": ["${{ x }}", "$${{"]}}, {"${{": ["${{ x }}", "$${{"]}),
        ({"$${{": [0, {"a": "${{ nodes.a.output }}"}]}, {"${{": [0, {"a": 5}]}),
        ("${HOME} {{ x }} it's", "${HOME} {{ x }} it's"),
    ],
)
def test_a_template_is_filled_in(value: Json, expected: Json) -> None:
    assert render(value) == expected


def test_a_value_inside_a_url_is_encoded_unless_it_begins_it() -> None:
    text = "${{ input.base }}/${{ input.s }}"
    value = {"url": text, "body": {"url": text}, "proxy": "/${{ input.base }}"}
    assert render(value, url_keys=frozenset({"url", "proxy"})) == {
        "url": "http://h/a%20b%2F%C3%A9",
        "body": {"url": "http://h/a b/é"},
        "proxy": "/http%3A%2F%2Fh",
    }


def test_the_skeleton_keeps_the_placeholders_and_resolves_the_rest() -> None:
    value = {"a": ["$${{", "x ${{ input.n }}"], "b": {"$literal": "${{ y }}"}}
    original = copy.deepcopy(value)
    template = compile_template(value, ROOTS, LIMITS)
    template.render(SCOPE)
    assert template.skeleton == {"a": ["${{", "x ${{ input.n }}"], "b": "${{ y }}"}
    assert template.placeholders == {("a", 1)}
    assert value == original


def test_one_expression_does_not_excuse_what_another_needs() -> None:
    value = ["${{ nodes.a.output ?? 1 }} ${{ nodes.a.output }}", "${{ nodes.b.output ?? 1 }}"]
    reads = compile_template(value, ROOTS, LIMITS).reads
    assert (reads.nodes, reads.needs) == ({"a", "b"}, {"a"})


def test_a_string_that_needs_an_absent_node_is_null() -> None:
    value = ["${{ nodes.b.output.v }}", "x${{ nodes.b.output.v }}", "${{ nodes.b.status }}"]
    rendered = compile_template(value, ROOTS, LIMITS).render(SCOPE, frozenset("b"))
    assert rendered == [None, None, "skipped"]


def test_every_fault_is_reported_with_its_place() -> None:
    value = {
        "a": ["${{ True }} ${{ }}", "${{ input.n }"],
        "${{ input.n }}": 1,
        "b": {"$literal": 1, "c": 2},
    }
    template = compile_template(value, ROOTS, LIMITS)
    assert {(error.location, error.message.split(" at ")[0]) for error in template.errors} == {
        (("a", 0), 'unknown name "True"'),
        (("a", 0), "the expression is empty"),
        (("a", 1), 'unclosed "${{"'),
        (("${{ input.n }}",), 'the key "${{ input.n }}" holds a template'),
        (("b",), '"$literal" must be the only key of its object'),
    }
    assert template.placeholders == {("a", 0), ("a", 1)}


@pytest.mark.parametrize(("depth", "reasons"), [(200, []), (5000, ["LIMIT_EXCEEDED"])])
def test_compiling_never_raises_however_deep_the_value(depth: int, reasons: list[str]) -> None:
    value: Json = "${{ input.n }}"
    for _ in range(depth):
        value = {"a": value}
    assert [error.reason for error in compile_template(value, ROOTS, LIMITS).errors] == reasons


@pytest.mark.parametrize("value", [["${{ $ }}"] * 5000, "${{ [$] }}" * 5000])
def test_a_value_repeated_past_the_limit_costs_no_memory(value: Json) -> None:
    template = compile_template(value, ROOTS, Limits(value_bytes=4 * MIB))
    scope = Values("x" * MIB)
    tracemalloc.start()
    try:
        with pytest.raises(EvaluationError, match="over the limit of 4,194,304") as caught:
            template.render(scope)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert caught.value.reason == "LIMIT_EXCEEDED"
    assert peak < 16 * MIB


@pytest.mark.parametrize("text", [b'"${{ a }}"', b'{"$literal":1}', rb'"\u0024{{ a }}"'])
def test_the_glance_misses_no_spelling(text: bytes) -> None:
    assert may_hold_templates(text)


def test_the_glance_passes_over_plain_values() -> None:
    assert not may_hold_templates(b'{"a":{"b":"${HOME}"}}')


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${{ nodes.ran.output ?? nodes.b.output }}", [1]),
        ("${{ nodes.a.output[*] ?? nodes.ran.output[*] ?? nodes.b.output[*] }}", [1]),
        ("is ${{ (nodes.ran.output ?? (nodes.a.output ?? nodes.b.output))[0] }}", "is 1"),
        ("${{ input.given ?? nodes.b.output }}", 2),
        ("${{ input.other ?? nodes.b.output.x }}", None),
        ("is ${{ nodes.a.output ?? nodes.b.output }}", None),
        ("${{ nodes.ran.output ?? nodes.b.output }} and ${{ nodes.b.output }}", None),
        ("${{ [nodes.b.output, nodes.ran.output ?? nodes.b.output] }}", None),
    ],
)
def test_an_absent_node_is_not_needed_where_an_alternative_is_there(text, expected) -> None:
    scope = Values(nodes={"ran": {"status": "completed", "output": [1]}}, input={"given": 2})
    assert compile_template(text, ROOTS, LIMITS).render(scope, frozenset("ab")) == expected
