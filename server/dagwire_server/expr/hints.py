"""How to repair an expression. Most mistakes are habits from Python, JavaScript or a shell."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches
from itertools import pairwise

from dagwire_server.expr.scope import NODE_FIELDS

OPERATORS = "== != < <= > >= contains in starts_with ends_with matches and or not ??"
COMPARE = "compare it with something, as in `... == 'yes'` or `... > 0`"
ONE_MATCH = "for one match, put the query in parentheses: `(xs[?@.id == 2])[0].id`"
WHOLE_TEXT = "text cannot be cut: test it with `starts_with`, or read it with `from_json()`"
UNCONVERTED = "nothing is converted: write a number or a boolean bare, and text in quotes"
FLATTEN = "write it with less nesting, or split it over several nodes"

_ARITHMETIC = (
    "there is no arithmetic; to join text, write it around the values: `${{ a }}-${{ b }}`"
)
_QUOTE = "close the string with the quote that opens it"
_BARE = "write one bare expression, with no `${{ }}` inside it: `input.count > 1`"
_STRAYS = {
    "=": "write `==`",
    "===": "write `==`",
    "!==": "write `!=`",
    "=~": "write `matches`",
    "&": "write `and`",
    "|": "write `or`; there are no pipes",
    "?": "there is no `a ? b : c`; `a ?? b` gives b where a is missing or null",
    "@": "`@` exists only inside a filter: `$.items[?@.size > 1]`",
    "$": "write `$.name`, with a dot",
    ".": "write a path with no spaces, from a root: `input.name`",
    "${": _BARE,
    "${{": _BARE,
    **dict.fromkeys("'\"", _QUOTE),
    **dict.fromkeys("+-*/%", _ARITHMETIC),
}
_WORDS = {
    **dict.fromkeys(("true", "yes", "on"), "true"),
    **dict.fromkeys(("false", "no", "off"), "false"),
    **dict.fromkeys(("null", "none", "nil", "undefined"), "null"),
}
_FUNCTIONS = {
    **dict.fromkeys(("len", "size", "count"), "length"),
    **dict.fromkeys(("has", "defined"), "exists"),
}
STATUSES = ("completed", "failed", "skipped", "cancelled")
_STATUSES = {
    **dict.fromkeys(("success", "succeeded", "successful", "ok", "done", "passed"), "completed"),
    **dict.fromkeys(("failure", "error", "errored", "timeout", "timed_out", "rejected"), "failed"),
    **dict.fromkeys(("aborted", "stopped"), "cancelled"),
}
_PLACES = {
    "arguments": "only an approval reads `arguments`; write it bare: arguments.amount > 100",
    "$": "`$` is the source's output in an edge's condition; elsewhere write `nodes.ID.output`",
    "secrets": (
        "secrets can be read only in a node's params, and not in those of a `graph` node: "
        "name the secret in the inner node that needs it"
    ),
}
ROOTS = ("$", "nodes", "input", "run", "node", "secrets", "item", "index", "iteration", "previous")


def stray(text: str) -> str:
    return _STRAYS.get(text, f"the operators are {OPERATORS}")


def misplaced(text: str, before: str, expected: Collection[str]) -> str:
    """For the token `text`, or "" at the end, where the grammar wants one of `expected`."""
    if "PATH" in expected:
        if text in ("contains", "starts_with", "ends_with", "matches"):
            return f"it stands between its operands: `a {text} b`"
        return f"put a path or a value {f'after `{before}`' if before else 'first'}"
    if "STRING" in expected or "_COLON" in expected:
        return "write an object as {'key': value}"
    if not text:
        return "close every (, [ and {"
    if text in (")", "]", "}"):
        return "match every ), ] and } with the bracket that opens it"
    if text == "(":
        return "there are no methods: write `length(a)` or `a starts_with 'b'`"
    if text == "not":
        return "put `not` first: `not (a in b)`"
    if text in OPERATORS.split():
        return "join comparisons with `and`: `a < b and b < c`"
    if text == "is":
        return "write `==` or `!=`"
    return choose(text, OPERATORS.split(), "the operators")


def root(name: str, steps: Sequence[str | int], roots: Collection[str]) -> str:
    offer = choose(name, sorted(roots), "the roots here")
    if name in _PLACES:
        return f"{_PLACES[name]}; {offer}"
    if name not in ROOTS and "nodes" in roots:
        # `b.output`, or `steps.b.output` as other engines have it.
        for node, field in pairwise([name, *steps[:2]]):
            if field in NODE_FIELDS:
                return f"to read a node, write `nodes.{node}.{field}`; {offer}"
    if name.lower() in _WORDS:
        return f"write `{_WORDS[name.lower()]}`, or '{name}' if you mean the text"
    return offer if name in ROOTS else f"{offer}; text needs quotes: '{name}'"


def function(name: str, functions: Collection[str]) -> str:
    return choose(_FUNCTIONS.get(name, name), functions, "the functions")


def status(word: str) -> str:
    return choose(_STATUSES.get(word.lower(), word), STATUSES, "the statuses")


def choose(name: str, choices: Collection[str], what: str) -> str:
    listing = f"{what} are {', '.join(choices)}"
    nearest = get_close_matches(name[:64].lower(), choices, n=1)
    return f"did you mean `{nearest[0]}`? {listing}" if nearest else listing
