"""What the comparisons and the functions do. None of them converts a value to another kind."""

import operator
from collections.abc import Callable

from dagwire_server.base.values import Json, ValueTooLargeError, check_depth, decode, encode
from dagwire_server.expr.budget import Budget
from dagwire_server.expr.errors import OverLimitError, kind_of
from dagwire_server.expr.large import LargeValue
from dagwire_server.expr.patterns import LongPatternError, PatternError, matcher

type Comparison = Callable[[Json, Json], bool]


class OperandError(Exception):
    """Completes a sentence that begins with the operator or the function."""


def equal(left: Json, right: Json) -> bool:
    if left != right:
        return False
    # Python agrees with JSON, except that it takes True for 1 and False for 0, at any depth.
    pairs = [(left, right)]
    while pairs:
        left, right = pairs.pop()
        if left is right:
            continue
        if isinstance(left, bool) or isinstance(right, bool):
            return False
        if isinstance(left, list):
            pairs.extend(zip(left, right, strict=True))
        elif isinstance(left, dict):
            pairs.extend((member, right[key]) for key, member in left.items())
    return True


def have_order(left: Json, right: Json) -> bool:
    if type(left) in (int, float):
        return type(right) in (int, float)
    return isinstance(left, str) and isinstance(right, str)


def _ordering(compare: Comparison) -> Comparison:
    def ordered(left: Json, right: Json) -> bool:
        if not have_order(left, right):
            raise _wrong("two numbers or two strings", left, right)
        return compare(left, right)

    return ordered


def _textual(compare: Comparison) -> Comparison:
    def textual(left: Json, right: Json) -> bool:
        if not (isinstance(left, str) and isinstance(right, str)):
            raise _wrong("two strings", left, right)
        return compare(left, right)

    return textual


def _contains(whole: Json, part: Json) -> bool:
    if isinstance(whole, list):
        return part in whole and (isinstance(part, str) or any(equal(part, m) for m in whole))
    if isinstance(whole, (str, dict)) and isinstance(part, str):
        return part in whole
    raise OperandError(f"cannot look for {kind_of(part)} in {kind_of(whole)}")


def only_alike(name: str, compare: Comparison) -> Comparison:
    """The comparison, failing where it meets two kinds at any depth. null is like everything."""

    def checked(left: Json, right: Json) -> bool:
        part, whole = (left, right) if name == "in" else (right, left)
        pairs = [(left, right)] if name in ("==", "!=") else []
        if name in ("in", "contains") and isinstance(whole, list):
            pairs = [(part, member) for member in whole]
        while pairs:
            match pairs.pop():
                case list(first), list(second):
                    pairs += zip(first, second, strict=False)
                case dict(first), dict(second):
                    pairs += ((first[key], second[key]) for key in first.keys() & second.keys())
                case one, other if None not in (one, other) and kind_of(one) != kind_of(other):
                    raise _wrong("values of one kind", one, other)
        return compare(left, right)

    return checked


def _matches(text: str, pattern: str) -> bool:
    try:
        return matcher(pattern)(text)
    except LongPatternError as error:
        raise OperandError(f"was given too long a pattern: {error}") from None
    except PatternError:
        raise OperandError("was given a pattern that is not valid RE2") from None


def _length(value: Json, budget: Budget) -> int:
    if not isinstance(value, (str, list, dict, LargeValue)):
        raise _wrong("a string, a list or an object", value)
    return len(value)


def _from_json(text: Json, budget: Budget) -> Json:
    if not isinstance(text, str):
        raise _wrong("a string", text)
    budget.build(len(text))
    try:
        value = decode(text)
        if text.count("[") + text.count("{") > budget.limits.json_depth:
            check_depth(value, "the result of from_json()", budget.limits)
    except RecursionError:
        raise OverLimitError("the text in from_json() is nested too deeply (json_depth)") from None
    except ValueTooLargeError as error:
        raise OverLimitError(str(error)) from None
    except ValueError as error:
        raise OperandError(f"cannot read the text: {error}") from None
    return value


def _to_json(value: Json, budget: Budget) -> str:
    text = encode(value).decode()
    budget.grow(0, text)
    return text


def _wrong(wanted: str, *operands: Json) -> OperandError:
    return OperandError(f"takes {wanted}, not {' and '.join(map(kind_of, operands))}")


COMPARISONS: dict[str, Comparison] = {
    "==": equal,
    "!=": lambda left, right: not equal(left, right),
    "<": _ordering(operator.lt),
    "<=": _ordering(operator.le),
    ">": _ordering(operator.gt),
    ">=": _ordering(operator.ge),
    "contains": _contains,
    "in": lambda part, whole: _contains(whole, part),
    "starts_with": _textual(str.startswith),
    "ends_with": _textual(str.endswith),
    "matches": _textual(_matches),
}

FUNCTIONS: dict[str, tuple[Callable[[Json, Budget], Json], str | None]] = {
    "length": (_length, "a number"),
    "from_json": (_from_json, None),
    "to_json": (_to_json, "a string"),
}
"""Each with the kind of its result, where that is always the same."""
