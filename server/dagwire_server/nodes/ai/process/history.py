"""Writes a question's messages in the library's terms."""

from base64 import b64decode
from typing import Any, get_args

from pydantic_ai.messages import (
    BinaryContent,
    DocumentMediaType,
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

_DOCUMENTS = get_args(DocumentMediaType)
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
    parts: list[ModelRequestPart] = (
        [SystemPromptPart(question.system)] if question.system.strip() else []
    )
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
    items = [_result_item(part, api, with_files) for part in message["content"]]
    text = _unless_blank("\n".join(item for item in items if isinstance(item, str)))
    files = [item for item in items if not isinstance(item, str)]
    failed = bool(message.get("is_error"))
    if failed and api in (Api.CHAT, Api.RESPONSES):  # These have no flag for it.
        text, failed = f"Error: {text}", False
    text = text or ("failed" if failed else "" if files else "[no output]")
    content = [*filter(None, [text]), *files] if files else text
    outcome: Any = "failed" if failed else "success"
    return ToolReturnPart(name, content, message["tool_call_id"], outcome=outcome)


def _result_item(part: Json, api: Api, with_files: bool) -> Any:
    """A tool has already acted, so what the model cannot take must not fail the turn."""
    if isinstance(part, str):
        return part
    if "url" in part:
        return part["url"]
    try:
        file = _content(part, api)
    except ObjectionError as error:
        return left_out(part, error.objection.message)
    # The library judges files of these kinds by what it knows of the model.
    is_judged = file.is_image or file.is_audio or file.is_video or file.media_type in _DOCUMENTS
    return file if with_files and is_judged else left_out(part, "the model cannot take it")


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
        hint = "give a URL as url" if part["data"].startswith(("data:", "http")) else "encode it"
        raise ObjectionError("messages", "a file's data is not base64", hint) from None
    if media_type == "application/octet-stream":
        hint = "set its media_type, such as image/png or application/pdf"
        raise ObjectionError("messages", f"no model reads a file of the type {media_type}", hint)
    return BinaryContent(data, media_type=media_type)


def _simplest(content: list[Any]) -> Any:
    """Some servers take no list, even of texts."""
    if all(isinstance(item, str) for item in content):
        return _unless_blank("\n\n".join(content))
    return [item for item in content if not isinstance(item, str) or item.strip()]


def _unless_blank(text: str) -> str:
    """Claude refuses blank text, and the library leaves out only what is empty."""
    return text if text.strip() else ""
