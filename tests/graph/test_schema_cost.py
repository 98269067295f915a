import pytest

from dagwire_server.graph.json_schema import InvalidSchemaError, Schema


def keywords(schema, value):
    return [each.keyword for each in Schema(schema, from_plan=True).mismatches(value)]


@pytest.mark.parametrize(
    "item",
    [
        {"allOf": [{"minimum": -n} for n in range(3000)]},
        {"allOf": [{"multipleOf": 0.5} for _ in range(10)]},
        {"enum": [*([n] for n in range(3000)), 1]},
    ],
)
def test_a_check_that_would_take_too_long_is_refused(item):
    schema = {"properties": {"a": {"items": item}}}
    assert keywords(schema, {"a": [1] * 10}) == []
    assert keywords(schema, {"a": [1] * 100_000}) == ["cost"]


def test_a_wide_schema_costs_nothing_where_it_does_not_apply():
    wide = {"anyOf": [{"const": n} for n in range(3000)]}
    schema = {"properties": {"kind": wide, "data": {"items": {"type": "integer"}}}}
    assert keywords(schema, {"kind": 5, "data": [1] * 100_000}) == []
    assert keywords(schema, {"kind": 5, "data": [*[1] * 100_000, "x"]}) != []


def test_patterns_that_are_slow_to_compile_are_refused():
    with pytest.raises(InvalidSchemaError, match="states"):
        Schema({"allOf": [{"pattern": r"\p{L}{100}"} for _ in range(20)]}, from_plan=True)
    assert keywords({"pattern": r"^([a-z]{1,63}\.){1,8}[a-z]{2,6}$"}, "a.test") == []
