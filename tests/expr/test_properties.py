import json
from contextlib import suppress

import jsonpath
from hypothesis import given, settings
from hypothesis import strategies as st

from dagwire_server.base.values import Json, encode
from dagwire_server.expr import EvaluationError, ExpressionSyntaxError, compile_template
from tests.expr.scopes import LIMITS, ROOTS, Values, evaluate, json_values

quick = settings(derandomize=True, database=None, deadline=None, max_examples=200)

FRAGMENTS = [
    *("$", "@", "input", "nodes.a", "secrets.a", "run", ".a", ".output", "..", ".*", "[0]", "$[?"),
    *("==", "<", " in ", " matches ", " and ", "||", "!", "??", "exists(", "length(", "count("),
    *("'a'", "1", "1e999", "-", "true", "null", "${{", "}}", "\\", "\0", "é", "\ud800"),
    *"()[]{},:?.'\" ",
]
noise = st.lists(st.sampled_from(FRAGMENTS), max_size=10).map("".join) | st.text(max_size=10)

SEGMENTS = [".a", ".b", "[0]", "[-1]", ".*", "..a", "..*", "[0,'a']", "[?@.a]", "[?@.a<@.b]"]
segments = st.lists(st.sampled_from(SEGMENTS), max_size=3).map("".join)
BINARY = ["==", "<", "in", "contains", "matches", "starts_with", "and", "or", "??"]
UNARY = ["not ({})", "length({})", "to_json({})", "from_json({}).a", "[{}]", "exists(({}).a)"]
well_formed = st.recursive(
    segments.map("${}".format) | st.sampled_from(["1", "'a'", "true", "null"]),
    lambda operands: (
        st.builds("({}) {} ({})".format, operands, st.sampled_from(BINARY), operands)
        | st.builds(str.format, st.sampled_from(UNARY), operands)
    ),
    max_leaves=4,
)


@settings(quick, max_examples=600)
@given(noise | noise.map("$[?{}]".format) | well_formed, json_values)
def test_any_text_on_any_data_gives_json_or_one_of_the_two_errors(text: str, data: Json) -> None:
    try:
        value = evaluate(text, data, input=data)
    except ExpressionSyntaxError as error:
        assert encode(error.message) and encode(error.hint)
        assert "column" in error.message
    except EvaluationError as error:
        assert error.reason == "EXPRESSION_ERROR"
    else:
        assert json.loads(encode(value)) == value


@quick
@given(noise, noise)
def test_any_template_compiles_and_places_its_faults(inside: str, after: str) -> None:
    template = compile_template({"a": "${{" + inside + "}}" + after}, ROOTS, LIMITS)
    assert template.placeholders == {("a",)}
    assert all(error.location == ("a",) for error in template.errors)


@quick
@given(json_values, st.booleans())
def test_any_json_is_a_literal_for_itself(value: Json, ascii_only: bool) -> None:
    source = json.dumps(value, ensure_ascii=ascii_only)
    rendered = compile_template("${{" + source + "}}", ROOTS, LIMITS).render(Values())
    assert encode(rendered) == encode(value)


@quick
@given(segments, segments, json_values)
def test_paths_agree_with_python_jsonpath(before: str, after: str, data: Json) -> None:
    path = f"${before}[*]{after}"
    expected = jsonpath.findall(path, [data, {"a": data}], strict=True)
    with suppress(EvaluationError):  # A query that fits none of the data has no result.
        assert encode(evaluate(path, [data, {"a": data}])) == encode(expected)
