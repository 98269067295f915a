import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from dagwire_server.expr import ExpressionSyntaxError, Reads, parse_condition, parse_expression
from tests.expr.scopes import LIMITS, ROOTS, evaluate, refusal


@pytest.mark.parametrize(
    ("text", "message", "hint"),
    [
        ("", "empty", "leave it out"),
        ("$.a == True", 'unknown name "True" at column 8', "write `true`"),
        ("yes", 'unknown name "yes"', "write `true`"),
        ("$.a == None", "unknown name", "write `null`"),
        ("$.a == high", "unknown name", "text needs quotes: 'high'"),
        ("$.a = 1", 'unexpected "=" at column 5', "write `==`"),
        ("$.a === 1", 'unexpected "==="', "write `==`"),
        ("$.a + 1", 'unexpected "+"', "no arithmetic"),
        ("$.a == 'x", "column 8", "close the string"),
        ("$.a ==", "unexpected end at column 7", "after `==`"),
        ("($.a", "unexpected end", "close every"),
        ("$.a[0", 'unclosed "["', "close it"),
        ("$.a.", "a name must follow", ".name"),
        ("1 < $.a < 3", "column 9", "join comparisons"),
        ("$.a not in [1]", 'unexpected "not"', "not (a in b)"),
        ("$.a AND $.b", 'unexpected "AND"', "did you mean `and`"),
        ("$.a.startswith('x')", 'unexpected "("', "no methods"),
        ("contains($.a, 'x')", "column 1", "`a contains b`"),
        ("${{ $.a }} == 1", 'unexpected "${{"', "bare"),
        ("inputs.a", 'unknown name "inputs"', "did you mean `input`"),
        ("len($.a)", 'unknown function "len"', "did you mean `length`"),
        ("fromJSON($.a)", "unknown function", "did you mean `from_json`"),
        ("length($.a, 1)", "takes one argument", "length("),
        ("exists(1)", "takes a path", "exists("),
        ("nodes.a.outputs.v", 'unknown node field "outputs"', "did you mean `output`"),
        ("nodes.a.stdout", "unknown node field", "`output.stdout`"),
        ("b.output.v", 'unknown name "b"', "write `nodes.b.output`"),
        ("steps.b.status", 'unknown name "steps"', "write `nodes.b.status`"),
        ("nodes.a.status == 'success'", 'fits "success" at column 19', "mean `completed`"),
        ("'failure' != nodes['a'].status", 'no status fits "failure"', "mean `failed`"),
        ("nodes.a.status in ['failed', 'canceled']", '"canceled"', "mean `cancelled`"),
        ("['FAILED'] contains nodes.a.status", '"FAILED"', "mean `failed`"),
        ("nodes.a.status starts_with 'succ'", '"succ"', "the statuses are completed, failed"),
        ("nodes.a.status == 200", "a status is never 200", "nodes.ID.output"),
        ("nodes.a.status != ['failed']", "never a list", "the statuses are"),
        ("node.a.output", 'only the field "key"', "nodes.ID.output"),
        ("run.*", 'only the field "id"', "run.id"),
        ("007", "invalid number", "as JSON does"),
        ("1e999", "invalid number", "as JSON does"),
        (r"$.a matches '\d'", "invalid escape", r"'\\d+'"),
        ("$.a matches '(?=x)'", "invalid pattern", "RE2"),
        ("$[?match(@, '(')]", "invalid pattern", "RE2"),
        ("$[?@.a = 1]", "invalid path", "RFC 9535"),
        ("$.a[input.i]", "invalid path", "no other path"),
        ("{'a': 1, 'a': 2}", 'repeated key "a"', "keep one"),
        ("$.a == 'x' or 'y'", "a string where a boolean is needed at column 15", "compare"),
        ("'\ud800'", "invalid Unicode", "remove"),
    ],
)
def test_a_mistake_is_refused_with_its_repair(text: str, message: str, hint: str) -> None:
    error = refusal(text)
    assert message in error.message
    assert hint in error.hint
    assert (error.reason, error.location) == ("INVALID_EXPRESSION", ())


@pytest.mark.parametrize(
    "text",
    [
        "nodes.a.status in ['completed', 'failed', 'skipped', 'cancelled', input.other]",
        "nodes.a.status matches '^(failed|skipped)$'",
        "nodes.a.status in 'failed or skipped'",
        "nodes.a.status == nodes.b.status",
        "nodes.a.output.status == 'success'",
    ],
)
def test_a_comparison_that_a_status_can_satisfy_is_accepted(text: str) -> None:
    assert "a" in parse_condition(text, ROOTS, LIMITS).reads.nodes


@pytest.mark.parametrize("text", ["$.a", "secrets.A", "input.a[?@ == $.b]"])
def test_a_root_is_refused_outside_its_place(text: str) -> None:
    error = refusal(text, frozenset({"input", "nodes"}))
    assert "is not available here" in error.message
    assert "the roots here are input, nodes" in error.hint


@pytest.mark.parametrize("root", ["nodes", "secrets"])
@pytest.mark.parametrize("rest", ["", ".*", "..a", "[0]", "['a','b']", "[?@.a]"])
def test_nodes_and_secrets_are_read_only_by_name(root: str, rest: str) -> None:
    assert "must be followed by one name" in refusal(root + rest).message


@pytest.mark.parametrize(
    "text", ["'yes'", "1", "null", "length($)", "[true]", "$[*]", "nodes.a.status", "run.id"]
)
def test_a_condition_that_is_never_a_boolean_is_refused(text: str) -> None:
    with pytest.raises(ExpressionSyntaxError, match="where a boolean is needed"):
        parse_condition(text, ROOTS, LIMITS)


@pytest.mark.parametrize(
    ("text", "nodes", "needs"),
    [
        ("nodes.a.output.v == nodes['b'].status", "ab", "a"),
        ("[nodes.a, nodes.b.*, nodes.c..v, nodes.d.error, nodes.e.metadata]", "abcde", "abc"),
        ("nodes.a.output ?? nodes.b.output ?? nodes.c.output", "abc", "c"),
        ("length(nodes.a.output.v) ?? 0", "a", ""),
        ("nodes.a.output.v > 1 or not exists(nodes.a.output)", "a", ""),
        ("exists(nodes.a.error) or nodes.a.output", "a", "a"),
    ],
)
def test_an_expression_needs_the_outputs_whose_absence_it_does_not_expect(
    text: str, nodes: str, needs: str
) -> None:
    assert parse_expression(text, ROOTS, LIMITS).reads == Reads(frozenset(nodes), frozenset(needs))


def test_reads_list_secrets() -> None:
    text = "[input.a, secrets.S ?? '']"
    reads = parse_expression(text, ROOTS, LIMITS).reads
    assert reads == Reads(secrets=frozenset("S"))


def test_reads_unite() -> None:
    a, b = frozenset("a"), frozenset("b")
    assert Reads.union([Reads(a, a, a), Reads(b, b, b)]) == Reads(a | b, a | b, a | b)


def test_an_expression_is_limited_in_bytes() -> None:
    error = refusal(f"'{'é' * 4096}'")
    assert error.reason == "LIMIT_EXCEEDED"
    assert "8,194, over the limit of 8,192 (expression_bytes)" in error.message


@pytest.mark.parametrize(
    "text", ["(" * 4000 + "true" + ")" * 4000, "$ and " * 1300 + "$", "null??" * 1300 + "$"]
)
def test_long_chains_and_parentheses_evaluate(text: str) -> None:
    assert evaluate(text, True) is True


@pytest.mark.parametrize(
    "text",
    [
        "!" * 8000 + "true",
        "[" * 4000 + "]" * 4000,
        "$" + "[?@" * 2000 + "]" * 2000,
        "$" + "[?@" * 40 + "]" * 40,
        "$[?" + "@&&" * 2000 + "@]",
    ],
)
def test_deep_nesting_is_refused(text: str) -> None:
    assert "less nesting" in refusal(text).hint


def test_threads_parse_side_by_side() -> None:
    texts = [f"[{'$[?@ > 0], ' * (n % 50)}{n}]" for n in range(200)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda text: evaluate(text, [1]), texts))
    assert results == [[[1]] * (n % 50) + [n] for n in range(200)]


def test_each_library_is_imported_by_the_first_expression_that_needs_it() -> None:
    program = """
import sys
from dagwire_server.expr import compile_template
from dagwire_server.base.limits import Limits
for text in ["plain", "${{ $.a }}", "${{ $.* }}", "${{ $ matches 'a' }}"]:
    compile_template(text, frozenset("$"), Limits())
    print(*(name for name in ("lark", "jsonpath", "re2") if name in sys.modules))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.splitlines() == ["", "lark", "lark jsonpath", "lark jsonpath re2"]
