"""A tree to closures, with every check that needs no data made on the way."""

from collections.abc import Callable

from dagwire_server.base.limits import Limits
from dagwire_server.base.values import Json, quote
from dagwire_server.expr import hints
from dagwire_server.expr.budget import Budget, Evaluator, guarded
from dagwire_server.expr.errors import EvaluationError, MissingError, SourceError, kind_of
from dagwire_server.expr.grammar import Tree, parse
from dagwire_server.expr.large import only_whole
from dagwire_server.expr.operators import (
    COMPARISONS,
    FUNCTIONS,
    Comparison,
    OperandError,
    only_alike,
)
from dagwire_server.expr.paths import split_path, walk
from dagwire_server.expr.patterns import check_pattern
from dagwire_server.expr.roots import Roots, fixed_kind
from dagwire_server.expr.scope import Reads, Scope, StandIn
from dagwire_server.expr.statuses import check_status_comparison
from dagwire_server.expr.tokens import read_literal, read_string, tokenize

type _Compiled = tuple[Evaluator, str | None]
"""With the kind of its result, where that is known without data."""

_BOOLEAN = kind_of(True)
_LIST = kind_of([])
_MAY_BE_LARGE = ("nodes", "$", "previous", "item")
_MANY = "a query gives a list, even of one match"
_TEST_MATCHES = f"write `exists(query)` or `query contains value`; {hints.ONE_MATCH}"


def compile_text(
    text: str, roots: frozenset[str], limits: Limits, condition: bool, alike: bool = False
) -> tuple[Evaluator, Reads, list[SourceError]]:
    """The errors that it returns are pitfalls: text that can run, though not as it appears to."""
    compiler = _Compiler(text, roots, limits, alike)
    tree = parse(compiler.tokens)
    compiler.top = tree
    evaluate = compiler.boolean(tree) if condition else compiler.value(tree)
    return evaluate, compiler.roots.reads(), compiler.pitfalls


class _Compiler:
    def __init__(self, text: str, roots: frozenset[str], limits: Limits, alike: bool) -> None:
        self.text = text
        self.alike = alike
        self.tokens = tokenize(text)
        self.roots = Roots(roots)
        self.limits = limits
        self.pitfalls: list[SourceError] = []
        self.top: Tree | None = None
        self._measured_only: Tree | None = None
        """The argument of `length()` or `exists()`, which need not read all of a value."""

    def value(self, tree: Tree) -> Evaluator:
        return _RULES[tree.rule](self, tree)[0]

    def boolean(self, tree: Tree) -> Evaluator:
        operand, kind = _RULES[tree.rule](self, tree)
        if kind == _BOOLEAN:
            return operand
        text, offset = self.text, self.tokens[tree.at].offset
        if kind:
            raise SourceError(f"{kind} where a boolean is needed", offset, hints.COMPARE)

        def evaluate(scope: Scope, budget: Budget) -> Json:
            value = operand(scope, budget)
            if isinstance(value, bool):
                return value
            raise _failure(f"{kind_of(value)} where a boolean is needed", text, offset)

        return evaluate

    def _guarded(self, tree: Tree) -> _Compiled:
        self.roots.guards += 1
        compiled = _RULES[tree.rule](self, tree)
        self.roots.guards -= 1
        return compiled

    def _junction(self, tree: Tree) -> _Compiled:
        operands = [self.boolean(child) for child in tree.children]
        decisive: bool = tree.rule == "disjunction"

        def evaluate(scope: Scope, budget: Budget) -> bool:
            for operand in operands:
                if operand(scope, budget) == decisive:
                    return decisive
            return not decisive

        return evaluate, _BOOLEAN

    def _negation(self, tree: Tree) -> _Compiled:
        operand = self.boolean(tree.children[0])
        return lambda scope, budget: not operand(scope, budget), _BOOLEAN

    def _comparison(self, tree: Tree) -> _Compiled:
        _, name, offset = self.tokens[tree.at]
        first, second = tree.children
        left, left_kind = _RULES[first.rule](self, first)
        right, right_kind = _RULES[second.rule](self, second)
        compare, text = COMPARISONS[name], self.text
        for side, kind, other in (first, left_kind, right_kind), (second, right_kind, left_kind):
            if kind != _LIST or side.rule == "list":
                continue
            if name in ("==", "!="):
                compare = _between_lists(compare)
                if other not in (None, _LIST):
                    what = f"{_MANY}, which is never {other}"
                    self.pitfalls.append(SourceError(what, offset, _TEST_MATCHES))
            elif name == ("in" if side is first else "contains"):
                compare = _among_lists(compare, whole_first=side is second)
            elif name in ("in", "contains"):
                compare = _among_matches(compare, whole_first=side is first)
        if self.alike:
            compare = only_alike(name, compare)
        if name == "matches" and second.rule == "string":
            check_pattern(self._read_string(second), self.tokens[second.at].offset)
        check_status_comparison(tree, self.tokens)

        def evaluate(scope: Scope, budget: Budget) -> bool:
            try:
                test = compare if scope.is_strict else COMPARISONS[name]
                return test(left(scope, budget), right(scope, budget))
            except OperandError as error:
                raise _failure(f'"{name}" {error}', text, offset) from None

        return evaluate, _BOOLEAN

    def _fallback(self, tree: Tree) -> _Compiled:
        roots, outer = self.roots, self.roots.stand_in
        nodes, inputs = (set(outer.nodes), [*outer.inputs]) if outer else (set(), [])
        options = []
        for child in tree.children[:-1]:
            expected, opened = len(roots.expected), len(roots.opened)
            options.append(self._guarded(child))
            nodes.update(roots.expected[expected:])
            if set(roots.opened[opened:]) == {"input"}:
                inputs.append(_has_value(options[-1][0], self.limits))
        roots.stand_in = StandIn(frozenset(nodes), tuple(inputs)) if nodes or inputs else None
        last, kind = _RULES[tree.children[-1].rule](self, tree.children[-1])
        roots.stand_in = outer
        for child, (_, own) in zip(tree.children, options, strict=False):
            if own == _LIST and child.rule != "list" and kind not in (None, _LIST, "null"):
                what = f"{_MANY} or none, but its default is {kind}"
                self.pitfalls.append(
                    SourceError(what, self.tokens[child.at].offset, hints.ONE_MATCH)
                )

        def evaluate(scope: Scope, budget: Budget) -> Json:
            for option, _ in options:
                try:
                    if (value := option(scope, budget)) is not None:
                        return value
                except MissingError:
                    pass
            return last(scope, budget)

        return evaluate, kind if all(other in (kind, "null") for _, other in options) else None

    def _literal(self, tree: Tree) -> _Compiled:
        token = self.tokens[tree.at]
        value = self._read_string(tree) if tree.rule == "string" else read_literal(token)
        return lambda scope, budget: value, kind_of(value)

    def _list(self, tree: Tree) -> _Compiled:
        members = [self.value(child) for child in tree.children]
        return _measured(lambda scope, budget: [m(scope, budget) for m in members]), "a list"

    def _object(self, tree: Tree) -> _Compiled:
        members: dict[str, Evaluator] = {}
        for child in tree.children:
            if (key := self._read_string(child)) in members:
                offset = self.tokens[child.at].offset
                raise SourceError(f"repeated key {quote(key)}", offset, "keep one of the two")
            members[key] = self.value(child.children[0])
        values = _measured(lambda scope, budget: [m(scope, budget) for m in members.values()])
        return (
            lambda scope, budget: dict(zip(members, values(scope, budget), strict=True)),
            "an object",
        )

    def _call(self, tree: Tree) -> _Compiled:
        _, name, offset = self.tokens[tree.at]
        if name != "exists" and name not in FUNCTIONS:
            hint = hints.function(name, ["exists", *FUNCTIONS])
            raise SourceError(f"unknown function {quote(name)}", offset, hint)
        if len(tree.children) != 1:
            raise SourceError(f"{name}() takes one argument", offset, f"write `{name}(input.a)`")
        if name in ("exists", "length"):
            self._measured_only = tree.children[0]
        if name == "exists":
            return self._exists(tree.children[0]), _BOOLEAN
        argument, text = self.value(tree.children[0]), self.text
        function, kind = FUNCTIONS[name]

        def evaluate(scope: Scope, budget: Budget) -> Json:
            try:
                return function(argument(scope, budget), budget)
            except OperandError as error:
                raise _failure(f"{name}() {error}", text, offset) from None

        return evaluate, kind

    def _exists(self, tree: Tree) -> Evaluator:
        token = self.tokens[tree.at]
        if tree.rule not in ("path", "selection"):
            raise SourceError("exists() takes a path", token.offset, "write `exists(input.a)`")
        path, _ = self._guarded(tree)
        root, steps, query = split_path(token)
        # A node always has all its fields: null is how it lacks an output or an error.
        is_field = root == "nodes" and len(steps) == 2

        def evaluate(scope: Scope, budget: Budget) -> bool:
            try:
                value = path(scope, budget)
            except MissingError:
                return False
            return bool(value) if query else value is not None or not is_field

        return evaluate

    def _path(self, tree: Tree) -> _Compiled:
        """A path from a root, or a selection from what precedes it: `from_json(a).b`."""
        token = self.tokens[tree.at]
        root, steps, query = split_path(token)
        secrets, is_read = len(self.roots.secrets), tree is not self._measured_only
        if tree.rule == "path":
            start, taken = self.roots.open(root, steps, token.offset)
        else:
            start, taken = self.value(tree.children[0]), 0
            head = self.tokens[tree.children[0].at]
            root = f"{head.text if head.kind == 'FUNCTION' else ''}(...)"
        secret = len(self.roots.secrets) > secrets
        singular = walk(start, (root, *steps[:taken]), steps[taken:], secret)
        if not query:
            if is_read and root in _MAY_BE_LARGE:
                singular = only_whole(singular, is_result=tree is self.top)
            return singular, fixed_kind(root, steps)

        from dagwire_server.expr.queries import compile_query

        # A selection may continue from a secret that was opened before it.
        secret = bool(self.roots.secrets)
        select = compile_query(singular, query, token, self.roots, self.pitfalls, secret)
        return _measured(select), _LIST

    def _read_string(self, tree: Tree) -> str:
        token = self.tokens[tree.at]
        return read_string(token.text, token.offset)


_RULES: dict[str, Callable[[_Compiler, Tree], _Compiled]] = {
    "disjunction": _Compiler._junction,
    "conjunction": _Compiler._junction,
    "negation": _Compiler._negation,
    "comparison": _Compiler._comparison,
    "fallback": _Compiler._fallback,
    "literal": _Compiler._literal,
    "string": _Compiler._literal,
    "list": _Compiler._list,
    "object": _Compiler._object,
    "call": _Compiler._call,
    "path": _Compiler._path,
    "selection": _Compiler._path,
}


def _has_value(option: Evaluator, limits: Limits) -> Callable[[Scope], bool]:
    def has_value(scope: Scope) -> bool:
        try:
            return guarded(option, scope, limits) is not None
        except MissingError:
            return False

    return has_value


def _between_lists(compare: Comparison) -> Comparison:
    def checked(left: Json, right: Json) -> bool:
        if not (isinstance(left, list) and isinstance(right, list)):
            kinds = f"{kind_of(left)} with {kind_of(right)}"
            raise OperandError(f"compares {kinds} ({_MANY}: {_TEST_MATCHES})")
        return compare(left, right)

    return checked


def _among_lists(compare: Comparison, *, whole_first: bool) -> Comparison:
    def checked(left: Json, right: Json) -> bool:
        whole = left if whole_first else right
        if whole and isinstance(whole, list) and list not in map(type, whole):
            raise OperandError(f"looks for a list where there is none ({_MANY}: {_TEST_MATCHES})")
        return compare(left, right)

    return checked


def _among_matches(compare: Comparison, *, whole_first: bool) -> Comparison:
    """As in a filter, it is a mistake to look for a kind of value that none of the matches has."""

    def checked(left: Json, right: Json) -> bool:
        if compare(left, right):
            return True
        matches, part = (left, right) if whole_first else (right, left)
        kind = kind_of(part)
        others = [match for match in matches if match is not None]
        if part is None or not others or kind in map(kind_of, others):
            return False
        nested = isinstance(others[0], list)
        hint = "to look inside each list, add `[*]` to the query" if nested else hints.UNCONVERTED
        raise OperandError(f"compares {kind} with {kind_of(others[0])} ({hint})")

    return checked


def _measured(build_list: Evaluator) -> Evaluator:
    def evaluate(scope: Scope, budget: Budget) -> Json:
        members = build_list(scope, budget)
        size = len(members) + 1  # The brackets and commas.
        for member in members:
            size = budget.grow(size, member)
        return members

    return evaluate


def _failure(what: str, text: str, offset: int) -> EvaluationError:
    return EvaluationError(f"{what} at column {offset + 1} of {quote(text)}")
