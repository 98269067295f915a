"""Python's values as JSON, for handlers' outputs and for what a client sends.

numpy, pandas and pydantic are known by their attributes, so that none of them is imported.
"""

import dataclasses
import json
import math
import os
import re
from collections import Counter, UserString
from collections.abc import Iterable, Mapping, MappingView, Sequence, Set
from contextlib import suppress
from datetime import date, time, timedelta
from typing import Any

import msgspec

_NAN = "NaN or an infinity, which JSON cannot express: use None"
_NAT = "NaT, which JSON cannot express: use None"
_SHOWN_KEY_CHARS = 100
_NUMERIC_KEY = re.compile(rb'"[-0-9][^"]{0,63}":')
_LONG_BYTES, _BYTES_PER_MEMBER = 64 * 1024, 1024
SIMPLE_DEPTH = 8


class NotJsonError(ValueError):
    """Its message names the part that cannot be written."""


def to_json(value: Any, name: str) -> bytes:
    """Raises `NotJsonError`, with a path that begins with `name`, or `RecursionError`."""
    try:
        return _write(value)
    except (TypeError, ValueError) as error:
        raise NotJsonError(_locate(value, name, error)) from None


def is_long_and_simple(value: Any, size: int) -> bool:
    """Whether it is a few plain members, with nothing in them that JSON could alter or refuse.

    A body of 20 MB is such a value, and searching its text would hold the event loop for long.
    """
    if size < _LONG_BYTES:
        return False
    level, seen = [value], 0
    for _ in range(SIMPLE_DEPTH + 1):
        below: list[Any] = []
        for member in level:
            if (kind := type(member)) is dict or kind is list:
                if (seen := seen + len(member)) > size // _BYTES_PER_MEMBER:
                    return False
                if kind is dict and not all(type(key) is str for key in member):
                    return False
                below += member.values() if kind is dict else member
            elif kind is int or kind is float:
                if not -1e300 < member < 1e300:
                    return False
            elif not (kind is str or kind is bool or member is None):
                return False
        if not (level := below):
            return True
    return False


def _write(value: Any) -> bytes:
    text = encode(value)
    if is_long_and_simple(value, len(text)):
        return text
    # The encoder writes NaN and the infinities as null, so only a null can hide one.
    if value is not None and b"null" in text:
        plain = msgspec.to_builtins(value, str_keys=True, enc_hook=_to_plain_or_checked)
        try:
            _encode_finite(plain)
        except ValueError:
            raise ValueError(_NAN) from None
    # A number or a date becomes text as a key, and may then repeat another key.
    if _NUMERIC_KEY.search(text):
        json.loads(text, object_pairs_hook=_refuse_repeated_keys)
    return text


def _refuse_repeated_keys(members: list[tuple[str, Any]]) -> None:
    if len(dict(members)) < len(members):
        key = Counter(key for key, _ in members).most_common(1)[0][0]
        raise ValueError(f'two keys are both written as "{key[:_SHOWN_KEY_CHARS]}": rename one')


def _to_plain(value: Any) -> Any:
    """One step towards JSON, for a value that msgspec does not know. It knows few subclasses."""
    if value is None or type(value) in (bool, tuple, frozenset):  # These come here only as keys.
        raise TypeError(f"a key must be text or a number, not {type(value).__name__}")
    if isinstance(value, type):
        raise TypeError(f"the class {value.__name__} is not JSON")
    if _is_model(value):
        return _named_as_read(value.model_dump(mode="json", fallback=_to_builtins), value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, UserString):
        return value.data
    if isinstance(value, float):
        return float(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, bytes):
        return bytes(value)
    if isinstance(value, (date, time)):
        if value != value:
            raise ValueError(_NAT)
        return value.isoformat().replace("+00:00", "Z")  # This keeps a Timestamp's nanoseconds.
    if isinstance(value, timedelta):
        return timedelta(value.days, value.seconds, value.microseconds)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "iloc") and (value.ndim > 1 or list(value.index) != [*range(len(value))]):
        raise TypeError(f"a {type(value).__name__} would lose its labels: use its to_dict()")
    if hasattr(value, "tolist"):
        return _from_array(value)
    if isinstance(value, (Sequence, Set, MappingView)) and isinstance(value, Iterable):
        return list(value)
    raise TypeError(f"a value of type {type(value).__name__} is not JSON")


encode = msgspec.json.Encoder(enc_hook=_to_plain).encode
"""Writes NaN as null, so it is for values that have been through `to_json`."""
_encode_finite = json.JSONEncoder(allow_nan=False, check_circular=False).encode


def _to_builtins(value: Any) -> Any:
    return msgspec.to_builtins(value, enc_hook=_to_plain)


def _from_array(value: Any) -> Any:
    """For an array or a scalar. `tolist` would give times as integers, and NaT as None."""
    dtype = getattr(value, "dtype", None)
    kind, names = getattr(dtype, "kind", ""), getattr(dtype, "names", None)
    if kind not in ("M", "m") and not names:
        plain = value.tolist()
        return float(plain) if type(plain) is type(value) else plain  # A long double.
    if value.ndim:
        return list(value)
    if names:
        return {name: value[name] for name in names}
    if value != value:
        raise ValueError(_NAT)
    return str(value) if kind == "M" else value.astype("timedelta64[us]").item()


def _is_model(value: Any) -> bool:
    return hasattr(value, "model_dump") and not isinstance(value, type)


def _named_as_read(dump: Any, source: Any) -> Any:
    """Give each field the name that its model reads, which `by_alias` does not always write."""
    if getattr(source, "__pydantic_root_model__", False):
        return _named_as_read(dump, source.root)
    if isinstance(dump, list) and isinstance(source, (Sequence, Set)) and len(dump) == len(source):
        return list(map(_named_as_read, dump, source, strict=False))
    if not isinstance(dump, dict):
        return dump
    if isinstance(source, Mapping) and len(dump) == len(source):
        return dict(
            zip(
                dump, map(_named_as_read, dump.values(), source.values(), strict=False), strict=True
            )
        )
    return {
        _name_read(type(source), name): _named_as_read(member, getattr(source, name, None))
        for name, member in dump.items()
    }


def _name_read(model: type, name: str) -> str:
    field = getattr(model, "__pydantic_fields__", {}).get(name)
    if field is None or not getattr(model, "model_config", {}).get("validate_by_alias", True):
        return name
    aliases = getattr(field.validation_alias, "choices", [field.validation_alias])
    return next((alias for alias in aliases if isinstance(alias, str)), name)


def _to_plain_or_checked(value: Any) -> Any:
    """A model's JSON form may already have None in place of NaN, so its own values are searched."""
    if not _is_model(value):
        return _to_plain(value)
    return math.nan if _holds_nan(value) else None


def _holds_nan(value: Any) -> bool:
    if isinstance(value := _opened(value), float):
        return not math.isfinite(value)
    return any(_holds_nan(member) for _, member in _members(value))


def _locate(value: Any, path: str, error: Exception) -> str:
    """Go down into the first member that cannot be written alone."""
    for key, member in _members(_opened(value)):
        try:
            _write(member)
        except (TypeError, ValueError) as inner:
            if isinstance(inner, TypeError) and str(inner) not in str(error):
                continue  # A model can write types, such as a URL, that nothing else can.
            step = f"[{key}]" if isinstance(key, int) else f".{str(key)[:_SHOWN_KEY_CHARS]}"
            return _locate(member, path + step, inner)
    return f"{path}: {error}"


def _opened(value: Any) -> Any:
    """As a dict or a list if it has members, which stay as they are."""
    if value is None or isinstance(value, (str, bytes, int, float, dict, list, tuple)):
        return value
    with suppress(TypeError, ValueError):
        if _is_model(value):
            return value.model_dump(warnings=False)
        if isinstance(value, msgspec.Struct):
            return msgspec.structs.asdict(value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return _to_plain(value)
    return value


def _members(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if isinstance(value, (list, tuple)) else ()
