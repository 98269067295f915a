"""Tokens to a tree.

The parser sees only the kinds of the tokens, and its tree points at tokens by their index. So one
tree serves every expression of a shape, and a plan of a thousand conditions has only a few shapes.
"""

from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from dagwire_server.base.limits import EXPRESSION_NESTING
from dagwire_server.base.values import quote
from dagwire_server.expr import hints
from dagwire_server.expr.errors import SourceError
from dagwire_server.expr.tokens import Token

if TYPE_CHECKING:
    import lark

_GRAMMAR = """
?start: disjunction
?disjunction: conjunction (_OR conjunction)*
?conjunction: negation (_AND negation)*
?negation: NOT negation | comparison
?comparison: fallback (COMPARE fallback)?
?fallback: operand (_FALLBACK operand)*
?operand: literal | string | path | list | object | closed | selection
?closed: call | _OPEN disjunction _CLOSE

literal: LITERAL
string: STRING
path: PATH
list: LIST (disjunction (_COMMA disjunction)*)? _END_LIST
object: OBJECT (member (_COMMA member)*)? _END_OBJECT
member: STRING _COLON disjunction
call: FUNCTION _OPEN (disjunction (_COMMA disjunction)*)? _CLOSE
selection: closed SEGMENTS

%declare _OR _AND NOT COMPARE _FALLBACK LITERAL STRING PATH SEGMENTS FUNCTION
%declare _OPEN _CLOSE LIST _END_LIST OBJECT _END_OBJECT _COMMA _COLON
"""
_CACHED_SHAPES = 1024
_CACHED_SHAPE_TOKENS = 64


class Tree(NamedTuple):
    rule: str
    at: int
    """The index of the rule's own token, or else of its first child's."""
    children: tuple[Tree, ...]


class _UnexpectedError(Exception):
    def __init__(self, at: int, expected: set[str]) -> None:
        self.at = at
        self.expected = expected


def parse(tokens: list[Token]) -> Tree:
    if not tokens:
        raise SourceError("the expression is empty", 0, "write an expression, or leave it out")
    shape = tuple([token.kind for token in tokens])
    try:
        return _parse_cached(shape) if len(shape) <= _CACHED_SHAPE_TOKENS else _parse(shape)
    except _UnexpectedError as error:
        last = tokens[-1]
        _, text, offset = [*tokens, Token("$END", "", last.offset + len(last.text))][error.at]
        before = tokens[error.at - 1].text if error.at else ""
        hint = hints.misplaced(text, before, error.expected)
        raise SourceError(f"unexpected {quote(text) if text else 'end'}", offset, hint) from None


def _parse(shape: tuple[str, ...]) -> Tree:
    import lark

    parser = _parser().parse_interactive()
    for at, kind in enumerate((*shape, "$END")):
        try:
            parsed = parser.feed_token(lark.Token(kind, str(at)))
        except lark.UnexpectedToken as error:
            raise _UnexpectedError(at, error.expected) from None
    return _convert(parsed, 0)


_parse_cached = lru_cache(_CACHED_SHAPES)(_parse)


@cache
def _parser() -> lark.Lark:
    import lark

    return lark.Lark(_GRAMMAR, parser="lalr", lexer="basic")


def _convert(parsed: lark.ParseTree, depth: int) -> Tree:
    if depth > EXPRESSION_NESTING:
        raise SourceError(f"more than {EXPRESSION_NESTING} levels of nesting", 0, hints.FLATTEN)
    own = [int(child) for child in parsed.children if isinstance(child, str)]
    children = tuple(
        _convert(child, depth + 1) for child in parsed.children if not isinstance(child, str)
    )
    return Tree(str(parsed.data), own[0] if own else children[0].at, children)
