"""The params and the output of the `ai` type."""

from dagwire_server.graph.catalogue import TypeInfo
from dagwire_server.nodes.ai.archive import ARCHIVE
from dagwire_server.nodes.builtin import described, object_schema

DEFAULT_REPAIRS = 2
_PARTS = "a list of texts, images and files"

TOOL = object_schema(
    ["name"],
    name=described("string", "What the model calls it."),
    description=described("string", "What it does."),
    parameters=described("object", "The JSON Schema of its arguments."),
)
_TOOL_CALL = object_schema(
    ["id", "name", "arguments"],
    id=described("string", "Unique in the conversation."),
    name=described("string", "The tool."),
    arguments=described(None, "An object, or the model's text if that is none."),
)
MESSAGE = {
    **object_schema(
        ["role"],
        role=described("string", "Who speaks.", enum=["system", "user", "assistant", "tool"]),
        content=described(None, f"Text, {_PARTS}, or any other value as JSON."),
        tool_calls=described("array", "Of an assistant: the calls it made.", items=_TOOL_CALL),
        reply=described("object", "Of an assistant: the reply of the node that gave it."),
        tool_call_id=described("string", "Of a tool: the call that this answers."),
        is_error=described("boolean", "Of a tool: whether the call failed."),
    ),
    "if": {"properties": {"role": {"const": "tool"}}},
    "then": {"required": ["tool_call_id"]},
}
_ITEM = {"if": {"type": "object", "required": ["$blob"]}, "then": ARCHIVE, "else": MESSAGE}
SETTINGS = {
    "model": described("string", "PROVIDER/NAME. The default is the operator's."),
    "system": described("string", "Instructions that come before the conversation."),
    "schema": described("object", "A JSON Schema. The reply must fit it, and is given as json."),
    "repairs": described(
        "integer",
        f"How often a reply that does not fit may be corrected. Default {DEFAULT_REPAIRS}.",
        minimum=0,
        maximum=5,
    ),
    "tool_choice": described(
        "string", "Whether it may or must call a tool.", enum=["auto", "none", "required"]
    ),
    "max_tokens": described("integer", "A longer reply fails the node.", minimum=1),
    "temperature": described("number", "Lower is less random.", minimum=0, maximum=2),
    "stop": described("array", "Texts that end the reply.", items={"type": "string"}),
    "effort": described("string", "How hard a model reasons.", examples=["low", "high"]),
    "prompt_cache": described("boolean", "Ask the provider to cache the prompt. Default true."),
}
"""The params that an agent passes on to its turns."""

AI = TypeInfo(
    name="ai",
    description="Ask a language model, for text, for JSON that fits a schema, or for tool calls.",
    params_schema=object_schema(
        prompt=described(None, f"What to ask: text, {_PARTS}, or any other value as JSON."),
        messages=described("array", "A conversation, which prompt may go on with.", items=_ITEM),
        tools=described("array", "What the model may ask to call. Nothing is run.", items=TOOL),
        shorten=described("boolean", "Shorten the conversation to fit the model's window."),
        archive=described("boolean", "Also store messages as files, and give those as archived."),
        **SETTINGS,
    ),
    output_schema=object_schema(
        ["text", "tool_calls", "usage"],
        text=described("string", "The reply."),
        json=described(None, "With schema, the reply parsed, unless it calls tools."),
        tool_calls=described("array", "The calls that the model asks for.", items=_TOOL_CALL),
        reply=described("object", "The reasoning and signatures, to send back in a message."),
        messages=described("array", "Given messages and a prompt: those, and the reply."),
        archived=described("array", "With archive, files that stand for the messages."),
        usage=object_schema(
            ["input_tokens", "output_tokens", "cost"],
            input_tokens=described("integer", "Cached ones included."),
            output_tokens=described("integer", "Reasoning included."),
            cost=described("number", "0 if the model's price is not known."),
        )
        | {"description": "What this attempt used, repairs included."},
    ),
    idempotent=True,
    waits_on_network=True,
    uses_service_keys=True,
    text_params=frozenset({"prompt", "system", "stop"}),
)
