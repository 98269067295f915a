"""Text to tokens. A whole path is one token, so that its own syntax stays out of the grammar."""

import re
from typing import NamedTuple

from dagwire_server.base.values import Json, decode, quote
from dagwire_server.expr import hints
from dagwire_server.expr.errors import SourceError

# Wider than in RFC 9535: with no arithmetic in the language, `nodes.fetch-data` has one meaning.
NAME = r"(?:[\w-]|[^\x00-\x7f\s])++"
STRING = r"""(?:'(?:[^'\\]|\\[\s\S])*+'|"(?:[^"\\]|\\[\s\S])*+")"""

# The groups are the grammar's terminals.
_TOKEN = re.compile(
    rf"""\s*+(?:
        (?P<_OR> or\b | \|\| )
      | (?P<_AND> and\b | && )
      | (?P<COMPARE> [=!]=(?!=) | [<>]=? | (?:contains|in|starts_with|ends_with|matches)\b )
      | (?P<NOT> not\b | !(?!=) )
      | (?P<LITERAL> (?:true|false|null)\b | -?[0-9][\w.]*+(?:(?<=[eE])[+-][0-9]+)? )
      | (?P<FUNCTION> \w++(?=\s*\() )
      | (?P<PATH> (?:\$(?![\w{{])|\w[\w-]*+) (?:\.{NAME})*+ )
      | (?P<STRING> {STRING} )
      | (?P<_FALLBACK> \?\? )
      | (?P<_OPEN> \( ) | (?P<_CLOSE> \) )
      | (?P<LIST> \[ ) | (?P<_END_LIST> \] )
      | (?P<OBJECT> \{{ ) | (?P<_END_OBJECT> \}} )
      | (?P<_COMMA> , ) | (?P<_COLON> : )
      | (?P<stray> \$\{{+ | [=!]==+ | =~ | \S )
    )""",
    re.VERBOSE,
)
_DOTTED = re.compile(rf"\.\.?(?:{NAME}|\*)|\.\.(?=\[)")
_BRACKETS = re.compile(rf"{STRING}|[\[\]]")
_BRACES = re.compile(rf"""{STRING}|[{{}}'"]""")
_NOT_JSON = re.compile(r"""\\[\s\S]|["\x00-\x1f]""")


class Token(NamedTuple):
    kind: str
    text: str
    offset: int


def tokenize(text: str) -> list[Token]:
    tokens = []
    end = 0
    while match := _TOKEN.match(text, end):
        kind = match.lastgroup or "stray"
        start, end = match.span(kind)
        if kind == "stray":
            raise SourceError(f"unexpected {quote(match[kind])}", start, hints.stray(match[kind]))
        if kind == "_CLOSE" and text.startswith((".", "["), end):
            tokens.append(Token(kind, ")", start))
            kind, start = "SEGMENTS", end
        if kind in ("PATH", "SEGMENTS"):
            while text.startswith((".", "["), end):
                end = _segment_end(text, end)
        tokens.append(Token(kind, text[start:end], start))
    return tokens


def _segment_end(text: str, start: int) -> int:
    if text[start] == ".":
        if dotted := _DOTTED.match(text, start):
            return dotted.end()
        raise SourceError('a name must follow "."', start, "write .name, ['any name'] or [0]")
    depth = 0
    for mark in _BRACKETS.finditer(text, start):
        depth += (mark[0] == "[") - (mark[0] == "]")
        if depth == 0:
            return mark.end()
    raise SourceError('unclosed "["', start, "close it with ]")


def template_end(text: str, start: int) -> int | None:
    """Where the `}}` that closes the expression at `start` is: outside its strings and objects."""
    depth = 0
    for mark in _BRACES.finditer(text, start):
        if mark[0] == "{":
            depth += 1
        elif mark[0] == "}":
            if depth:
                depth -= 1
            elif text.startswith("}}", mark.start()):
                return mark.start()
        elif len(mark[0]) == 1:
            break  # A string that never ends.
    return None


def is_one_template(text: str) -> bool:
    return text.startswith("${{") and template_end(text, 3) == len(text) - 2


def read_string(text: str, offset: int) -> str:
    body = text[1:-1]
    if "\\" not in body:
        return body
    try:
        string: str = decode(f'"{_NOT_JSON.sub(_as_json, body)}"')
    except ValueError:
        hint = r"strings have JSON's escapes, so double any other backslash: '\\d+'"
        raise SourceError("invalid escape in the string", offset, hint) from None
    return string


def _as_json(match: re.Match[str]) -> str:
    if len(match[0]) == 1:
        return f"\\u{ord(match[0]):04x}"
    return "'" if match[0] == "\\'" else match[0]


def read_literal(token: Token) -> Json:
    try:
        return decode(token.text)
    except ValueError:
        hint = "write a number as JSON does (10, -0.5, 1e3), and put text in quotes"
        raise SourceError(f"invalid number {quote(token.text)}", token.offset, hint) from None
