"""The node types that workers have announced. They stay known while their workers are away."""

from collections.abc import Callable, Sequence
from typing import NoReturn

import msgspec

from dagwire.v1.worker_pb2 import ServedType
from dagwire_server.base.errors import InvalidRequestError, WrongStateError
from dagwire_server.base.limits import ID_CHARS, TYPE_BYTES
from dagwire_server.base.values import Json, decode, quote
from dagwire_server.graph.catalogue import TypeInfo
from dagwire_server.graph.json_schema import InvalidSchemaError, Schema
from dagwire_server.nodes.registry import DELEGABLE
from dagwire_server.runtime.peers import NODE_TYPES_HINT, Peers
from dagwire_server.runtime.runs.idempotency import check_same, idempotency_record
from dagwire_server.store.metadata import MetadataStore


class WorkerTypes:
    def __init__(
        self,
        metadata_store: MetadataStore,
        peers: Peers,
        catalogue: dict[str, TypeInfo],
        on_new: Callable[[], None],
    ) -> None:
        self.version = 0
        """Grows with each change."""
        self._peers = peers
        self._metadata_store = metadata_store
        self._catalogue = catalogue
        self._on_new = on_new
        self._own = frozenset(catalogue)
        self._definitions: dict[str, bytes] = {}
        self._reads = self._latest_read = 0

    async def refresh(self) -> None:
        """Catch up with the store."""
        self._reads = read = self._reads + 1
        stored = await self._metadata_store.read_node_types()
        stored = {name: text for name, text in stored.items() if name not in self._own}
        if read < self._latest_read or stored == self._definitions:
            self._latest_read = max(read, self._latest_read)
            return
        before, self._definitions, self._latest_read = self._definitions, stored, read
        for name in before.keys() - stored:
            del self._catalogue[name]
        for name, definition in stored.items():
            if before.get(name) != definition:
                self._catalogue[name] = _type_info(ServedType.FromString(definition))
        self.version += 1
        self._on_new()

    async def announce(self, served: Sequence[ServedType]) -> None:
        definitions = {}
        for each in served:
            if each.name not in self._own:
                _check(each)
                definitions[each.name] = each.SerializeToString(deterministic=True)
            elif not self._catalogue[each.name].remote:
                _refuse_takeover(each.name)
        await self.refresh()
        if not definitions.items() <= self._definitions.items():
            await self._metadata_store.save_node_types(definitions)
            self._peers.hint(NODE_TYPES_HINT)
            await self.refresh()

    async def delete(self, name: str, request_id: str) -> None:
        if name in self._own:
            raise WrongStateError(f"the type {quote(name)} is the server's own")
        idempotency = idempotency_record(request_id, ("delete type", name))
        check_same(await self._metadata_store.delete_node_type(name, idempotency), idempotency)
        self._peers.hint(NODE_TYPES_HINT)
        await self.refresh()


def _refuse_takeover(name: str) -> NoReturn:
    advice = f"start it with --delegate {name}" if name in DELEGABLE else "choose another name"
    raise InvalidRequestError(f"the server itself runs the type {quote(name)}: {advice}")


def _check(served: ServedType) -> None:
    subject = f"the type {quote(served.name)}"
    if (size := served.ByteSize()) > TYPE_BYTES:
        raise InvalidRequestError(f"{subject} has {size:,} bytes, over the limit of {TYPE_BYTES:,}")
    for what, text in ("params", served.params_schema_json), ("output", served.output_schema_json):
        try:
            if text:
                if not isinstance(schema := decode(text), dict):
                    raise InvalidSchemaError("it must be an object")
                Schema(schema)
        except (InvalidSchemaError, msgspec.DecodeError, RecursionError) as error:
            raise InvalidRequestError(f"{subject} has an invalid {what} schema: {error}") from None


def _type_info(served: ServedType) -> TypeInfo:
    return TypeInfo(
        name=served.name,
        description=served.description,
        params_schema=_schema(served.params_schema_json),
        output_schema=_schema(served.output_schema_json),
        checks_output=True,
        is_builtin=False,
        idempotent=served.idempotent,
        remote=True,
        code_version=served.code_version[:ID_CHARS],
    )


def _schema(text: str) -> Json:
    return decode(text) if text else None
