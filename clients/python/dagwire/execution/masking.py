"""Masks text that arrives in chunks."""

from typing import Protocol


class Secrets(Protocol):
    """Only a server knows the secrets, so it provides this."""

    def spans(self, text: str) -> list[tuple[int, int]]:
        """The start and end of each secret in the text, in order."""

    def mask(self, text: str) -> str: ...

    def open_start(self, text: str) -> int:
        """Where the longest ending of `text` that could grow into a secret starts."""


class StreamMask:
    """Masks a stream of chunks, holding back an ending that the next could make into a secret."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._held = ""

    def feed(self, chunk: str) -> str:
        text = self._held + chunk
        cut = self._secrets.open_start(text)
        spans = self._secrets.spans(text)
        cut = next((start for start, end in spans if start < cut < end), cut)
        self._held = text[cut:]
        return self._secrets.mask(text[:cut]) if spans else text[:cut]

    def finish(self) -> str:
        text, self._held = self._held, ""
        return self._secrets.mask(text)
