"""The operator's secrets, and how they are kept out of everything that is stored or logged."""

import base64
import json
import re
from collections.abc import Iterator, Mapping

from dagwire_server.limits import SHORTEST_SECRET_CHARS
from dagwire_server.values import CUT_MARK, Json, decode, encode

MASK = "***"
# Shorter parts of a secret would match by chance.
_SHORTEST_PART = 8


class Secrets:
    """Finds a secret however each of its characters is percent-encoded or escaped, or in base64."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self.values = dict(values)
        texts = {text for value in values.values() for text in _disguises(value)}
        self._spellings = [[_spellings(char) for char in text] for text in texts]
        if not texts:
            return

        import re2

        options = re2.Options()
        options.longest_match, options.log_errors, options.max_mem = True, False, 256 << 20
        self._pattern = re2.compile(
            "|".join(
                "".join(f"(?:{'|'.join(map(re2.escape, forms))})" for forms in secret)
                for secret in self._spellings
            ),
            options,
        )

    def spans(self, text: str) -> list[tuple[int, int]]:
        return [match.span() for match in self._pattern.finditer(text)] if self.values else []

    def mask(self, text: str) -> str:
        if not self.values:
            return text
        return str(self._pattern.sub(MASK, text.encode(errors="backslashreplace").decode()))

    def mask_message(self, text: str) -> str:
        """Also masks the start of a secret that `shorten` has cut in two."""
        if not self.values:
            return text
        text = self.mask(text)
        for cut in reversed([mark.start() for mark in CUT_MARK.finditer(text)]):
            start = self.open_start(text[:cut])
            if cut - start >= SHORTEST_SECRET_CHARS:
                text = text[:start] + MASK + text[cut:]
        return text

    def open_start(self, text: str) -> int:
        """Where the longest ending of `text` that could grow into a secret starts."""
        return min((_open_start(text, secret) for secret in self._spellings), default=len(text))

    def mask_json(self, text: bytes) -> bytes:
        if self.values and self._pattern.search(text.decode()):
            return encode(self._mask_value(decode(text)))
        return text

    def _mask_value(self, value: Json) -> Json:
        if isinstance(value, str):
            return self.mask(value)
        if isinstance(value, list):
            return [self._mask_value(item) for item in value]
        if isinstance(value, dict):
            return {self.mask(key): self._mask_value(item) for key, item in value.items()}
        return MASK if type(value) in (int, float) and self.spans(str(value)) else value


class StreamMask:
    """Masks a stream of chunks, holding back an ending that the next could make into a secret."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._held = ""

    def feed(self, chunk: str) -> str:
        text = self._held + chunk
        cut = self._secrets.open_start(text)
        cut = next((start for start, end in self._secrets.spans(text) if start < cut < end), cut)
        self._held = text[cut:]
        return self._secrets.mask(text[:cut])

    def finish(self) -> str:
        text, self._held = self._held, ""
        return self._secrets.mask(text)


def _disguises(value: str) -> Iterator[str]:
    yield value
    yield value.strip()
    # A command may well print only some lines of a key file.
    yield from (line for line in map(str.strip, value.splitlines()) if len(line) >= _SHORTEST_PART)
    # Base64 depends on where in a group of three bytes the secret starts.
    data = value.encode()
    for offset in range(3):
        encoded = base64.b64encode(bytes(offset) + data).decode()
        fragment = encoded[(offset * 4 + 2) // 3 : (offset + len(data)) * 4 // 3]
        if len(fragment) >= _SHORTEST_PART:
            yield fragment


def _spellings(char: str) -> tuple[str, ...]:
    if char.isascii() and char.isalnum():
        return (char,)
    percent = "".join(f"%{byte:02X}" for byte in char.encode())
    forms = {char, percent, percent.lower(), percent.replace("%", "%25")}
    forms |= {json.dumps(char)[1:-1], repr(char)[1:-1], f"\\u{ord(char):04x}", "\\" + char}
    if char == " ":
        forms.add("+")
    # The same again, as it looks inside a JSON string.
    return tuple(forms | {encode(form).decode()[1:-1] for form in forms})


def _open_start(text: str, secret: list[tuple[str, ...]]) -> int:
    longest = sum(max(map(len, forms)) for forms in secret)
    first = re.compile("|".join(re.escape(form[0]) for form in secret[0]))
    for candidate in first.finditer(text, max(0, len(text) - longest)):
        positions = {candidate.start()}
        for forms in secret:
            steps = [(at, form) for at in positions for form in forms]
            if any(len(text) - at < len(form) and form.startswith(text[at:]) for at, form in steps):
                return candidate.start()
            positions = {at + len(form) for at, form in steps if text.startswith(form, at)}
            if not positions:
                break
    return len(text)
