"""Refuses a comparison of a node's status with a literal that no status fits."""

from contextlib import suppress

from dagwire_server.base.values import quote, shorten
from dagwire_server.expr import hints
from dagwire_server.expr.errors import SourceError
from dagwire_server.expr.grammar import Tree
from dagwire_server.expr.operators import COMPARISONS, OperandError
from dagwire_server.expr.paths import split_path
from dagwire_server.expr.tokens import Token, read_string

_EQUALITIES = ("==", "!=")
_TEXT_TESTS = ("contains", "in", "starts_with", "ends_with", "matches")


def check_status_comparison(comparison: Tree, tokens: list[Token]) -> None:
    """Such a comparison has one outcome, so a branch would be lost or always taken in silence."""
    operator = tokens[comparison.at].text
    left, right = comparison.children
    for status, other in (left, right), (right, left):
        if not _is_status(status, tokens):
            continue
        if other.rule == "list" and operator in ("in", "contains"):
            for member in other.children:
                _check_literal(member, tokens, "==", True)
        elif operator in _EQUALITIES:
            _check_literal(other, tokens, "==", True)
        elif operator in _TEXT_TESTS:
            _check_literal(other, tokens, operator, status is left)


def _is_status(tree: Tree, tokens: list[Token]) -> bool:
    if tree.rule != "path" or not tokens[tree.at].text.startswith("nodes"):
        return False
    root, steps, query = split_path(tokens[tree.at])
    return root == "nodes" and steps[1:] == ["status"] and not query


def _check_literal(tree: Tree, tokens: list[Token], operator: str, status_first: bool) -> None:
    _, text, offset = tokens[tree.at]
    if tree.rule == "string":
        word, compare = read_string(text, offset), COMPARISONS[operator]
        pairs = ((each, word) if status_first else (word, each) for each in hints.STATUSES)
        with suppress(OperandError):  # Evaluation reports that.
            if not any(compare(*pair) for pair in pairs):
                raise SourceError(f"no status fits {quote(word)}", offset, hints.status(word))
    elif tree.rule in ("literal", "list", "object"):
        what = shorten(text, 64) if tree.rule == "literal" else "a list or an object"
        hint = f"{hints.status('')}; what a node produced is under `nodes.ID.output`"
        raise SourceError(f"a status is never {what}", offset, hint)
