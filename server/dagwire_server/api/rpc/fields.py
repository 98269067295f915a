"""Checks on the plain fields of requests. Each names the field that it refuses."""

from typing import Literal, Protocol

from dagwire.v1.graph_pb2 import TaskGraph
from dagwire_server.base.errors import InvalidRequestError
from dagwire_server.base.limits import ID_CHARS, Limits
from dagwire_server.base.values import InvalidValueError, encode_checked
from dagwire_server.graph.faults import InvalidGraphError
from dagwire_server.graph.text import parse_json_field


class Mutation(Protocol):
    request_id: str


class _HasSource(Protocol):
    document: str

    @property
    def graph(self) -> TaskGraph: ...

    def HasField(self, field_name: Literal["graph"]) -> bool: ...


def source(request: _HasSource) -> str | TaskGraph:
    return request.graph if request.HasField("graph") else request.document


def required(value: str, field: str) -> str:
    if not value:
        raise InvalidRequestError(f"{field} is required")
    return value


def bounded(value: str, field: str, limit: int) -> str:
    if len(value) > limit:
        raise InvalidRequestError(
            f"{field} has {len(value):,} characters, over the limit of {limit:,}"
        )
    return value


def name(value: str, field: str) -> str:
    if not value.isprintable():
        raise InvalidRequestError(f"{field} must be printable text on one line")
    return bounded(value, field, ID_CHARS)


def request_id(request: Mutation) -> str:
    return name(request.request_id, "request_id")


def json_text(text: str, field: str, limits: Limits, most_bytes: int = 0) -> bytes:
    """The compact form, or nothing if the field is empty."""
    try:
        value = (
            encode_checked(parse_json_field(text, field, limits), field, limits) if text else b""
        )
    except (InvalidGraphError, InvalidValueError) as error:
        raise InvalidRequestError(str(error)) from None
    if 0 < most_bytes < len(value):
        raise InvalidRequestError(
            f"{field} has {len(value):,} bytes, over the limit of {most_bytes:,}"
        )
    return value
