"""What the types in spec.py say of their fields, so that no other module lists fields by hand."""

import functools
import typing
from collections.abc import Iterator
from types import UnionType
from typing import Any

import msgspec
from msgspec.structs import FieldInfo

from dagwire_server.graph.spec import Duration


@functools.cache
def fields_of(spec: type[msgspec.Struct]) -> dict[str, FieldInfo]:
    """By their keys in a document."""
    return {field.encode_name: field for field in msgspec.structs.fields(spec)}


@functools.cache
def object_fields(spec: type[msgspec.Struct]) -> dict[str, type[msgspec.Struct]]:
    """The keys that may hold an object with fields of its own, such as `retry`, with its type."""
    return {key: form for key, form in _forms(spec) if _is_spec(form)}


@functools.cache
def list_fields(spec: type[msgspec.Struct]) -> dict[str, type[msgspec.Struct]]:
    """The keys that hold a list of such objects, with their type."""
    lists = ((key, form) for key, form in _forms(spec) if typing.get_origin(form) is list)
    return {key: item for key, form in lists if _is_spec(item := typing.get_args(form)[0])}


@functools.cache
def duration_fields(spec: type[msgspec.Struct]) -> list[str]:
    return [key for key, form in _forms(spec) if form == typing.get_args(Duration)[0]]


def _forms(spec: type[msgspec.Struct]) -> Iterator[tuple[str, Any]]:
    """Each key with each of the types that its value may have."""
    for key, field in fields_of(spec).items():
        declared = typing.get_args(field.type)[0]
        is_union = typing.get_origin(declared) in (typing.Union, UnionType)
        for form in typing.get_args(declared) if is_union else [declared]:
            yield key, form


def _is_spec(form: Any) -> bool:
    return isinstance(form, type) and issubclass(form, msgspec.Struct)
