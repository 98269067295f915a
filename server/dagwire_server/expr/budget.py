"""What one evaluation may cost. A short expression can ask for far more than its data holds."""

from collections.abc import Callable

from dagwire_server.base.limits import (
    QUERY_STEP_BYTES,
    QUERY_STEPS,
    WORKING_VALUES,
    Limits,
    over_limit,
)
from dagwire_server.base.values import Json, encode
from dagwire_server.expr.errors import EvaluationError, OverLimitError
from dagwire_server.expr.scope import Scope


class Budget:
    """One for each evaluation of a condition, or of a whole template."""

    __slots__ = ("_built", "_filled", "_steps", "keeps_large", "limits")

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.keeps_large = False
        """Whether a template may give a LargeValue for a string that is one path."""
        self._steps = self._built = self._filled = 0

    def visit(self, values: int) -> None:
        self._steps += values
        if self._steps > QUERY_STEPS:
            what = "the number of steps that paths take"
            raise OverLimitError(over_limit(what, self._steps, QUERY_STEPS, "fixed"))

    def inspect(self, value: Json) -> Json:
        """Charge for a value that a filter compares or searches, perhaps once for every member."""
        if isinstance(value, (str, list, dict)):
            self.visit(len(value if isinstance(value, str) else encode(value)) // QUERY_STEP_BYTES)
        return value

    def grow(self, size: int, member: Json) -> int:
        """The size of a value under construction, once `member` has joined it.

        Members are shared, so a list of them is cheap until it is written out. Measuring it as it
        grows keeps every value within the limit, and so makes every value safe to write.
        """
        added = len(encode(member))
        self._check("the size of the result", size + added)
        self.build(added)
        return size + added

    def build(self, size: int) -> None:
        self._built += size
        limit = WORKING_VALUES * self.limits.value_bytes
        if self._built > limit:
            what = "the size of the intermediate values"
            name = f"{WORKING_VALUES} times value_bytes"
            raise OverLimitError(over_limit(what, self._built, limit, name))

    def fill(self, size: int) -> None:
        self._filled += size
        self._check("the size of the filled-in values", self._filled)

    def _check(self, what: str, size: int) -> None:
        if size > self.limits.value_bytes:
            raise OverLimitError(over_limit(what, size, self.limits.value_bytes, "value_bytes"))


type Evaluator = Callable[[Scope, Budget], Json]


def guarded(evaluator: Evaluator, scope: Scope, limits: Limits) -> Json:
    """Evaluate on a new budget, and fail only with `EvaluationError`."""
    try:
        return evaluator(scope, Budget(limits))
    except RecursionError:
        raise EvaluationError("a value is nested too deeply to compare or to write") from None
    except ValueError:
        raise EvaluationError("a value holds invalid Unicode or too long a number") from None
