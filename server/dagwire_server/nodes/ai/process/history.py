"""Writes a question's messages in the library's terms."""

from base64 import b64decode
from collections.abc import Iterator
from typing import Any

from pydantic_ai.messages import (
    BinaryContent,
    DocumentUrl,
    ImageUrl,
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    SystemPromptPart,
    ToolReturnPart,
    UserPromptPart,
)

from dagwire_server.base.values import Json
from dagwire_server.nodes.ai.exchange import Question
from dagwire_server.nodes.ai.parts import left_out
from dagwire_server.nodes.ai.process.models import Api
from dagwire_server.nodes.ai.process.replies import response_of
from dagwire_server.nodes.ai.process.tools import legal_name
from dagwire_server.nodes.builtin import ObjectionError

_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_PDF = "application/pdf"
_FETCHED_BY_PROVIDER = {
    Api.CHAT: ("image/",),
    Api.RESPONSES: ("image/", _PDF),
    Api.ANTHROPIC: ("image/", _PDF),
}
"""The library would fetch any other URL itself, past the server's rules for addresses."""


def history_of(
    question: Question, provider: str, api: Api, *, tool_files: bool
) -> list[ModelMessage]:
    """Without `tool_files`, the files in tools' results are left out."""
    history: list[ModelMessage] = []
    parts: list[ModelRequestPart] = [SystemPromptPart(question.system)] if question.system else []
    names: dict[str, str] = {}
    schemas = {tool["name"]: tool.get("parameters") for tool in question.tools}
    for message in question.messages:
        if message["role"] == "assistant":
            names |= {call["id"]: call["name"] for call in message.get("tool_calls", ())}
            if (response := response_of(message, provider, schemas)).parts:
                history += [ModelRequest(parts), response] if parts else [response]
                parts = []
        elif message["role"] == "tool":
            name = legal_name(names.get(message["tool_call_id"], "tool"))
            parts.append(_result(message, name, api, tool_files))
        else:
            content = [_content(part, api) for part in message["content"]]
            parts.append(UserPromptPart(_simplest(content)))
    return [*history, ModelRequest(parts)] if parts else history


def _result(message: Json, name: str, api: Api, with_files: bool) -> ToolReturnPart:
    items = [*_result_items(message["content"], api, with_files)]
    text = "\n".join(item for item in items if isinstance(item, str))
    files = [item for item in items if not isinstance(item, str)]
    failed = bool(message.get("is_error"))
    if failed and api in (Api.CHAT, Api.RESPONSES):  # These have no flag for it.
        text, failed = f"Error: {text}", False
    text = text or ("failed" if failed else "")
    content = [*filter(None, [text]), *files] if files else text
    outcome: Any = "failed" if failed else "success"
    return ToolReturnPart(name, content, message["tool_call_id"], outcome=outcome)


def _result_items(parts: list[Json], api: Api, with_files: bool) -> Iterator[Any]:
    """A tool has already acted, so what the model cannot take must not fail the turn."""
    for part in parts:
        if isinstance(part, str):
            yield part
        elif "url" in part:
            yield part["url"]
        elif with_files and (part["media_type"] in (*_IMAGES, _PDF) or _is_media(part, api)):
            try:
                yield _content(part, api)
            except ObjectionError as error:
                yield left_out(part, error.objection.message)
        else:
            yield left_out(part, "the model cannot take it")


def _is_media(part: Json, api: Api) -> bool:
    return api is Api.GOOGLE and part["media_type"].startswith(("audio/", "video/"))


def _content(part: Json, api: Api) -> Any:
    if isinstance(part, str):
        return part
    media_type = part["media_type"]
    if url := part.get("url"):
        is_fetched = media_type.startswith(_FETCHED_BY_PROVIDER.get(api, ()))
        if not (is_fetched and url.startswith(("https://", "http://"))):
            problem = f"this provider does not fetch {media_type} from a URL"
            hint = "fetch it with an http node that has response: blob, and give its body"
            raise ObjectionError("messages", problem, hint)
        if media_type == _PDF:
            return DocumentUrl(url, media_type=_PDF)
        return ImageUrl(url, media_type="image/jpeg" if media_type == "image/*" else media_type)
    try:
        data = b64decode("".join(part["data"].split()), validate=True)
    except ValueError:
        raise ObjectionError("messages", "a file's data is not base64", "encode it") from None
    return BinaryContent(data, media_type=media_type)


def _simplest(content: list[Any]) -> Any:
    """Some servers take no list, even of texts."""
    return "\n\n".join(content) if all(isinstance(item, str) for item in content) else content
