"""What a caller passes, as the fields of a request."""

import json
import os
import time
from collections.abc import Mapping
from typing import Any, TypeAlias

import msgspec

from dagwire.errors import Fault, InvalidGraphError
from dagwire.v1.graph_pb2 import TaskGraph

Graph: TypeAlias = Mapping[str, Any] | str | bytes | os.PathLike[str] | TaskGraph
"""A document as a dict, as JSON or YAML text, or in a file; or the same thing as a message."""


def new_request_id() -> str:
    """Ordered by time, so that the server appends to its index of them."""
    return f"{time.time_ns():016x}{os.urandom(8).hex()}"


def plan_fields(graph: Graph, input: Mapping[str, Any] | None) -> dict[str, Any]:
    """The fields that SubmitGraphRequest and ValidateGraphRequest share."""
    fields: dict[str, Any] = (
        {"graph": graph} if isinstance(graph, TaskGraph) else {"document": _document(graph)}
    )
    if input is not None:
        fields["input_json"] = _to_json(input, "input", "INVALID_INPUT")
    return fields


def _document(graph: object) -> bytes:
    """As UTF-8, which protobuf takes for a string without converting it again."""
    if isinstance(graph, dict) or not isinstance(graph, (str, bytes, os.PathLike)):
        return _to_json(graph, "graph", "INVALID_DOCUMENT")
    if isinstance(graph, os.PathLike):
        with open(graph, "rb") as file:
            graph = file.read()
    try:
        text = graph if isinstance(graph, str) else graph.decode(json.detect_encoding(graph))
        return text.encode()
    except UnicodeError as error:
        message = f"the graph is not valid text: {error}"
        fault = Fault("INVALID_DOCUMENT", "", message, "save it as UTF-8")
        raise InvalidGraphError([fault]) from None


def _to_builtin(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    raise TypeError(f"a value of type {type(value).__name__} is not JSON")


_encode = msgspec.json.Encoder(enc_hook=_to_builtin).encode
_encode_finite = json.JSONEncoder(allow_nan=False, check_circular=False).encode


def _to_json(value: object, what: str, reason: str) -> bytes:
    try:
        text = _encode(value)
        # The fast encoder writes NaN and the infinities as null, so only a null can hide one.
        if b"null" in text:
            _refuse_nan(value)
    except (TypeError, ValueError, RecursionError) as error:
        message = f"the {what} cannot be written as JSON: {error}"
        hint = "use only dicts, lists, text, finite numbers, booleans and None"
        field = "" if what == "graph" else what
        raise InvalidGraphError([Fault(reason, field, message, hint)]) from None
    return text


def _refuse_nan(value: object) -> None:
    builtins = msgspec.to_builtins(value, str_keys=True, enc_hook=_to_builtin)
    try:
        _encode_finite(builtins)
    except ValueError:
        raise ValueError("it holds NaN or an infinity") from None
