"""One expression, ready to evaluate."""

from dataclasses import dataclass, field
from functools import lru_cache

from dagwire_server.base.limits import Limits, over_limit
from dagwire_server.base.values import Json, quote
from dagwire_server.expr.budget import Evaluator, guarded
from dagwire_server.expr.compiler import compile_text
from dagwire_server.expr.errors import EvaluationError, ExpressionSyntaxError, SourceError, kind_of
from dagwire_server.expr.scope import Reads, Scope
from dagwire_server.expr.tokens import is_one_template

_CACHED_EXPRESSIONS = 8192
_CACHED_EXPRESSION_BYTES = 256


@dataclass(frozen=True, slots=True, eq=False)
class Expression:
    text: str
    reads: Reads
    evaluator: Evaluator = field(repr=False)
    limits: Limits = field(repr=False)
    pitfalls: tuple[ExpressionSyntaxError, ...]
    """What does not mean what it appears to. A new graph is refused for it; a stored one runs."""

    def evaluate(self, scope: Scope) -> Json:
        return guarded(self.evaluator, scope, self.limits)

    def holds(self, scope: Scope) -> bool:
        value = guarded(self.evaluator, scope, self.limits)
        if isinstance(value, bool):
            return value
        raise EvaluationError(f"{quote(self.text)} gives {kind_of(value)}, not a boolean")


def parse_expression(text: str, roots: frozenset[str], limits: Limits) -> Expression:
    """Read an expression whose paths may start at `roots`. It may be wrapped in one `${{ }}`."""
    return _parse(text, roots, limits, condition=False)


def parse_condition(
    text: str, roots: frozenset[str], limits: Limits, *, alike: bool = False
) -> Expression:
    """Like `parse_expression`, and refuses what can never be a boolean.

    With `alike`, comparing values of two kinds, as in `"1" == 1`, fails instead of being false.
    """
    return _parse(text, roots, limits, condition=True, alike=alike)


def _parse(
    text: str, roots: frozenset[str], limits: Limits, condition: bool, alike: bool = False
) -> Expression:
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
    return build(text, roots, limits, condition, alike)


def _build(
    text: str, roots: frozenset[str], limits: Limits, condition: bool, alike: bool
) -> Expression:
    bare = text.strip()
    source = bare[3:-2].strip() if is_one_template(bare) else text
    try:
        evaluator, reads, pitfalls = compile_text(source, roots, limits, condition, alike)
    except SourceError as error:
        raise error.within(source) from None
    return Expression(text, reads, evaluator, limits, tuple(p.within(source) for p in pitfalls))


_build_cached = lru_cache(_CACHED_EXPRESSIONS)(_build)
