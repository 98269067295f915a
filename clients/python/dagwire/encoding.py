"""Converts a caller's arguments into the fields of a request."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from dagwire.decoding import ROLES
from dagwire.errors import Fault, InvalidGraphError, InvalidRequestError
from dagwire.graph_types import GraphDict, GraphKey
from dagwire.literals import RUN_STATUSES, RunStatus
from dagwire.local import user_name
from dagwire.text import decode_text
from dagwire.to_json import NotJsonError, to_json
from dagwire.v1 import engine_pb2 as pb
from dagwire.v1.access_pb2 import Role
from dagwire.v1.graph_pb2 import Budget, TaskGraph
from dagwire.v1.templates_pb2 import TemplateVersion


class _GraphKeys(Protocol):
    """Makes mypy check the keys of a dict literal."""

    def __iter__(self) -> Iterator[GraphKey]: ...


class _AnyMapping(Protocol):
    """Admits a mapping that was built elsewhere. `Mapping` would admit a misspelt literal too."""

    def items(self) -> object: ...


type Graph = GraphDict | _GraphKeys | _AnyMapping | str | bytes | os.PathLike[str] | TaskGraph
"""A document as a dict, as JSON or YAML text, or in a file; or the same thing as a message."""
type Addition = Graph | Sequence[Mapping[str, Any]]
"""A graph with only `nodes` and `edges`, or just its nodes."""
type Input = Mapping[str, Any] | None
type DryRun = Mapping[str, Any] | bool | None
"""The outputs of nodes that are not pure, by id. Even an empty mapping asks for a dry run."""

_TEMPLATE = re.compile(r"([^@]+)(?:@([1-9][0-9]{0,8}))?")


def new_request_id() -> str:
    """The ids are ordered by time, so that the server appends to its index of them."""
    return f"{time.time_ns():016x}{os.urandom(8).hex()}"


def plan_fields(graph: Graph | None, input: Input, template: str | None = None) -> dict[str, Any]:
    """The fields that the requests which carry a plan share."""
    if (graph is None) == (template is None):
        raise _invalid("give either a graph or a template")
    source = _source(graph) if template is None else {"template": template_version(template)}
    return source | input_fields(input)


def addition_fields(graph: Addition | None) -> dict[str, Any]:
    if graph is None:
        return {}
    return _source({"nodes": graph} if isinstance(graph, (list, tuple)) else graph)


def dry_run(outputs: DryRun) -> pb.DryRun | None:
    if outputs is None or outputs is False:
        return None
    return pb.DryRun(outputs_json=json_by_node(None if outputs is True else outputs, "output"))


def input_fields(input: Input) -> dict[str, Any]:
    return {} if input is None else {"input_json": _plan_json(input, "input", "INVALID_INPUT")}


def template_version(template: str) -> TemplateVersion:
    if not (match := _TEMPLATE.fullmatch(template)):
        raise _invalid(f'a template is NAME or NAME@VERSION, from 1 up, not "{template}"')
    return TemplateVersion(name=match[1], version=int(match[2] or 0))


def run_filter(run_id: str | None) -> str:
    if run_id == "":
        # On the wire it means all runs, which a caller with an unset variable does not want.
        raise _invalid("the run id is empty")
    return run_id or ""


def run_status(status: RunStatus | None) -> pb.RunStatus.ValueType:
    if status is None:
        return pb.RUN_STATUS_UNSPECIFIED
    return pb.RunStatus.ValueType(_number(status, RUN_STATUSES, "run status"))


def roles(words: str | Iterable[str]) -> list[Role.ValueType]:
    return [Role.ValueType(_number(word, ROLES, "role")) for word in one_or_several(words)]


def _number(word: str, names: Mapping[int, str], what: str) -> int:
    for number, name in names.items():
        if name == word:
            return number
    raise _invalid(f'unknown {what}: "{word}" (available: {", ".join(names.values())})')


def answer(
    decision: pb.Decision.ValueType,
    run_id: str,
    node_id: str,
    comment: str,
    data: Any,
    by: str | None,
    approval_id: str,
) -> pb.RespondApprovalRequest:
    return pb.RespondApprovalRequest(
        run_id=run_id,
        node_id=node_id,
        approval_id=approval_id,
        decision=decision,
        responder=user_name() if by is None else by,
        comment=comment,
        data_json="" if data is None else _to_json(data, "data").decode(),
    )


def one_or_several(words: str | Iterable[str] | None) -> Iterable[str]:
    return [words] if isinstance(words, str) else words or ()


def json_by_node(values: Mapping[str, Any] | None, what: str) -> dict[str, str]:
    return {
        node_id: _to_json(value, f'{what} of "{node_id}"').decode()
        for node_id, value in (values or {}).items()
    }


def _invalid(message: str) -> InvalidRequestError:
    return InvalidRequestError(message, "INVALID_REQUEST")


def _source(graph: object) -> dict[str, Any]:
    return {"graph": graph} if isinstance(graph, TaskGraph) else {"document": _document(graph)}


def _document(graph: object) -> bytes:
    """The result is UTF-8, which protobuf takes for a string without converting it again."""
    if isinstance(graph, dict) or not isinstance(graph, (str, bytes, os.PathLike)):
        return _plan_json(graph, "graph", "INVALID_DOCUMENT")
    if isinstance(graph, os.PathLike):
        with open(graph, "rb") as file:
            graph = file.read()
    try:
        text = graph if isinstance(graph, str) else decode_text(graph)
        return text.encode()
    except (UnicodeDecodeError, UnicodeEncodeError) as error:
        message = f"the graph is not valid text: {_where(error)}"
        fault = Fault("INVALID_DOCUMENT", "", message, "save it as UTF-8")
        raise InvalidGraphError([fault]) from None


def budget_message(budget: Mapping[str, Any] | None) -> Budget | None:
    try:
        return None if budget is None else Budget(**budget)
    except (TypeError, ValueError) as error:
        message = f"a budget is {{tokens, cost, nodes}}: {error}"
        raise InvalidRequestError(message, "INVALID_REQUEST") from None


def _where(error: UnicodeDecodeError | UnicodeEncodeError) -> str:
    before = error.object[: error.start]
    lines = (before if isinstance(before, str) else before.decode(error.encoding)).split("\n")
    return f"{error.reason} at line {len(lines)}, column {len(lines[-1]) + 1}"


def _to_json(value: object, what: str) -> bytes:
    """The first word of `what` begins the path in an error."""
    try:
        return to_json(value, what.partition(" ")[0])
    except (NotJsonError, RecursionError) as error:
        raise _invalid(f"the {what} cannot be written as JSON: {error}") from None


def _plan_json(value: object, what: str, reason: str) -> bytes:
    try:
        return _to_json(value, what)
    except InvalidRequestError as error:
        hint = "use only dicts, lists, text, finite numbers, booleans and None"
        field = "" if what == "graph" else what
        raise InvalidGraphError([Fault(reason, field, error.message, hint)]) from None
