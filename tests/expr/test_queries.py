import pytest

from dagwire_server.base.limits import Limits
from dagwire_server.base.values import Json, encode
from dagwire_server.expr import EvaluationError, parse_expression
from tests.expr.scopes import ROOTS, Values, evaluate, failure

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
        ("$.mixed[?count(@) > 0]", DATA["mixed"]),
        ("$.mixed[?@ == null]", [None]),
        ("$.mixed[?@ == $.mixed[4]]", [[1]]),
        ("$.mixed[?length(@) == 0]", [""]),
        ("$.missing[*] ?? []", []),
    ],
)
def test_a_path_that_may_select_many_gives_a_list(text: str, expected: Json) -> None:
    assert encode(evaluate(text, DATA)) == encode(expected)


def test_a_string_is_never_read_as_json() -> None:
    assert "from_json" in str(failure("$[*]", "[1, 2]"))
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


ROWS = {
    "xs": [
        {"id": 1, "ok": True, "tags": ["a"], "note": "n", "price": 5, "error": None},
        {"id": 2, "ok": False, "tags": [], "price": "12", "error": "e"},
    ],
    "none": [],
    "nulls": [None, None],
    "grid": [[1, 2], [3]],
    "text": "hunter2",
    "json": '{"hunter2": 1}',
    "two": 2,
}


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("$.xs[?@.ok]", "`@.ok == true`"),
        ("$.xs[?!@.ok] ?? []", "`@.ok == true`"),
        ("$.xs[?@.error && @.id > 0]", "`count(@.error) > 0 && @.error != null`"),
        ("exists($.xs[?@.tags])", "`count(@.tags) > 0`"),
        ("$.xs[*].idd", 'did you mean "id"'),
        ("$.xs[*].other", 'has the keys "id"'),
        ("$..idd", 'did you mean "id"'),
        ("$.xs[?@.idd == 2]", 'did you mean "id"'),
        ("$.xs[?@.idd != 2] ?? []", 'did you mean "id"'),
        ("$.xss[*].id", "$.xss is missing"),
        ("$.nulls[0][*]", "`?? []`"),
        ("$.xs.length ?? 0", "`length($.xs)`"),
        ("$.none.size ?? 0", "`length($.none)`"),
        ("$.text.length ?? 0", "`length($.text)`"),
        ("$.xs.id ?? 0", "`$.xs[*].id`"),
        ("$.xs.0 ?? 0", "`$.xs[0]`"),
        ("$.json.a ?? 0", "`from_json($.json).a`"),
        ("$.xs[?@.tags.length > 0] ?? []", "`length("),
        ("$.text[0:5] ?? []", "text cannot be cut"),
        ("$.text[0] ?? 'x'", "text cannot be cut"),
        ("exists($.text[-1])", "text cannot be cut"),
        ("$.xs[*].id contains '2'", "write a number or a boolean bare"),
        ("'2' in ($.xs[*].id ?? [])", "write a number or a boolean bare"),
        ("$.xs[*].tags contains 'a'", "add `[*]`"),
        ("$.two[*]", "a list or an object"),
        ("$.xs[?@.id == 2][0].id", "`(xs[?@.id == 2])[0].id`"),
        ("$.xs[?@.id == 2].id == 2", "`query contains value`"),
        ("$.two != $.xs[?@.id == 2].id", "`query contains value`"),
        ("$.xs[?@.id == 2].id in [1, 2]", "`query contains value`"),
        ("$.xs[?@.id > '1']", "write a number or a boolean bare"),
        ("$.xs[?@.id == '2']", "write a number or a boolean bare"),
        ("$.xs[?@.ok != 'true']", "write a number or a boolean bare"),
        ("$.xs[?@.price > 1]", "a string with a number"),
        ("$.xs[?@.tags == 'a']", "to look inside a list"),
        ("$.xs[?match(@.id, '1')]", "match() takes a string"),
        ("$.xs[?length(@.id) > 0]", "length() takes"),
        ("$.xs[?search(@.note, $.json)] == $.xs[?search(@.note, $.bad)]", "invalid"),
    ],
)
def test_a_query_that_misreads_its_data_fails_and_shows_what_to_write(text, advice) -> None:
    message = str(failure(text, ROWS | {"bad": "(hunter2"}))
    assert advice in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$.none[*].id", []),
        ("$.none[?@.ok]", []),
        ("$.nulls[*].id", []),
        ("$.xs[*].note", ["n"]),
        ("$.xs[*].tags[0]", ["a"]),
        ("$.xs[?@.note].id", [1]),
        ("$.xs[?@.absent].id", []),
        ("$.xs[?@.ok && @.id == 1].id", [1]),
        ("$.xs[?@.ok == true].id", [1]),
        ("$.xs[?@.error == 'e'].id", [2]),
        ("$.xs[?@.deleted != true].id", [1, 2]),
        ("$.xs[?@.id == 9].idd", []),
        ("$.xs[?@.tags[?@ == 'a']].id", [1]),
        ("$.xs[*].other ?? []", []),
        ("$..other", []),
        ("$.grid[?@[0] == 1][1]", [2]),
        ("($.xs[?@.id == 2])[0].id", 2),
        ("($.xs[?@.id == 9])[0].id ?? 0", 0),
        ("$.xs[*].id == [1, 2] and $.xs[*].id contains 2", True),
        ("$.xs[*].id contains 3 or null in $.xs[*].id or $.xs[*].price contains '5'", False),
        ("$.none[*] contains 1 or $.nulls[*] contains 1", False),
        ("$.xs[*].tags[*] contains 'a'", True),
        ("$.xs[?count(@.error) > 0 && @.error != null].id", [2]),
        ("$.xs[?count(@.note) > 0 && @.note != null].id", [1]),
        ("$.text.message ?? $.xs.items ?? 0", 0),
    ],
)
def test_empty_lists_and_optional_members_are_no_mistake(text: str, expected: Json) -> None:
    assert encode(evaluate(text, ROWS)) == encode(expected)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("a.b", ["a.b", "a\u2028b", "a😀b"]),
        (r"a\.b", ["a.b"]),
        ("a[.]b", ["a.b"]),
        (r"a[\].]b", ["a.b"]),
        (r"a[^.\n\p{So}\p{Zl}]b", ["a\rb"]),
        (r"[a].\\?b", ["a.b", "a\u2028b", "a😀b"]),
    ],
)
@pytest.mark.parametrize("function", ["match", "search"])
def test_a_dot_in_a_filter_matches_no_line_ending(function, pattern, expected) -> None:
    texts = ["a.b", "a\rb", "a\nb", "a\u2028b", "a😀b"]
    assert evaluate(f"input[?{function}(@, $)]", pattern, input=texts) == expected


@pytest.mark.parametrize("text", ["nodes.a.output ?? 1", "exists(nodes.a.output[*])"])
def test_no_guard_absorbs_the_refusal_of_a_scope(text: str) -> None:
    class Refusing(Values):
        def node_field(self, node_id: str, field: str) -> Json:
            raise EvaluationError("it is gone")

    with pytest.raises(EvaluationError, match="it is gone"):
        parse_expression(text, ROOTS, Limits()).evaluate(Refusing())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$.xs[?@.ok].id", [1, 2]),
        ("[$.xs[*].idd, $.xss[*], $.text[0:5], $.xs[?@.id > '1']]", [[], [], [], []]),
        ("$.xs.length ?? 0", 0),
        ("$.text[0] ?? 'x'", "x"),
        ("$.xs[*].id contains '2' or '2' in $.xs[*].id", False),
        ("$.xs[?@.id == 2].id == 2", False),
    ],
)
def test_a_run_of_the_first_language_keeps_its_meaning(text: str, expected: Json) -> None:
    scope = Values(ROWS)
    scope.is_strict = False
    assert parse_expression(text, ROOTS, Limits()).evaluate(scope) == expected
