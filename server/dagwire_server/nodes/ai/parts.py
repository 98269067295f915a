"""The parts of a message's content: texts, and files that are inline, stored or at a URL.

A part is read into text, or into an object with `media_type` and one of `data`, `$blob` and `url`.
"""

from base64 import b64decode, b64encode
from contextlib import suppress
from urllib.parse import unquote_to_bytes

from dagwire_server.base.values import Json
from dagwire_server.nodes.builtin import ObjectionError, as_text

_FILE_TYPES = ("image", "document", "audio", "image_url", "file")
_USUAL_TYPES = {"image": "image/*", "image_url": "image/*", "document": "application/pdf"}
_FILE_KEYS = {"type", "data", "path", "url", "media_type", "mimeType", "source", "image_url"}
_TEXT_ENDINGS = ("/json", "+json", "/xml", "/yaml", "/x-yaml", "/toml", "/x-ndjson")


def parts_of(content: Json) -> list[Json] | None:
    """None for any other value, which a model is sent as text."""
    items = content if isinstance(content, list) else [content]
    if all(isinstance(item, str) for item in items):
        return None
    parts = [_part(item) for item in items]
    return None if None in parts else parts


def as_parts(content: Json) -> list[Json]:
    return parts_of(content) or ["" if content is None else as_text(content)]


def refuse_lost_files(param: str, content: Json) -> None:
    """A file that is miswritten or misplaced would silently reach the model as JSON."""
    if parts_of(content):
        return
    for item in content if isinstance(content, list) else [content]:
        if isinstance(_part(item), dict):
            hint = "write each other item as text, as with to_json()"
            raise ObjectionError(param, "a list with a file may hold only texts and files", hint)
        if _is_meant_as_file(item):
            hint = "give a whole file value, {type, media_type, data} or {type, url}"
            raise ObjectionError(param, "a part looks like a file, but is not a whole one", hint)
        if _holds_file(item):
            problem = "a file inside another value would reach the model only as its id"
            raise ObjectionError(param, problem, "give a list of texts and files")


def _is_meant_as_file(item: Json) -> bool:
    match item:
        case {"$blob": _}:
            return True
        case {"type": "image" | "document" | "audio" | "image_url"}:
            return len(item) > 1 and bool(item.keys() <= _FILE_KEYS)
        case {"data": str()}:
            is_typed = _media_type(item, "") or item.get("type") == "file"
            return bool(is_typed and item.keys() <= _FILE_KEYS)
    return False


def _holds_file(value: Json) -> bool:
    if isinstance(value, dict):
        return "$blob" in value or any(map(_holds_file, value.values()))
    return isinstance(value, list) and any(map(_holds_file, value))


def as_content(parts: list[Json]) -> list[Json]:
    """What `parts_of` reads into these parts."""
    return [
        {"type": "text", "text": part} if isinstance(part, str) else {"type": "file", **part}
        for part in parts
    ]


def message_of(output: Json) -> Json:
    """From the output of an `ai` node. Its `reply` holds what the provider wants back unchanged."""
    kept = {name: output[name] for name in ("tool_calls", "reply") if output.get(name)}
    return {"role": "assistant", "content": output["text"], **kept}


def is_text(media_type: str) -> bool:
    return media_type.startswith("text/") or media_type.endswith(_TEXT_ENDINGS)


def size_of(file: Json) -> int:
    return int(file.get("size") or len(file.get("data", "")) * 3 // 4)


def left_out(file: Json, why: str) -> str:
    return f"[a file of the type {file['media_type']} is left out: {why}]"


def _part(item: Json) -> Json:
    match item:
        case str():
            return item
        case {"$blob": str(blob), "size": int(size)} if size >= 0:
            return {"$blob": blob, "size": size, "media_type": _media_type(item)}
        case {"type": "text", "text": str(text)} if item.keys() <= {"type", "text", "annotations"}:
            return text
        case {"type": str(kind)} if kind in _FILE_TYPES:
            return _file(item, kind)
    return None


def _file(item: Json, kind: str) -> Json:
    """OpenAI, Anthropic and MCP each have a form of their own, which users will paste."""
    source = item.get("source") or item.get("image_url") or item.get("file") or item
    match source:
        case {"$blob": _} if source is not item:
            return _part(source)
        case {"data": str(data)} if media_type := _media_type(source, ""):
            return _inline(media_type, data, is_base64=source.get("type") != "text")
        case {"url": str(url)} | {"file_data": str(url)} if url.startswith("data:"):
            head, _, data = url.removeprefix("data:").partition(",")
            media_type = head.partition(";")[0].lower() or "text/plain"
            if not head.endswith(";base64"):
                data = b64encode(unquote_to_bytes(data)).decode()
            return _inline(media_type, data, is_base64=True)
        # A search result may look alike, but has further members.
        case {"url": str(url)} if source.keys() <= {"type", "url", "media_type", "detail"}:
            if media_type := _media_type(source, _USUAL_TYPES.get(kind, "")):
                return {"url": url, "media_type": media_type}
    return None


def _inline(media_type: str, data: str, *, is_base64: bool) -> Json:
    """A file of text becomes text, which every model takes and which can be masked."""
    if not is_base64:
        return data
    if is_text(media_type):
        with suppress(ValueError):
            return b64decode(data).decode(errors="replace")
    return {"data": data, "media_type": media_type}


def _media_type(item: Json, default: str = "application/octet-stream") -> str:
    written = item.get("media_type") or item.get("mimeType") or default
    return str(written).partition(";")[0].strip().lower()
