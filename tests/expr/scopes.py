"""A scope over plain values, and the short ways in which these tests use the language."""

from typing import Any

import pytest
from hypothesis import strategies as st

from dagwire_server.base.limits import Limits
from dagwire_server.base.values import Json
from dagwire_server.expr import EvaluationError, ExpressionSyntaxError, parse_expression

ROOTS = frozenset({"$", "nodes", "input", "run", "node", "secrets"})
LIMITS = Limits()

json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=6),
    lambda members: (
        st.lists(members, max_size=3) | st.dictionaries(st.sampled_from("abc"), members)
    ),
    max_leaves=8,
)


class Values:
    is_strict, hides_secrets = True, False

    def __init__(self, dollar: Json = None, **roots: Json) -> None:
        self._roots = {
            "$": dollar,
            "input": {},
            "nodes": {},
            "secrets": {},
            "run": {"id": "r1"},
            "node": {"key": "k1"},
            **roots,
        }

    def root(self, name: str) -> Json:
        assert name != "nodes"
        return self._roots[name]

    def node_field(self, node_id: str, field: str) -> Json:
        return self._roots["nodes"].get(node_id, {}).get(field)


def evaluate(text: str, dollar: Json = None, limits: Limits = LIMITS, **roots: Json) -> Json:
    return parse_expression(text, ROOTS, limits).evaluate(Values(dollar, **roots))


def failure(text: str, *args: Any, **kwargs: Any) -> EvaluationError:
    with pytest.raises(EvaluationError) as caught:
        evaluate(text, *args, **kwargs)
    return caught.value


def refusal(text: str, roots: frozenset[str] = ROOTS) -> ExpressionSyntaxError:
    with pytest.raises(ExpressionSyntaxError) as caught:
        parse_expression(text, roots, LIMITS)
    return caught.value
