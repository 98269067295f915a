"""The part of a path that may select many values: wildcards, slices, descents and filters.

python-jsonpath parses and type-checks it, and its tree is compiled here. Its own evaluator cannot
be stopped inside a filter (`$[?count(@..*..*..*) > 0]`), slices strings, reads a string root as
JSON and finds `[true]` equal to `[1]`.
"""

from collections.abc import Callable, Collection
from typing import TypeAlias

from jsonpath import JSONPath, JSONPathEnvironment, JSONPathError, Parser, selectors
from jsonpath import filter as filters
from jsonpath.segments import JSONPathRecursiveDescentSegment
from jsonpath.stream import TokenStream

from dagwire_server.expr import hints
from dagwire_server.expr.budget import Budget, Evaluator
from dagwire_server.expr.errors import MissingError, SourceError
from dagwire_server.expr.operators import Comparison, equal, have_order
from dagwire_server.expr.paths import bracket_names
from dagwire_server.expr.patterns import PatternError, check_pattern, matcher
from dagwire_server.expr.roots import Roots
from dagwire_server.expr.scope import Scope
from dagwire_server.limits import EXPRESSION_NESTING
from dagwire_server.values import Json, shorten

_Select: TypeAlias = Callable[[Json, Scope, Budget], Collection[Json]]
_Term: TypeAlias = Callable[[Json, Scope, Budget], Json]


class _ExactParser(Parser):
    def parse_integer_literal(self, stream: TokenStream) -> filters.BaseExpression:
        """The library reads an integer by way of a float, which rounds a 64-bit id."""
        text = stream.current().value
        literal = super().parse_integer_literal(stream)
        return filters.IntegerLiteral(value=int(text)) if text.lstrip("-").isdigit() else literal


class _Environment(JSONPathEnvironment):
    parser_class = _ExactParser


_PARSER = _Environment(strict=True)
_HINT = (
    "paths are RFC 9535 JSONPath, as in `$.items[*].id` or `$.items[?@.n > 1 && @.tag == 'a']`; "
    "brackets hold no other path, and a filter has only `@`, `$`, comparisons and && || !"
)
_NOTHING = object()
"""The RFC's value of a path that selects nothing. It equals only itself."""


def _less(left: Json, right: Json) -> bool:
    return have_order(left, right) and left < right


_COMPARISONS: dict[str, Comparison] = {
    "==": equal,
    "!=": lambda left, right: not equal(left, right),
    "<": _less,
    ">": lambda left, right: _less(right, left),
    "<=": lambda left, right: _less(left, right) or equal(left, right),
    ">=": lambda left, right: _less(right, left) or equal(left, right),
}


def compile_query(start: Evaluator, segments: str, roots: Roots, offset: int) -> Evaluator:
    """What gives the list of the values that `segments` select from the value of `start`."""
    try:
        path = _PARSER.compile(f"${bracket_names(segments)}")
    except RecursionError:
        raise SourceError("the filter is nested too deeply", offset, hints.FLATTEN) from None
    except (JSONPathError, ValueError, OverflowError) as error:
        detail = shorten(str(error.args[0]), 200)
        raise SourceError(f"invalid path ({detail})", offset, _HINT) from None
    assert isinstance(path, JSONPath), "a token ends before any `|` or `&`"
    select = _QueryCompiler(roots, offset).path(path, 0)

    def evaluate(scope: Scope, budget: Budget) -> Json:
        try:
            value = start(scope, budget)
        except MissingError:
            return []
        return select(value, scope, budget)

    return evaluate


class _QueryCompiler:
    def __init__(self, roots: Roots, offset: int) -> None:
        self._roots = roots
        self._offset = offset
        self._tests = 0

    def path(self, path: JSONPath, depth: int) -> _Select:
        segments = [
            (
                isinstance(segment, JSONPathRecursiveDescentSegment),
                [self._selector(selector, depth) for selector in segment.selectors],
            )
            for segment in path.segments
        ]

        def select(start: Json, scope: Scope, budget: Budget) -> list[Json]:
            values = [start]
            for descends, choices in segments:
                sources, values = _containers(values, budget) if descends else values, []
                for source in sources:
                    for choose in choices:
                        chosen = choose(source, scope, budget)
                        budget.visit(len(chosen) or 1)
                        values.extend(chosen)
                if not values:
                    break
            return values

        return select

    def _selector(self, selector: selectors.JSONPathSelector, depth: int) -> _Select:
        match selector:
            case selectors.NameSelector(name=name):
                return lambda v, *_: (v[name],) if isinstance(v, dict) and name in v else ()
            case selectors.IndexSelector(index=at):
                return lambda v, *_: (
                    (v[at],) if isinstance(v, list) and -len(v) <= at < len(v) else ()
                )
            case selectors.SliceSelector(slice=span):
                return lambda v, *_: v[span] if isinstance(v, list) and span.step != 0 else ()
            case selectors.WildcardSelector():
                return lambda v, *_: _members(v)
            case selectors.Filter(expression=expression):
                before = self._tests
                test = self._test(expression.expression, depth + 1)
                cost = self._tests - before

                def keep(value: Json, scope: Scope, budget: Budget) -> list[Json]:
                    members = _members(value)
                    budget.visit(len(members) * cost)
                    return [member for member in members if test(member, scope, budget)]

                return keep
        raise self._unsupported()

    def _test(self, tree: filters.BaseExpression, depth: int) -> _Term:
        """A term whose truth decides whether a member is kept."""
        self._check_depth(depth)
        self._tests += 1
        match tree:
            case filters.FilterQuery():
                return self._query(tree, depth)
            case filters.PrefixExpression(operator="!"):
                negated = self._test(tree.right, depth + 1)
                return lambda *context: not negated(*context)
            case filters.InfixExpression(operator="&&" | "||"):
                left, right = self._test(tree.left, depth + 1), self._test(tree.right, depth + 1)
                if tree.operator == "&&":
                    return lambda *context: left(*context) and right(*context)
                return lambda *context: left(*context) or right(*context)
            case filters.InfixExpression() if tree.operator in _COMPARISONS:
                compare = _COMPARISONS[tree.operator]
                left, right = self._value(tree.left, depth + 1), self._value(tree.right, depth + 1)
                return lambda *context: compare(left(*context), right(*context))
            case filters.FunctionExtension(name="match" | "search", args=[subject, pattern]):
                if isinstance(pattern, filters.StringLiteral):
                    check_pattern(pattern.value, self._offset)
                left, right = self._value(subject, depth + 1), self._value(pattern, depth + 1)
                whole = tree.name == "match"
                return lambda *context: _matches(left(*context), right(*context), whole)
        raise self._unsupported()

    def _value(self, tree: filters.BaseExpression, depth: int) -> _Term:
        self._check_depth(depth)
        match tree:
            case filters.Nil():
                return lambda *_: None
            case filters.FilterExpressionLiteral(value=literal):
                return lambda *_: literal
            case (filters.FilterQuery() as query) | filters.FunctionExtension(
                name="value", args=[query]
            ):
                select = self._query(query, depth)
                return lambda v, scope, budget: budget.inspect(_only(select(v, scope, budget)))
            case filters.FunctionExtension(name="count", args=[query]):
                select = self._query(query, depth)
                return lambda *context: len(select(*context))
            case filters.FunctionExtension(name="length", args=[argument]):
                value = self._value(argument, depth + 1)
                return lambda *context: _length(value(*context))
        raise self._unsupported()

    def _query(self, tree: filters.BaseExpression, depth: int) -> _Select:
        if isinstance(tree, filters.RelativeFilterQuery):
            return self.path(tree.path, depth + 1)
        if isinstance(tree, filters.RootFilterQuery):
            # `$` means in a filter what it means outside, whichever root the path has.
            dollar, _ = self._roots.open("$", [], self._offset)
            select = self.path(tree.path, depth + 1)
            return lambda _, scope, budget: select(dollar(scope, budget), scope, budget)
        raise self._unsupported()

    def _check_depth(self, depth: int) -> None:
        if depth > EXPRESSION_NESTING:
            raise SourceError("the filter is nested too deeply", self._offset, hints.FLATTEN)

    def _unsupported(self) -> SourceError:
        return SourceError("invalid path (not RFC 9535)", self._offset, _HINT)


def _members(value: Json) -> Collection[Json]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def _containers(values: list[Json], budget: Budget) -> list[Json]:
    """The lists and objects in and under `values`, in document order."""
    found = []
    pending = values[::-1]
    while pending:
        value = pending.pop()
        if members := _members(value):
            budget.visit(len(members))
            found.append(value)
            pending += [*members][::-1]
    return found


def _only(values: Collection[Json]) -> Json:
    return next(iter(values)) if len(values) == 1 else _NOTHING


def _length(value: Json) -> Json:
    return len(value) if isinstance(value, (str, list, dict)) else _NOTHING


def _matches(text: Json, pattern: Json, whole: bool) -> bool:
    if not (isinstance(text, str) and isinstance(pattern, str)):
        return False
    try:
        return matcher(pattern, whole=whole)(text)
    except PatternError:
        return False
