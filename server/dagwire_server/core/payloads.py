"""Puts texts and values into events: masked and, if they are large, by reference."""

from dagwire.execution.limits import TRACEBACK_CHARS
from dagwire.v1 import events_pb2
from dagwire_server.base.limits import ID_CHARS, INLINE_VALUE_BYTES
from dagwire_server.base.masking import Secrets
from dagwire_server.base.values import shorten
from dagwire_server.core.batches import Batches
from dagwire_server.core.records import Error, Result, Stored, sealed_id
from dagwire_server.core.values import Values

_HoldsOutput = (
    events_pb2.NodeCompleted
    | events_pb2.NodeFailed
    | events_pb2.NodeRetrying
    | events_pb2.WorkflowCompleted
)


class Payloads:
    def __init__(self, secrets: Secrets, values: Values, batches: Batches) -> None:
        self.has_masked = False
        """Whether anything in the event that is being written has been masked."""
        self._secrets = secrets
        self._values = values
        self._batches = batches

    def set_failure(
        self, payload: events_pb2.NodeFailed | events_pb2.NodeRetrying, left: Result, traceback: str
    ) -> None:
        assert left.error
        self.set_error(payload.error, left.error)
        self.set_output(payload, left.output)
        payload.traceback = self.text(traceback, TRACEBACK_CHARS)

    def set_output(self, payload: _HoldsOutput, text: bytes | Stored) -> None:
        if isinstance(text, Stored):
            payload.stored_output.value_id, payload.stored_output.size_bytes = text
        elif len(text) <= INLINE_VALUE_BYTES and self._secrets.mask_json(text) is text:
            # Most outputs are small and plain, and merely reaching `stored_output` takes time.
            payload.output_json = text.decode()
        else:
            payload.output_json = self.place(text, payload.stored_output)

    def place(self, text: bytes, reference: events_pb2.StoredValue) -> str:
        """Give a value's text for its event or, if it is large, fill in the reference instead."""
        if (masked := self._secrets.mask_json(text)) is not text:
            self.has_masked = True
        return self.place_unmasked(masked, reference)

    def place_unmasked(self, text: bytes, reference: events_pb2.StoredValue) -> str:
        if len(text) <= INLINE_VALUE_BYTES:
            return text.decode()
        self.store(text, reference)
        return ""

    def store(self, text: bytes, reference: events_pb2.StoredValue) -> None:
        reference.value_id, reference.size_bytes = self._values.store(text)
        self._batches.size += len(text)

    def keep_sealed(self, sequence: int, sealed: bytes) -> bool:
        """It goes beside the log, not into it, so that no watcher is sent it."""
        if sealed:
            self._values.save(sealed_id(sequence), sealed)
        return bool(sealed)

    def set_error(self, target: events_pb2.Error, error: Error) -> None:
        target.reason = self.text(error.reason, ID_CHARS)
        target.message = self.text(error.message)
        target.kind = events_pb2.ErrorKind.ValueType(error.kind)
        target.origin_node = error.origin_node

    def small_json(self, text: bytes) -> str:
        if (masked := self._secrets.mask_json(text)) is not text:
            self.has_masked = True
        return masked.decode()

    def text(self, text: str, *limit: int) -> str:
        # Masked first: a secret that had been cut in two would not be found.
        self.has_masked |= (masked := self._secrets.mask_message(text)) != text
        return shorten(masked, *limit)
