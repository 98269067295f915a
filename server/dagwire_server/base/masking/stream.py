"""Masks text that arrives in chunks."""

from dagwire_server.base.masking.secrets import Secrets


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
