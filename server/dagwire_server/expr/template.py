"""JSON values with `${{ }}` in their strings."""

import re
import urllib.parse
from collections.abc import Callable
from dataclasses import dataclass, field

from dagwire.file_values import is_file
from dagwire_server.base.limits import Limits
from dagwire_server.base.masking import MASK
from dagwire_server.base.values import Json, Location, encode, quote
from dagwire_server.expr.budget import Budget, guarded
from dagwire_server.expr.errors import EvaluationError, ExpressionSyntaxError, SourceError
from dagwire_server.expr.expression import Expression, parse_expression
from dagwire_server.expr.large import TooLargeError
from dagwire_server.expr.scope import Reads, Scope
from dagwire_server.expr.tokens import template_end

type _Fill = Callable[[Scope, Budget, frozenset[str]], Json]
type _Compiled = tuple[Json, _Fill | None]
"""A part of the skeleton, and what renders it if it holds an expression."""

_OPEN, _ESCAPE, _LITERAL = "${{", "$${{", "$literal"
_FILE_IN_TEXT = (
    "a file cannot be put inside text, which would get its id and not its content: "
    "make the template the whole value"
)
_MARK = re.compile(r"\$?\$\{\{")


def may_hold_templates(json_text: bytes) -> bool:
    """If not, the value is its own skeleton. JSON can spell either mark with escapes."""
    return b"${{" in json_text or b"$literal" in json_text or b"\\u00" in json_text


@dataclass(frozen=True, slots=True, eq=False)
class Template:
    skeleton: Json
    """The value with `$literal` and `$${{` resolved, and its placeholders as they were written."""
    placeholders: frozenset[Location]
    """The places of the strings that hold an expression."""
    reads: Reads
    errors: list[ExpressionSyntaxError]
    """Every fault. A template that has any must not be rendered."""
    pitfalls: list[ExpressionSyntaxError]
    """Those of its expressions."""
    _fill: _Fill | None = field(repr=False)
    _limits: Limits = field(repr=False)

    def render(self, scope: Scope, absent: frozenset[str] = frozenset()) -> Json:
        """Fill the placeholders. One that needs a node in `absent` becomes null.

        The result shares its parts with the skeleton and the scope, so it must not be changed.
        """
        if (fill := self._fill) is None:
            return self.skeleton
        return guarded(lambda scope, budget: fill(scope, budget, absent), scope, self._limits)

    def render_with_large(self, scope: Scope, absent: frozenset[str]) -> Json:
        """Like `render`, for a caller that can pass on a LargeValue without reading it."""

        def fill(scope: Scope, budget: Budget) -> Json:
            budget.keeps_large = True
            return self._fill(scope, budget, absent) if self._fill else self.skeleton

        return guarded(fill, scope, self._limits)


def compile_template(
    value: Json, roots: frozenset[str], limits: Limits, url_keys: frozenset[str] = frozenset()
) -> Template:
    """Never raises: see `Template.errors`. Under top-level `url_keys`, text is a URL."""
    compiler = _TemplateCompiler(roots, limits, url_keys)
    try:
        skeleton, fill = compiler.value(value, ())
    except RecursionError:
        skeleton, fill = value, None
        error = ExpressionSyntaxError(
            "the value is nested too deeply", "flatten it", "LIMIT_EXCEEDED"
        )
        compiler.errors.append(error)
    reads = Reads.union(compiler.reads)
    placeholders = frozenset(compiler.placeholders)
    return Template(skeleton, placeholders, reads, compiler.errors, compiler.pitfalls, fill, limits)


class _TemplateCompiler:
    def __init__(self, roots: frozenset[str], limits: Limits, url_keys: frozenset[str]) -> None:
        self._roots = roots
        self._limits = limits
        self._url_keys = url_keys
        self.placeholders: list[Location] = []
        self.reads: list[Reads] = []
        self.errors: list[ExpressionSyntaxError] = []
        self.pitfalls: list[ExpressionSyntaxError] = []

    def value(self, value: Json, location: Location) -> _Compiled:
        if isinstance(value, str):
            return self._string(value, location) if _OPEN in value else (value, None)
        if isinstance(value, list):
            return self._members(value.copy(), list(enumerate(value)), location)
        if not isinstance(value, dict):
            return value, None
        if _LITERAL in value:
            if len(value) > 1:
                what = f'"{_LITERAL}" must be the only key of its object'
                hint = f'wrap the whole object: {{"{_LITERAL}": {{...}}}}'
                self._refuse(ExpressionSyntaxError(what, hint), location)
            return value[_LITERAL], None
        members = [(self._key(key, location), member) for key, member in value.items()]
        return self._members({}, members, location)

    def _members(
        self, skeleton: Json, members: list[tuple[str | int, Json]], location: Location
    ) -> _Compiled:
        fills: list[tuple[str | int, _Fill]] = []
        for key, member in members:
            skeleton[key], member_fill = self.value(member, (*location, key))
            if member_fill:
                fills.append((key, member_fill))

        def fill(scope: Scope, budget: Budget, absent: frozenset[str]) -> Json:
            filled = skeleton.copy()
            for key, member_fill in fills:
                filled[key] = member_fill(scope, budget, absent)
            return filled

        return skeleton, fill if fills else None

    def _key(self, key: str, location: Location) -> str | int:
        if _OPEN not in key:
            return key
        if _OPEN in _MARK.findall(key):
            what = f"the key {quote(key)} holds a template"
            hint = f"only values are filled in; write `{_ESCAPE}` for a literal `{_OPEN}`"
            self._refuse(ExpressionSyntaxError(what, hint), (*location, key))
        return key.replace(_ESCAPE, _OPEN)

    def _string(self, text: str, location: Location) -> _Compiled:
        literals, sources = self._split(text, location)
        if not sources:
            return literals[0], None
        self.placeholders.append(location)
        expressions = []
        for source in sources:
            try:
                expressions.append(parse_expression(source, self._roots, self._limits))
            except ExpressionSyntaxError as error:
                self._refuse(error, location)
        self.reads += [expression.reads for expression in expressions]
        self.pitfalls += [error.at(location) for each in expressions for error in each.pitfalls]
        if len(expressions) < len(sources):
            return text, None
        if literals == ["", ""]:
            return text, _fill_value(expressions[0])
        is_url = bool(location) and location[0] in self._url_keys
        return text, _fill_text(literals, expressions, is_url)

    def _split(self, text: str, location: Location) -> tuple[list[str], list[str]]:
        """The literal texts, and the sources of the expressions between them."""
        literals, sources = [], []
        start = literal_start = 0
        while mark := _MARK.search(text, start):
            start = mark.end()
            if mark[0] == _ESCAPE:
                continue
            if (end := template_end(text, start)) is None:
                hint = (
                    f"close its quotes and end it with `}}}}`; `{_ESCAPE}` is a literal `{_OPEN}`"
                )
                error = SourceError(f'unclosed "{_OPEN}"', mark.start(), hint).within(text)
                self._refuse(error, location)
                self.placeholders.append(location)
                break
            literals.append(text[literal_start : mark.start()].replace(_ESCAPE, _OPEN))
            sources.append(text[start:end].strip())
            start = literal_start = end + 2
        literals.append(text[literal_start:].replace(_ESCAPE, _OPEN))
        return literals, sources

    def _refuse(self, error: ExpressionSyntaxError, location: Location) -> None:
        self.errors.append(error.at(location))


def _evaluator(expression: Expression) -> Callable[[Scope, Budget], Json]:
    evaluate = expression.evaluator
    if not expression.reads.secrets:
        return evaluate
    # Even a part of a secret, or its length, is more than a reader of the run may know.
    return lambda scope, budget: MASK if scope.hides_secrets else evaluate(scope, budget)


def _fill_value(expression: Expression) -> _Fill:
    evaluate, reads = _evaluator(expression), expression.reads

    def fill(scope: Scope, budget: Budget, absent: frozenset[str]) -> Json:
        if absent and reads.lacks(absent, scope):
            return None
        try:
            value = evaluate(scope, budget)
        except TooLargeError as error:
            if error.value is None or not budget.keeps_large:
                raise
            return error.value
        budget.fill(len(encode(value)))
        return value

    return fill


def _fill_text(literals: list[str], expressions: list[Expression], is_url: bool) -> _Fill:
    head, *tails = literals
    reads = Reads.union([expression.reads for expression in expressions])
    parts = [
        (_evaluator(expression), is_url and bool(at or head), tail)
        for at, (expression, tail) in enumerate(zip(expressions, tails, strict=True))
    ]

    def fill(scope: Scope, budget: Budget, absent: frozenset[str]) -> str | None:
        if absent and reads.lacks(absent, scope):
            return None
        pieces = [head]
        for evaluate, is_quoted, tail in parts:
            value = evaluate(scope, budget)
            if is_file(value):
                raise EvaluationError(_FILE_IN_TEXT)
            piece = value if isinstance(value, str) else encode(value).decode()
            if is_quoted and value is not MASK:
                piece = urllib.parse.quote(piece, safe="")
            budget.fill(len(piece) if piece.isascii() else len(piece.encode()))
            pieces += (piece, tail)
        return "".join(pieces)

    return fill
