"""The settings, the tools and the schema of a question, in the library's terms."""

from typing import Any, get_args

from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ThinkingEffort
from pydantic_ai.tools import ToolDefinition

from dagwire_server.base.values import Json, quote
from dagwire_server.nodes.ai.exchange import Question, Target
from dagwire_server.nodes.ai.process.models import Api, Endpoint
from dagwire_server.nodes.ai.process.tools import is_closed, legal_name, object_schema_of
from dagwire_server.nodes.builtin import ObjectionError

_NAMES = {"max_tokens": "max_tokens", "temperature": "temperature", "stop": "stop_sequences"}
_EFFORTS = {"none": False} | {level: level for level in get_args(ThinkingEffort)}
_OLDER_CLAUDE_TOKENS = 8192
"""The library gives newer models all that they allow, but these only half of this."""


def settings_of(question: Question, target: Target, endpoint: Endpoint) -> Any:
    given = question.settings
    settings = {name: given[key] for key, name in _NAMES.items() if given.get(key, []) != []}
    if "max_tokens" in settings:
        settings["max_tokens"] = int(settings["max_tokens"])
    if endpoint.api is Api.GOOGLE:  # The other clients have this already.
        settings["max_retries"] = 0
    if endpoint.api is Api.RESPONSES:
        settings["openai_store"] = False  # The log has the conversation.
    if given.get("prompt_cache", True):
        settings["cache"] = True
    if question.tools and "tool_choice" in given:
        settings["tool_choice"] = given["tool_choice"]
    if effort := given.get("effort"):
        settings |= _effort(effort, target, endpoint)
    elif endpoint.api is Api.ANTHROPIC and endpoint.model.profile.get(
        "anthropic_rejects_max_tokens_beyond_context_window"
    ):
        settings.setdefault("max_tokens", _OLDER_CLAUDE_TOKENS)
    return settings


def parameters_of(question: Question, api: Api, *, enforce: bool) -> ModelRequestParameters:
    tools = [_tool(tool, api) for tool in question.tools]
    if not enforce:
        return ModelRequestParameters(function_tools=tools)
    # With None, the library asks for strict if the provider's strict mode takes the schema.
    strict = None if is_closed(question.schema) else False
    return ModelRequestParameters(
        function_tools=tools,
        output_mode="native",
        output_object=OutputObjectDefinition(question.schema, name="reply", strict=strict),
        prompted_output_template=False,
    )


def can_enforce(question: Question, api: Api) -> bool:
    """Whether the provider can be asked to hold the reply to the schema."""
    if not question.schema or question.schema.get("type") != "object":
        return False
    # Beside tools, a schema makes some servers refuse, and others suppress every call.
    if question.tools and api not in (Api.RESPONSES, Api.ANTHROPIC):
        return False
    # These have only a strict mode, which would close objects that the plan left open.
    return api not in (Api.ANTHROPIC, Api.BEDROCK) or is_closed(question.schema)


def _tool(tool: Json, api: Api) -> ToolDefinition:
    schema = object_schema_of(tool.get("parameters", {}))
    # Elsewhere, strict tools are few in number or not known.
    may_be_strict = api is Api.RESPONSES and is_closed(schema)
    return ToolDefinition(
        name=legal_name(tool["name"]),
        description=tool.get("description") or None,
        parameters_json_schema=schema,
        strict=None if may_be_strict else False,
    )


def _effort(effort: str, target: Target, endpoint: Endpoint) -> dict[str, Any]:
    """The library drops its own setting for a model that it does not know."""
    profile = endpoint.model.profile
    if endpoint.api is Api.ANTHROPIC and not ("claude" in target.model and effort in _EFFORTS):
        return {"anthropic_effort": effort}
    is_known = profile.get("supports_thinking") and target.provider.kind not in ("openai", "azure")
    if endpoint.api in (Api.CHAT, Api.RESPONSES) and not (is_known and effort in _EFFORTS):
        return {"openai_reasoning_effort": effort}
    if effort not in _EFFORTS:
        raise ObjectionError(
            "effort", f"unknown effort {quote(effort)}", f"use {', '.join(_EFFORTS)}"
        )
    return {"thinking": _EFFORTS[effort]}
