"""One expression, ready to evaluate."""

from dataclasses import dataclass, field
from functools import lru_cache

from dagwire_server.expr.budget import Budget, Evaluator
from dagwire_server.expr.compiler import compile_text
from dagwire_server.expr.errors import EvaluationError, ExpressionSyntaxError, SourceError, kind_of
from dagwire_server.expr.scope import Reads, Scope
from dagwire_server.expr.tokens import template_end
from dagwire_server.limits import Limits, over_limit
from dagwire_server.values import Json, quote

_CACHED_EXPRESSIONS = 8192
_CACHED_EXPRESSION_BYTES = 256


@dataclass(frozen=True, slots=True, eq=False)
class Expression:
    text: str
    reads: Reads
    evaluator: Evaluator = field(repr=False)
    limits: Limits = field(repr=False)

    def evaluate(self, scope: Scope) -> Json:
        return guarded(self.evaluator, scope, self.limits)

    def holds(self, scope: Scope) -> bool:
        value = guarded(self.evaluator, scope, self.limits)
        if isinstance(value, bool):
            return value
        raise EvaluationError(f"{quote(self.text)} gives {kind_of(value)}, not a boolean")


def guarded(evaluator: Evaluator, scope: Scope, limits: Limits) -> Json:
    """Evaluate on a new budget, and fail only with `EvaluationError`."""
    try:
        return evaluator(scope, Budget(limits))
    except RecursionError:
        raise EvaluationError("a value is nested too deeply to compare or to write") from None
    except ValueError:
        raise EvaluationError("a value holds invalid Unicode or too long a number") from None


def parse_expression(text: str, roots: frozenset[str], limits: Limits) -> Expression:
    """Read an expression whose paths may start at `roots`. It may be wrapped in one `${{ }}`."""
    return _parse(text, roots, limits, condition=False)


def parse_condition(text: str, roots: frozenset[str], limits: Limits) -> Expression:
    """Like `parse_expression`, and refuses what can never be a boolean."""
    return _parse(text, roots, limits, condition=True)


def _parse(text: str, roots: frozenset[str], limits: Limits, condition: bool) -> Expression:
    try:
        size = len(text.encode())
    except UnicodeEncodeError as error:
        raise SourceError("invalid Unicode", error.start, "remove it").within(text) from None
    if size > limits.expression_bytes:
        raise ExpressionSyntaxError(
            over_limit(
                "the size of the expression", size, limits.expression_bytes, "expression_bytes"
            ),
            "move long data to the graph's `input`, and name it in the expression",
            "LIMIT_EXCEEDED",
        )
    build = _build_cached if size <= _CACHED_EXPRESSION_BYTES else _build
    return build(text, roots, limits, condition)


def _build(text: str, roots: frozenset[str], limits: Limits, condition: bool) -> Expression:
    bare = text.strip()
    is_wrapped = bare.startswith("${{") and template_end(bare, 3) == len(bare) - 2
    source = bare[3:-2].strip() if is_wrapped else text
    try:
        evaluator, reads = compile_text(source, roots, condition)
    except SourceError as error:
        raise error.within(source) from None
    return Expression(text, reads, evaluator, limits)


_build_cached = lru_cache(_CACHED_EXPRESSIONS)(_build)
