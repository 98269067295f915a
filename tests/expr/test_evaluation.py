import pytest

from dagwire_server.base.limits import Limits
from dagwire_server.base.values import Json, encode
from dagwire_server.expr import EvaluationError, parse_condition
from tests.expr.scopes import LIMITS, ROOTS, Values, evaluate, failure

DATA = {"n": 2, "s": "hello", "none": None, "tags": ["a", 1], "o": {"a-b": {"c d": 3}}}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$.o.a-b['c d']", 3),
        ('$["tags"][ -1 ]', 1),
        ("[run.id, node.key]", ["r1", "k1"]),
        ("{'a': [$.n, null], \"b\": {}}", {"a": [2, None], "b": {}}),
        (r"""'it\'s "\u00e9"\n'""", 'it\'s "é"\n'),
        ("[-1.5e+2, 123456789012345678901234567890]", [-150.0, 123456789012345678901234567890]),
        ("$.missing.deeper ?? $.none ?? 'last'", "last"),
        ("[false ?? 1, 0 ?? 1, '' ?? 1]", [False, 0, ""]),
        ("length($.missing) ?? 0", 0),
        ("[length($.s), length($.tags), length($.o)]", [5, 2, 1]),
        ("to_json($.tags)", '["a",1]'),
        ("from_json('{\"a\": [1, 2]}').a[1]", 2),
        ("($.missing ?? $.tags)[*]", ["a", 1]),
        ("${{ $.n }}", 2),
    ],
)
def test_an_expression_gives_its_value(text: str, expected: Json) -> None:
    assert encode(evaluate(text, DATA)) == encode(expected)


@pytest.mark.parametrize(
    "text",
    [
        "1 == 1.0 and [1] == [1.0] and {'a': 1, 'b': 2} == {'b': 2, 'a': 1}",
        "true != 1 and 0 != false and '1' != 1 and null != false",
        "[true] != [1] and {'a': [0]} != {'a': [false]}",
        "not (1 in [true]) and not ([[1]] contains [true]) and 1 in [true, 1.0]",
        "1 < 1.5 and 2 <= 2 and 'b' > 'a' and 'a' >= 'a'",
        "$.s contains 'ell' and $.tags contains 'a' and 'a-b' in $.o",
        "$.s starts_with 'he' and $.s ends_with 'lo'",
        "$.s matches 'l+o$' and not $.s matches '^l' and 'é' matches '^.$'",
        "true or false and false",
        "not $.n == 3",
        "$.missing ?? 5 > 4",
        "!(false || false) && true",
        "true or $.missing",
        "not (false and $.missing)",
        "exists($.none) and not exists($.missing) and not exists($.s.a)",
        "exists($.tags[*]) and not exists($.tags[?@ == 'z'])",
    ],
)
def test_a_true_condition_holds(text: str) -> None:
    assert parse_condition(text, ROOTS, LIMITS).holds(Values(DATA)) is True


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("$.o.x.y != 1", '$.o.x.y is missing: $.o has the keys "a-b"'),
        ("not ($.tags[2] == 1)", "$.tags[2] is missing: $.tags is a list of length 2"),
        ("$.s[0]", "$.s is a string"),
        ("$.none['a b']", '$.none["a b"] is missing: $.none is null'),
        ("nodes.x.output.v", "nodes.x.output.v is missing: nodes.x.output is null"),
        ("$.s < 1", '"<" takes two numbers or two strings, not a string and a number at column 5'),
        ("true > 0", "not a boolean and a number"),
        ("1 in $.s", "cannot look for a number in a string"),
        ("$.n starts_with '2'", "takes two strings"),
        ("true and $.n", "a number where a boolean is needed at column 10"),
        ("length($.n) ?? 0", "length() takes a string, a list or an object, not a number"),
        ("from_json($.s)", "from_json() cannot read the text"),
    ],
)
def test_what_cannot_be_evaluated_fails_and_says_why(text: str, message: str) -> None:
    error = failure(text, DATA)
    assert message in str(error)
    assert error.reason == "EXPRESSION_ERROR"


def test_a_condition_must_give_a_boolean() -> None:
    with pytest.raises(EvaluationError, match="a number"):
        parse_condition("$", ROOTS, LIMITS).holds(Values(1))


def test_a_node_lacks_the_fields_that_are_null() -> None:
    nodes = {"a": {"status": "completed", "output": 0}, "b": {"status": "skipped"}}
    text = "[exists(nodes.a.output), exists(nodes.a.error), exists(nodes.b.output)]"
    assert evaluate(text, nodes=nodes) == [True, False, False]


def test_a_bare_node_is_all_its_fields() -> None:
    node = {"output": 1, "status": "completed", "error": None, "metadata": {}, "failures": []}
    assert evaluate("nodes['a b']", nodes={"a b": node}) == node


def test_the_list_of_keys_is_bounded() -> None:
    message = str(failure("$.x", {f"{n}{'k' * 1000}": n for n in range(1000)}))
    assert message.endswith("and 980 more")
    assert len(message) < 2500


@pytest.mark.parametrize(
    "text",
    [
        "secrets.TEXT.x",
        "secrets.TEXT < 1",
        "secrets.OTHER",
        "from_json(secrets.TEXT)",
        "from_json(secrets.JSON).x",
        "'a' matches secrets.TEXT",
    ],
)
def test_no_message_shows_a_secret(text: str) -> None:
    error = failure(text, secrets={"TEXT": "(hunter2", "JSON": '{"hunter2": 1}'})
    assert "hunter2" not in str(error)


def test_patterns_match_in_linear_time() -> None:
    assert evaluate("$ matches '^(a+)+$'", "a" * 100_000 + "b") is False


def test_a_bad_pattern_writes_nothing_to_stderr(capfd: pytest.CaptureFixture[str]) -> None:
    assert "not valid RE2" in str(failure("'a' matches $", "(?<=never seen before"))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("text", "dollar"),
    [
        ("to_json(" * 40 + "$" + ")" * 40, '"'),
        ("length([" + "$, " * 50 + "$])", "x" * 100),
        ("length({'a': $, 'b': $})", "x" * 600),
        (" and ".join(["to_json($) != ''"] * 10), "x" * 900),
        ("from_json($)", "[" * 201 + "]" * 201),
    ],
)
def test_a_value_that_outgrows_the_limits_is_stopped(text: str, dollar: Json) -> None:
    error = failure(text, dollar, Limits(value_bytes=1000))
    assert error.reason == "LIMIT_EXCEEDED"
    assert "over the limit of" in str(error)


def test_json_text_of_any_depth_is_survived() -> None:
    assert failure("from_json($)", "[" * 100_000).reason == "LIMIT_EXCEEDED"


def test_invalid_unicode_in_the_data_is_an_evaluation_error() -> None:
    assert "invalid Unicode" in str(failure("to_json($)", "\ud800"))
