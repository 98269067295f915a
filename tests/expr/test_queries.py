import pytest

from dagwire_server.limits import Limits
from dagwire_server.values import Json, encode
from tests.expr.scopes import evaluate, failure

DATA = {
    "min": 1,
    "text": "abc",
    "items": [{"n": 1, "a-b": "xy"}, {"n": 2, "a-b": "y]"}, {"n": True}, {"deep": {"n": 4}}],
    "mixed": [0, False, None, "", [1], [True]],
}


def nested(depth: int) -> Json:
    value: Json = 0
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$.items[*].n", [1, 2, True]),
        ("$.items[*].a-b", ["xy", "y]"]),
        ("$..n", [1, 2, True, 4]),
        ("$.items[1::-1].n", [2, 1]),
        ("$.items[::0]", []),
        ("$.items[0, -3, 9].n", [1, 2]),
        ("$.items[?@.n > $.min].n", [2]),
        ("$.items[?@.n <= 1.5].n", [1]),
        ("$.items[?@.a-b == 'y]' || @.deep]..n", [2, 4]),
        ("$.items[?!@.n && count(@..*) == 2].deep.n", [4]),
        ("$.items[?value(@..n) == 4].deep.n", [4]),
        ("$.items[?match(@.a-b, 'y.')].n", [2]),
        ("$.items[?search(@.a-b, 'y')].n", [1, 2]),
        ("$.items[?@.x == @.y].n", [1, 2, True]),
        ("$.mixed[?@]", DATA["mixed"]),
        ("$.mixed[?@ == null]", [None]),
        ("$.mixed[?@ == $.mixed[4]]", [[1]]),
        ("$.mixed[?length(@) == 0]", [""]),
        ("$.text[0:2]", []),
        ("$.missing[*]", []),
    ],
)
def test_a_path_that_may_select_many_gives_a_list(text: str, expected: Json) -> None:
    assert encode(evaluate(text, DATA)) == encode(expected)


def test_a_string_is_never_read_as_json() -> None:
    assert evaluate("$[*]", "[1, 2]") == []
    assert evaluate("input[?@ == $]", "1", input=[1, "1"]) == ["1"]


def test_dollar_in_a_filter_is_the_same_as_outside() -> None:
    nodes = {"a": {"output": [1, 2, 3]}}
    assert evaluate("nodes.a.output[?@ > $.min]", {"min": 1}, nodes=nodes) == [2, 3]


def test_a_filter_compares_large_integers_exactly() -> None:
    assert evaluate(f"$[?@ == {2**63 + 1}]", [2**63, 2**63 + 1]) == [2**63 + 1]


def test_descent_reaches_the_deepest_value() -> None:
    assert evaluate("$..[?@ == 0]", nested(200)) == [0]


@pytest.mark.parametrize("text", ["$..*..*..*..*", "$[?count(@..*..*..*..*) > 0]"])
def test_a_path_that_explodes_is_stopped(text: str) -> None:
    error = failure(text, nested(200))
    assert error.reason == "LIMIT_EXCEEDED"
    assert "over the limit of 2,000,000" in str(error)


@pytest.mark.parametrize("test", ["search($.text, 'y')", "&&".join(["1==1"] * 30)])
def test_a_costly_filter_over_many_members_is_stopped(test: str) -> None:
    data = {"items": [0] * 100_000, "text": "x" * 1_000_000}
    assert failure(f"$.items[?{test}]", data).reason == "LIMIT_EXCEEDED"


def test_a_result_is_limited_in_size() -> None:
    error = failure("$[0, 0, 0]", ["x" * 400], Limits(value_bytes=1000))
    assert "1,210, over the limit of 1,000 (value_bytes)" in str(error)
