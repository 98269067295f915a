"""The part of a path that may select many values: wildcards, slices, descents and filters.

python-jsonpath parses and type-checks it, and its tree is compiled here. Its own evaluator cannot
be stopped inside a filter (`$[?count(@..*..*..*) > 0]`), slices strings, reads a string root as
JSON and finds `[true]` equal to `[1]`.
"""

import re
from collections.abc import Callable, Collection
from itertools import pairwise
from typing import NamedTuple

from jsonpath import JSONPath, JSONPathEnvironment, JSONPathError, Parser, selectors
from jsonpath import filter as filters
from jsonpath.segments import JSONPathRecursiveDescentSegment, JSONPathSegment
from jsonpath.stream import TokenStream

from dagwire_server.base.limits import EXPRESSION_NESTING
from dagwire_server.base.values import Json, quote, shorten
from dagwire_server.expr import audit as audits
from dagwire_server.expr import hints
from dagwire_server.expr.audit import Audit
from dagwire_server.expr.budget import Budget, Evaluator
from dagwire_server.expr.errors import EvaluationError, MissingError, SourceError, kind_of
from dagwire_server.expr.large import LargeValue, only_whole
from dagwire_server.expr.operators import Comparison, equal, have_order
from dagwire_server.expr.paths import bracket_names
from dagwire_server.expr.patterns import PatternError, check_pattern, matcher
from dagwire_server.expr.roots import Roots
from dagwire_server.expr.scope import Scope
from dagwire_server.expr.tokens import Token

type _Select = Callable[[Json, Audit], Collection[Json]]
type _Term = Callable[[Json, Audit], Json]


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
_DOTTABLE = re.compile(r"""\[['"]([\w-]+)['"]\]""")
_NUMERAL = re.compile(r"-?[0-9]{1,40}(?:\.[0-9]{1,40})?")


class _Unsure(NamedTuple):
    """The result of a test such as `@.ok` on a member that is there, but is false or empty.

    The RFC calls that true, and most readers false. It is an error if it decides the filter.
    """

    path: str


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


def compile_query(
    start: Evaluator,
    segments: str,
    token: Token,
    roots: Roots,
    pitfalls: list[SourceError],
    secret: bool,
) -> Evaluator:
    """What gives the list of the values that `segments` select from the value of `start`."""
    offset = token.offset
    try:
        path = _PARSER.compile(f"${bracket_names(segments)}")
    except RecursionError:
        raise SourceError("the filter is nested too deeply", offset, hints.FLATTEN) from None
    except (JSONPathError, ValueError, OverflowError) as error:
        detail = shorten(str(error.args[0]), 200)
        raise SourceError(f"invalid path ({detail})", offset, _HINT) from None
    assert isinstance(path, JSONPath), "a token ends before any `|` or `&`"
    select = _QueryCompiler(roots, offset, pitfalls, secret).path(path, 0, audited=True)

    first, *others = path.segments[0].selectors
    by_member = not others and isinstance(first, (selectors.WildcardSelector, selectors.Filter))
    span, select_members = None, select
    if not others and isinstance(first, selectors.SliceSelector):
        # A large list applies the slice itself, and the rest of the query takes each member.
        span, by_member = first.slice, True
        path.segments[0].selectors = (selectors.WildcardSelector(env=first.env, token=first.token),)
        select_members = _QueryCompiler(roots, offset, [], secret).path(path, 0, audited=True)

    def apply(value: Json, audit: Audit) -> tuple[Json, Audit]:
        if not isinstance(value, LargeValue):
            return select(value, audit), audit
        if not by_member or isinstance(path.segments[0], JSONPathRecursiveDescentSegment):
            raise value.error()
        return value.select(select_members, audit, audit.budget, span)

    def evaluate(scope: Scope, budget: Budget) -> Json:
        if not scope.is_strict:
            try:
                return apply(start(scope, budget), Audit(scope, budget))[0]
            except MissingError:
                return []
        if (value := start(scope, budget)) is None:
            raise MissingError(f"{quote(token.text)} selects from null; to allow it, add `?? []`")
        values, audit = apply(value, Audit(scope, budget))
        if error := audit.mistake(selected=bool(values)):
            raise type(error)(f"in {quote(token.text)}, {error}")
        return values

    return evaluate


class _QueryCompiler:
    def __init__(
        self, roots: Roots, offset: int, pitfalls: list[SourceError], secret: bool
    ) -> None:
        self._roots = roots
        self._offset = offset
        self._pitfalls = pitfalls
        self._secret = secret
        self._tests = 0
        self._searches = False
        """Whether the filter that is being compiled is in a descent, and meets every value."""

    def path(self, path: JSONPath, depth: int, *, audited: bool) -> _Select:
        """A path that only asks whether something is there is not `audited`."""
        segments, searches = [], self._searches
        for segment in path.segments:
            descends = isinstance(segment, JSONPathRecursiveDescentSegment)
            self._searches = searches or descends
            choices = [self._selector(selector, depth, audited) for selector in segment.selectors]
            segments.append((descends, choices))
        self._searches = searches
        if any(_indexes_an_object(*pair) for pair in pairwise(path.segments)):
            what = "an index or a slice after a filter applies to each match"
            self._pitfalls.append(SourceError(what, self._offset, hints.ONE_MATCH))

        def select(start: Json, audit: Audit) -> list[Json]:
            values, budget = [start], audit.budget
            for descends, choices in segments:
                sources, values = _containers(values, budget) if descends else values, []
                for source in sources:
                    for choose in choices:
                        chosen = choose(source, audit)
                        budget.visit(len(chosen) or 1)
                        values.extend(chosen)
                if not values:
                    break
            return values

        return select

    def _selector(self, selector: selectors.JSONPathSelector, depth: int, audited: bool) -> _Select:
        if isinstance(selector, selectors.NameSelector):
            return self._name(selector.name, audited)
        noun, kinds, choose = self._choice(selector, depth)
        part, audited = audits.wrong_container(noun), audited and not self._searches

        def select(value: Json, audit: Audit) -> Collection[Json]:
            if isinstance(value, kinds):
                audit.fit(part)
                return choose(value, audit)
            if audited:
                audit.misfit(part, value)
            return ()

        return select

    def _name(self, name: str, audited: bool) -> _Select:
        part = audits.no_member(name, searches=self._searches, secret=self._secret)

        def select(value: Json, audit: Audit) -> Collection[Json]:
            if isinstance(value, dict) and name in value:
                audit.fit(part)
                return (value[name],)
            if audited:
                audit.misfit(part, value)
            return ()

        return select

    def _choice(
        self, selector: selectors.JSONPathSelector, depth: int
    ) -> tuple[str, tuple[type, ...], _Select]:
        """What a selector is called, the kinds that it applies to, and what it does to those."""
        match selector:
            case selectors.IndexSelector(index=at):
                return "an index", (list,), lambda v, _: (v[at],) if -len(v) <= at < len(v) else ()
            case selectors.SliceSelector(slice=span):
                return "a slice", (list,), lambda v, _: v[span] if span.step != 0 else ()
            case selectors.WildcardSelector():
                return "a wildcard", (list, dict), lambda v, _: _members(v)
            case selectors.Filter(expression=expression):
                before = self._tests
                test = self._test(expression.expression, depth + 1)
                cost = self._tests - before

                def keep(value: Json, audit: Audit) -> list[Json]:
                    members = _members(value)
                    audit.budget.visit(len(members) * cost)
                    return [member for member in members if _decided(test(member, audit))]

                return "a filter", (list, dict), keep
        raise self._unsupported()

    def _test(self, tree: filters.BaseExpression, depth: int) -> _Term:
        """A term that decides whether a member is kept: True, False or `_Unsure`."""
        self._check_depth(depth)
        self._tests += 1
        match tree:
            case filters.FilterQuery():
                return self._existence(tree, depth)
            case filters.PrefixExpression(operator="!"):
                negated = self._test(tree.right, depth + 1)
                return lambda v, audit: _negate(negated(v, audit))
            case filters.InfixExpression(operator="&&" | "||"):
                left, right = self._test(tree.left, depth + 1), self._test(tree.right, depth + 1)
                return _junction(left, right, decisive=tree.operator == "||")
            case filters.InfixExpression() if tree.operator in _COMPARISONS:
                left, right = self._value(tree.left, depth + 1), self._value(tree.right, depth + 1)
                return _comparison(tree.operator, left, right, self._searches)
            case filters.FunctionExtension(name="match" | "search", args=[subject, pattern]):
                if isinstance(pattern, filters.StringLiteral):
                    check_pattern(pattern.value, self._offset)
                left = self._argument(tree.name, subject, (str,), "a string", depth)
                right = self._argument(tree.name, pattern, (str,), "a string", depth)
                return lambda v, audit: _matches(
                    left(v, audit), right(v, audit), tree.name, audit.scope
                )
        raise self._unsupported()

    def _existence(self, tree: filters.FilterQuery, depth: int) -> _Term:
        select = self._query(tree, depth, audited=False)
        if not tree.path.singular_query():
            return lambda v, audit: bool(select(v, audit))
        unsure = _Unsure(shorten(_DOTTABLE.sub(r".\1", str(tree)), 200))

        def test(value: Json, audit: Audit) -> Json:
            found = select(value, audit)
            return bool(found) and (all(found) or not audit.scope.is_strict or unsure)

        return test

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
                select = self._query(query, depth, audited=True)
                return lambda v, audit: audit.budget.inspect(_only(select(v, audit)))
            case filters.FunctionExtension(name="count", args=[query]):
                select = self._query(query, depth, audited=False)
                return lambda v, audit: len(select(v, audit))
            case filters.FunctionExtension(name="length", args=[argument]):
                wanted = "a string, a list or an object"
                value = self._argument("length", argument, (str, list, dict), wanted, depth)
                return lambda v, audit: _length(value(v, audit))
        raise self._unsupported()

    def _argument(
        self,
        function: str,
        tree: filters.BaseExpression,
        kinds: tuple[type, ...],
        wanted: str,
        depth: int,
    ) -> _Term:
        term, searches = self._value(tree, depth + 1), self._searches
        part = audits.wrong_argument(function, wanted)

        def argument(member: Json, audit: Audit) -> Json:
            if isinstance(value := term(member, audit), kinds):
                audit.fit(part)
            elif value is not _NOTHING and not searches:
                audit.misfit(part, value)
            return value

        return argument

    def _query(self, tree: filters.BaseExpression, depth: int, *, audited: bool) -> _Select:
        if isinstance(tree, filters.RelativeFilterQuery):
            return self.path(tree.path, depth + 1, audited=audited)
        if isinstance(tree, filters.RootFilterQuery):
            # `$` means in a filter what it means outside, whichever root the path has.
            dollar, _ = self._roots.open("$", [], self._offset)
            dollar = only_whole(dollar, is_result=False)
            select = self.path(tree.path, depth + 1, audited=audited)
            return lambda _, audit: select(dollar(audit.scope, audit.budget), audit)
        raise self._unsupported()

    def _check_depth(self, depth: int) -> None:
        if depth > EXPRESSION_NESTING:
            raise SourceError("the filter is nested too deeply", self._offset, hints.FLATTEN)

    def _unsupported(self) -> SourceError:
        return SourceError("invalid path (not RFC 9535)", self._offset, _HINT)


def _indexes_an_object(first: JSONPathSegment, second: JSONPathSegment) -> bool:
    """A filter that reads its members by name keeps objects, which have no first item."""
    return (
        not isinstance(second, JSONPathRecursiveDescentSegment)
        and isinstance(second.selectors[0], (selectors.IndexSelector, selectors.SliceSelector))
        and isinstance(first.selectors[0], selectors.Filter)
        and str(first.selectors[0]).partition("@")[2].startswith(("['", '["', "."))
    )


def _decided(result: Json) -> bool:
    if isinstance(result, _Unsure):
        path = result.path
        raise EvaluationError(
            f"a filter's `{path}` asks only whether it is there, and an item has it false, null, "
            f"zero or empty; compare it, as in `{path} == true`, or write `count({path}) > 0` "
            f"for any value, or `count({path}) > 0 && {path} != null` for any but null"
        )
    return bool(result)


def _negate(result: Json) -> Json:
    return result if isinstance(result, _Unsure) else not result


def _junction(left: _Term, right: _Term, *, decisive: bool) -> _Term:
    def test(value: Json, audit: Audit) -> Json:
        if (first := left(value, audit)) is decisive:
            return decisive
        second = right(value, audit)
        return first if isinstance(first, _Unsure) and second is not decisive else second

    return test


def _comparison(operator: str, left: _Term, right: _Term, searches: bool) -> _Term:
    compare, part = _COMPARISONS[operator], audits.wrong_operands(operator)
    orders = operator not in ("==", "!=")

    def test(value: Json, audit: Audit) -> bool:
        a, b = left(value, audit), right(value, audit)
        if a is None or b is None or a is _NOTHING or b is _NOTHING:
            pass
        elif have_order(a, b) if orders else kind_of(a) == kind_of(b):
            audit.fit(part)
        elif _is_quoted_number(a, b) or _is_quoted_number(b, a):
            if orders and not searches and audit.scope.is_strict:
                raise audits.unlike(operator, a, b)  # Even one such item would be lost.
            audit.misfit(part, (a, b))
        elif not searches:
            audit.misfit(part, (a, b))
        return compare(a, b)

    return test


def _is_quoted_number(text: Json, other: Json) -> bool:
    return isinstance(text, str) and type(other) in (int, float) and bool(_NUMERAL.fullmatch(text))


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


def _matches(text: Json, pattern: Json, function: str, scope: Scope) -> bool:
    if not (isinstance(text, str) and isinstance(pattern, str)):
        return False
    try:
        return matcher(pattern, whole=function == "match", i_regexp=scope.is_strict)(text)
    except PatternError:
        if not scope.is_strict:
            return False
        raise EvaluationError(f"{function}() was given an invalid or too long pattern") from None
