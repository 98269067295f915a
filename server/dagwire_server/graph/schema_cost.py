"""How much work a JSON Schema can be. The validator cannot be stopped, and holds every thread.

Work is counted in steps. A step holds one part of a value against one simple subschema.
"""

import math
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain
from urllib.parse import unquote

from dagwire.execution.schema import InvalidSchemaError
from dagwire_server.base.limits import SCHEMA_PARTS, SCHEMA_PATTERN_STATES, SCHEMA_STEPS
from dagwire_server.base.values import Json, quote

_MOVES_REFERENCES = {"$id", "$dynamicRef", "$recursiveRef"}
_CHECK_AGAIN = {"unevaluatedProperties", "unevaluatedItems"}
_FOR_THE_VALUE = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else"}
_FOR_THE_VALUE |= {"dependencies", "dependentSchemas"}
_FOR_ITEMS = {"items", "prefixItems", "additionalItems", "contains", "unevaluatedItems"}
_FOR_MEMBERS = {"additionalProperties", "patternProperties", "unevaluatedProperties"}
_APPLICATORS = {*_FOR_THE_VALUE, *_FOR_ITEMS, *_FOR_MEMBERS, "propertyNames"}
_BY_NAME = {"properties", "dependencies", "dependentSchemas", "patternProperties"}
_READS_ALL_OF_IT = {"uniqueItems", "pattern", "format", "minLength", "maxLength"}

_CHARS_PER_STEP = 256
_PATTERN_STEPS, _FRACTION_STEPS, _UNIQUE_STEPS = 25, 250, 4
_VISIT_STEPS = 200
_REPETITION = re.compile(r"([0-9]{1,9}),?\}")
_UNICODE_CLASS_STATES = 1000
_LARGEST_PATTERN_STATES = 100_000
"""The validator itself gives up on a pattern of about this size."""


def check_size(schema: Json) -> None:
    """References let a short schema take exponential time, so count it with them written out."""
    pending, size = [(schema, 1)], 0
    states: dict[int, int] = {}
    while pending:
        part, weight = pending.pop()
        if (size := size + weight) > SCHEMA_PARTS:
            raise InvalidSchemaError(
                f"it refers to itself, or has over {SCHEMA_PARTS:,} parts once $refs are expanded"
            )
        if isinstance(part, list):
            pending += [(item, weight) for item in part]
        elif isinstance(part, dict):
            moves = _MOVES_REFERENCES - {"$id"} if part is schema else _MOVES_REFERENCES
            if keyword := next((k for k in moves if isinstance(part.get(k), str)), None):
                raise InvalidSchemaError(f"{keyword} is not supported there")
            states[id(part)] = sum(map(_states, _patterns(part)))
            # These have what lies under them checked a second time.
            weight *= 2 if part.keys() & _CHECK_AGAIN else 1
            pending += [(member, weight) for member in part.values()]
            if isinstance(reference := part.get("$ref"), str):
                pending.append((_follow(schema, reference), weight))
    if (total := sum(states.values())) > SCHEMA_PATTERN_STATES:
        raise InvalidSchemaError(
            f"its patterns have about {total:,} states, over the limit of "
            f"{SCHEMA_PATTERN_STATES:,}: bound a length with maxLength, not with a count in braces"
        )


def _follow(schema: Json, reference: str) -> Json:
    start, *steps = unquote(reference).split("/")
    try:
        target = {"#": schema}[start]
        for step in steps:
            key = step.replace("~1", "/").replace("~0", "~")
            target = target[int(key) if isinstance(target, list) else key]
    except LookupError, TypeError, ValueError:
        message = f'$ref {quote(reference)} is not the path of one of its parts, as "#/$defs/x" is'
        raise InvalidSchemaError(message) from None
    return target


def breadth(schema: Json) -> int:
    """About the most steps that one part of any value can take. It is quick, and errs upwards."""
    known: dict[int, int] = {}

    def of(part: Json) -> int:
        if not isinstance(part, dict):
            return 1
        if id(part) not in known:
            known[id(part)] = 1  # A reference may lead back here.
            steps = _own_steps(part) + sum(map(of, _under(part, _APPLICATORS)))
            steps += max(map(of, _under(part, {"properties"})), default=0)
            steps += sum(map(of, _referred(schema, part)))
            known[id(part)] = 2 * steps if part.keys() & _CHECK_AGAIN else steps
        return known[id(part)]

    try:
        return of(schema)
    except RecursionError:
        return SCHEMA_STEPS


def is_too_costly(schema: Json, value: Json) -> bool:
    """Follows the schema through the value, taking all the items of a list together."""
    pending: list[tuple[Json, list[Json], int]] = [(schema, [value], 1)]
    steps = 0
    while pending and steps <= SCHEMA_STEPS:
        part, values, times = pending.pop()
        if not (values and isinstance(part, dict)):
            steps += len(values)
            continue
        times *= 2 if part.keys() & _CHECK_AGAIN else 1
        # The constant is for this loop's own work, which ends a schema that refers to itself.
        steps += _VISIT_STEPS + times * _own_steps(part) * _extent(part, values)
        pending += [(each, values, times) for each in _under(part, _FOR_THE_VALUE)]
        pending += [(each, values, times) for each in _referred(schema, part)]
        for each, inner in _inside(part, values):
            pending.append((each, inner, times))
            if (steps := steps + len(inner) + len(values) // 2) > SCHEMA_STEPS:
                break
    return steps > SCHEMA_STEPS


def _inside(part: dict[str, Json], values: list[Json]) -> Iterator[tuple[Json, list[Json]]]:
    """Each subschema for items or members, with those that it may be held against."""
    if subschemas := _under(part, _FOR_ITEMS):
        items = [*chain.from_iterable(each for each in values if isinstance(each, list))]
        yield from ((subschema, items) for subschema in subschemas)
    if part.keys().isdisjoint((*_FOR_MEMBERS, "properties", "propertyNames")):
        return
    objects = [each for each in values if isinstance(each, dict)]
    named = part["properties"] if isinstance(part.get("properties"), dict) else {}
    for name, subschema in named.items():
        yield subschema, [each[name] for each in objects if name in each]
    for subschema in _under(part, _FOR_MEMBERS):
        yield subschema, [*chain.from_iterable(map(dict.values, objects))]
    for subschema in _under(part, {"propertyNames"}):
        yield subschema, [*chain.from_iterable(objects)]


def _own_steps(part: dict[str, Json]) -> int:
    steps = 1 + _PATTERN_STEPS * len(_patterns(part)) + _UNIQUE_STEPS * ("uniqueItems" in part)
    steps += _FRACTION_STEPS * isinstance(part.get("multipleOf"), float)
    listed = _under(part, {"enum", "required"})
    # Strings are looked up, and anything else is compared with one entry after another.
    return steps + len(listed) // 8 + sum(not isinstance(each, str) for each in listed)


def _extent(part: dict[str, Json], values: list[Json]) -> int:
    if part.keys().isdisjoint(_READS_ALL_OF_IT):
        return len(values)
    if "uniqueItems" in part:
        return len(values) + sum(len(each) for each in values if isinstance(each, list))
    chars = sum(len(each) for each in values if isinstance(each, str))
    return len(values) + chars // _CHARS_PER_STEP


def _patterns(part: dict[str, Json]) -> list[str]:
    by_pattern = part.get("patternProperties")
    found = (part.get("pattern"), *(by_pattern if isinstance(by_pattern, dict) else ()))
    return [each for each in found if isinstance(each, str)]


def _states(pattern: str) -> int:
    """Roughly the size of its automaton, in which a counted repetition is written out."""
    counts = sorted(map(int, _REPETITION.findall(pattern)), reverse=True)
    copies = math.prod(counts[:3] if "){" in pattern else counts[:1])
    size = len(pattern) + _UNICODE_CLASS_STATES * pattern.lower().count("\\p")
    return min(size * max(copies, 1), _LARGEST_PATTERN_STATES)


def _referred(schema: Json, part: dict[str, Json]) -> list[Json]:
    with suppress(InvalidSchemaError):  # A plugin's schema may use other kinds of reference.
        if isinstance(reference := part.get("$ref"), str):
            return [_follow(schema, reference)]
    return []


def _under(part: dict[str, Json], keywords: Collection[str]) -> list[Json]:
    found: list[Json] = []
    for keyword, member in part.items():
        if keyword in keywords:
            if isinstance(member, dict) and keyword in _BY_NAME:
                found += member.values()
            else:
                found += member if isinstance(member, list) else (member,)
    return found
