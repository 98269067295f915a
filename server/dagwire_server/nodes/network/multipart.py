"""A form as multipart/form-data (RFC 7578), with its files left to be read as it is sent."""

import secrets
from collections.abc import Mapping
lazy import mimetypes

from dagwire.file_values import FileValue, check_file, is_file, is_media_type
from dagwire_server.base.values import Json, quote
from dagwire_server.nodes.builtin import ObjectionError, as_text

type Piece = bytes | FileValue

_PART_KEYS = {"content", "filename", "media_type"}
# These are the HTML standard's escapes, which is what servers undo.
_ESCAPES = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A"})


def encode_form(fields: Mapping[str, Json]) -> tuple[str, list[Piece]]:
    """The Content-Type, and the body."""
    boundary = secrets.token_hex(16)
    pieces: list[Piece] = []
    for name, given in fields.items():
        for value in given if isinstance(given, list) else [given]:
            headers, content = _part(name, value)
            pieces += f"--{boundary}\r\n{headers}\r\n".encode(), content, b"\r\n"
    return f"multipart/form-data; boundary={boundary}", [*pieces, f"--{boundary}--\r\n".encode()]


def file_param(param: str, value: Json) -> FileValue:
    try:
        return check_file(value)
    except ValueError as error:
        raise ObjectionError(param, f"{param} holds a malformed file", str(error)) from None


def _part(name: str, value: Json) -> tuple[str, Piece]:
    part = value if isinstance(value, dict) and not is_file(value) else {"content": value}
    filename, media_type = part.get("filename"), part.get("media_type")
    if "content" not in part or part.keys() - _PART_KEYS:
        hint = "write an object as {content: VALUE}, with a filename and a media_type if you like"
        raise ObjectionError("multipart", f"the field {quote(name)} is not a part", hint)
    if not (media_type is None or is_media_type(media_type)):
        message = f"the field {quote(name)} has an invalid media_type"
        raise ObjectionError("multipart", message, 'write it as "image/png"')

    content: Piece
    if is_file(part["content"]):
        content = file_param("multipart", part["content"])
        media_type = media_type or content["media_type"]
        # Servers take a part without a filename for text, and many go by the name's extension.
        extension = mimetypes.guess_extension(media_type.partition(";")[0].strip())
        filename = filename or name + (extension or "")
    else:
        content = as_text(part["content"]).encode()
        if isinstance(part["content"], (dict, list)):
            media_type = media_type or "application/json"

    headers = f'Content-Disposition: form-data; name="{name.translate(_ESCAPES)}"'
    if filename:
        headers += f'; filename="{as_text(filename).translate(_ESCAPES)}"'
    if media_type:
        headers += f"\r\nContent-Type: {media_type}"
    return headers + "\r\n", content
