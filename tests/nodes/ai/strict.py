"""Providers that refuse what their documentation says is refused, for `ScriptedModel.answer`.

Each thinks, signs its thought and calls the first tool. Given the result, it answers "Done". A turn
reads 1,000 tokens, 600 of them from the cache, and writes 50, of which 40 are thinking.
"""

import json
import re
import struct
import zlib

from tests.scripted_model import Error, Events, Raw

THOUGHT = "The pin may be 1234, so I will look."
SIGNATURE = "c2ln1234bmVk"
"""Both hold the server's short secret, by chance."""
ARGUMENTS = {"q": "owls"}


class RefusalError(Exception):
    pass


def strictly(provider):
    def answer(request):
        try:
            return provider(request)
        except RefusalError as refusal:
            return Error(400, str(refusal))

    return answer


def require(condition, message):
    if not condition:
        raise RefusalError(message)


def check_tools(tools, name_pattern=r"[a-zA-Z0-9_-]{1,64}"):
    """`tools` are names with schemas. It gives the first name."""
    for name, schema in tools:
        require(re.fullmatch(name_pattern, name), f"invalid tool name {name}")
        require(schema.get("type") == "object", "a tool's schema must be of an object")
        require(not schema.keys() & {"anyOf", "oneOf", "allOf"}, "a combinator is at the top")
        check_schema(schema, schema)
        for key, member in schema["properties"].items():
            require(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key), f"invalid property key {key}")
            require(member.get("type") != "array" or "items" in member, "an array lacks items")
    require(len(dict(tools)) == len(tools), "tool names must be unique")
    return tools[0][0]


def check_schema(part, root):
    if isinstance(part, dict):
        require(isinstance(part.get("required", []), list), "required is not an array")
        target = root
        for step in part.get("$ref", "#").split("/")[1:]:
            require(step in target, f"the reference {part['$ref']} does not resolve")
            target = target[step]
        part = [*part.values()]
    for each in part if isinstance(part, list) else ():
        check_schema(each, root)


def check_strict(schema):
    if isinstance(schema, dict):
        if "properties" in schema:
            require(schema.get("additionalProperties") is False, "strict needs closed objects")
            require({*schema["properties"]} == {*schema.get("required", ())}, "all are required")
        for each in schema.get("properties", {}).values():
            check_strict(each)


def responses(request):
    body = request.body
    require(request.path.endswith("/responses"), "tools need /v1/responses with this model")
    require("temperature" not in body, "temperature is not supported with this model")
    name = check_tools([(tool["name"], tool["parameters"]) for tool in body["tools"]])
    for tool in body["tools"]:
        if tool.get("strict", True):
            check_strict(tool["parameters"])
    items = {item.get("type"): item for item in body["input"]}
    if "function_call_output" in items:
        require("reasoning" in items, "a function call came without its reasoning item")
        require(items["reasoning"].get("encrypted_content") == SIGNATURE, "it is not stored")
        require(items["function_call_output"]["call_id"] == items["function_call"]["call_id"], "id")
        made = [{"type": "message", "id": "msg_1", "role": "assistant", "content": []}]
    else:
        call = {"call_id": "call_1", "name": name, "arguments": ""}
        made = [
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": SIGNATURE},
            {"type": "function_call", "id": "fc_1", **call},
        ]
    response = {"id": "resp_1", "object": "response", "created_at": 1, "model": body["model"]}
    events = [{"type": "response.created", "response": {**response, "status": "in_progress"}}]
    for index, item in enumerate(made):
        at = {"output_index": index}
        events.append({"type": "response.output_item.added", "item": {**item}, **at})
        if item["type"] == "message":
            kind, pieces, at = "output_text", ["Do", "ne"], {**at, "content_index": 0}
            item["content"] = [{"type": "output_text", "text": "Done", "annotations": []}]
        elif item["type"] == "function_call":
            kind, item["arguments"] = "function_call_arguments", json.dumps(ARGUMENTS)
            pieces = [*item["arguments"]]
        else:
            pieces = []
        events += [
            {"type": f"response.{kind}.delta", "item_id": item["id"], "delta": piece, **at}
            for piece in pieces
        ]
        events.append({"type": "response.output_item.done", "item": item, "output_index": index})
    usage = {
        "input_tokens": 1000,
        "input_tokens_details": {"cached_tokens": 600},
        "output_tokens": 50,
        "output_tokens_details": {"reasoning_tokens": 40},
        "total_tokens": 1050,
    }
    done = {**response, "status": "completed", "output": made, "usage": usage}
    return Events([*events, {"type": "response.completed", "response": done}])


def chat(thinking, signing, is_sent_back):
    """A provider of Chat Completions, given a delta with its thought, and its call's extras."""

    def provider(request):
        body = request.body
        functions = [tool["function"] for tool in body["tools"]]
        name = check_tools([(each["name"], each["parameters"]) for each in functions])
        earlier = [each for each in body["messages"] if each["role"] == "assistant"]
        if earlier:
            require(is_sent_back(earlier[0]), "the reasoning must be passed back")
            require(body["messages"][-1]["tool_call_id"] == earlier[0]["tool_calls"][0]["id"], "id")
            deltas = [{"content": "Do"}, {"content": "ne"}]
        else:
            function = {"name": name, "arguments": json.dumps(ARGUMENTS)}
            call = {"index": 0, "id": "call_1", "type": "function", "function": function}
            deltas = [thinking, {"tool_calls": [call | signing]}]
        # Some leave the thinking out of `completion_tokens`.
        usage = {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1050}
        usage["prompt_tokens_details"] = {"cached_tokens": 600}
        head = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": body["model"]}
        head["provider"] = "Upstream"
        choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
        choices.append(
            {"index": 0, "delta": {}, "finish_reason": "stop" if earlier else "tool_calls"}
        )
        chunks = [{**head, "choices": [choice]} for choice in choices]
        return Events([*chunks, {**head, "choices": [], "usage": usage}, "[DONE]"])

    return provider


_GOOGLE_EXTRA = {"google": {"thought_signature": SIGNATURE}}
_DETAIL = {"type": "reasoning.text", "text": THOUGHT, "signature": SIGNATURE, "index": 0}
azure = chat({}, {}, lambda message: True)
deepseek = chat(
    {"reasoning_content": THOUGHT}, {}, lambda message: message.get("reasoning_content") == THOUGHT
)
google_compatible = chat(
    {},
    {"extra_content": _GOOGLE_EXTRA},
    lambda message: message["tool_calls"][0].get("extra_content") == _GOOGLE_EXTRA,
)
openrouter = chat(
    {"reasoning": THOUGHT, "reasoning_details": [{**_DETAIL, "format": "anthropic-claude-v1"}]},
    {},
    lambda message: any(_DETAIL.items() <= d.items() for d in message.get("reasoning_details", ())),
)


def anthropic(request):
    body = request.body
    name = check_tools([(tool["name"], tool["input_schema"]) for tool in body["tools"]])
    require(json.dumps(body).count('"cache_control"') <= 4, "at most 4 cache breakpoints")
    require(body["max_tokens"] > body.get("thinking", {}).get("budget_tokens", 0), "max_tokens")
    turns = [message["content"] for message in body["messages"]]
    sent = [block for turn in turns for block in turn]
    sent += [part for block in sent for part in block.get("content", ()) if isinstance(part, dict)]
    require(all(block.get("text", "x").strip() for block in sent), "blank text")
    if len(turns) > 1:
        signed = {"type": "thinking", "thinking": THOUGHT, "signature": SIGNATURE}
        require(turns[1][0] == signed, "thinking blocks cannot be modified or left out")
        require(turns[2][0].get("tool_use_id") == turns[1][-1]["id"], "tool_result must be first")
        blocks = [({"type": "text", "text": ""}, [{"type": "text_delta", "text": "Done"}])]
    else:
        thinking = [{"type": "thinking_delta", "thinking": letter} for letter in THOUGHT]
        thinking.append({"type": "signature_delta", "signature": SIGNATURE})
        arguments = [{"type": "input_json_delta", "partial_json": c} for c in json.dumps(ARGUMENTS)]
        blocks = [
            ({"type": "text", "text": ""}, [{"type": "text_delta", "text": "\n\n"}]),
            ({"type": "thinking", "thinking": "", "signature": ""}, thinking),
            ({"type": "tool_use", "id": "toolu_1", "name": name, "input": {}}, arguments),
        ]
    usage = {"input_tokens": 100, "cache_read_input_tokens": 600, "output_tokens": 1}
    usage["cache_creation_input_tokens"] = 300
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"]}
    events = [{"type": "message_start", "message": {**message, "content": [], "usage": usage}}]
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    stop = {"stop_reason": "end_turn" if len(turns) > 1 else "tool_use"}
    events.append({"type": "message_delta", "delta": stop, "usage": {"output_tokens": 50}})
    return Events([*events, {"type": "message_stop"}])


def google(request):
    require(request.headers.get("x-goog-api-key"), "API key not valid")
    declared = [each for tool in request.body["tools"] for each in tool["functionDeclarations"]]
    schemas = [d.get("parametersJsonSchema") or d["parameters_json_schema"] for d in declared]
    tools = [(each["name"], schema) for each, schema in zip(declared, schemas, strict=True)]
    name = check_tools(tools, r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,63}")
    contents = request.body["contents"]
    if len(contents) > 1:
        (call,) = [part for part in contents[1]["parts"] if "functionCall" in part]
        require(call.get("thoughtSignature") == SIGNATURE, "a call is missing a thought_signature")
        require(contents[2]["parts"][0]["functionResponse"]["name"] == name, "it answers no call")
        parts = [{"text": "Done"}]
    else:
        call = {"functionCall": {"name": name, "args": ARGUMENTS}, "thoughtSignature": SIGNATURE}
        parts = [{"text": THOUGHT, "thought": True}, call]
    usage = {"promptTokenCount": 1000, "cachedContentTokenCount": 600, "totalTokenCount": 1050}
    usage |= {"candidatesTokenCount": 10, "thoughtsTokenCount": 40}
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
    return Events([{"candidates": [candidate], "usageMetadata": usage}])


def bedrock(request):
    require(request.headers.get("authorization") == "Bearer the-bedrock-key", "not authorized")
    specs = [tool["toolSpec"] for tool in request.body["toolConfig"]["tools"] if "toolSpec" in tool]
    name = check_tools([(spec["name"], spec["inputSchema"]["json"]) for spec in specs])
    turns = [message["content"] for message in request.body["messages"]]
    events = [("messageStart", {"role": "assistant"})]
    if len(turns) > 1:
        signed = {"reasoningText": {"text": THOUGHT, "signature": SIGNATURE}}
        require(turns[1][0].get("reasoningContent") == signed, "the reasoning must be unchanged")
        blocks = [(None, [{"text": "Done"}])]
    else:
        reasoning = [{"reasoningContent": x} for x in ({"text": THOUGHT}, {"signature": SIGNATURE})]
        start = {"toolUse": {"toolUseId": "tooluse_1", "name": name}}
        blocks = [(None, reasoning), (start, [{"toolUse": {"input": json.dumps(ARGUMENTS)}}])]
    for index, (start, deltas) in enumerate(blocks):
        at = {"contentBlockIndex": index}
        events += [("contentBlockStart", {"start": start, **at})] if start else []
        events += [("contentBlockDelta", {"delta": delta, **at}) for delta in deltas]
        events.append(("contentBlockStop", at))
    events.append(("messageStop", {"stopReason": "end_turn" if len(turns) > 1 else "tool_use"}))
    usage = {"inputTokens": 100, "cacheReadInputTokens": 600, "cacheWriteInputTokens": 300}
    events.append(("metadata", {"usage": {**usage, "outputTokens": 50, "totalTokens": 1050}}))
    stream = b"".join(_aws_event(*event) for event in events)
    return Raw(stream, headers={"content-type": "application/vnd.amazon.eventstream"})


def _aws_event(kind, payload):
    """A message of AWS's binary event stream, in which 7 is the type of a string header."""
    headers = b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value
        for name, value in ((b":message-type", b"event"), (b":event-type", kind.encode()))
    )
    data = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(data), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + data
    return message + struct.pack(">I", zlib.crc32(message))
