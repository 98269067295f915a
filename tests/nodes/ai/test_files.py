import json
from base64 import b64encode

import pytest

from tests.nodes.graphs import output_of, run_node
from tests.scripted_model import Error

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(200))
PDF = b"%PDF-1.7 " + bytes(range(200))
INLINE = {"type": "image", "media_type": "image/png", "data": b64encode(PNG).decode()}
MODELS = [
    "openai/scripted",
    "responses/gpt-6.2-sol",
    "anthropic/claude-sonnet-5-6",
    "google/gemini-3.8-flash",
    "bedrock/us.anthropic.claude-sonnet-4-6",
]


def after_a_call(content):
    return [
        {"role": "user", "content": "Look"},
        {"role": "assistant", "tool_calls": [{"id": "a", "name": "look", "arguments": {}}]},
        {"role": "tool", "tool_call_id": "a", "content": content},
    ]


async def first_request(client, model, /, **params):
    model.answer(lambda _: Error(401))
    failed = await run_node(client, "ai", {**params, "tools": [{"name": "look"}]})
    assert model.requests, failed.error
    # Google's SDK writes base64 in the alphabet for URLs.
    return json.dumps(model.requests[0].body).replace("-", "+").replace("_", "/")


@pytest.mark.parametrize("name", MODELS)
async def test_images_and_documents_reach_the_model_inline_or_stored(client, model, name):
    stored = await client.upload(PDF, media_type="application/pdf")
    parts = ["What is this?", INLINE, stored]
    for params in {"prompt": parts}, {"messages": after_a_call(parts)}:
        sent = await first_request(client, model, model=name, **params)
        assert INLINE["data"] in sent and b64encode(PDF).decode() in sent
        assert "$blob" not in sent and '\\"data\\"' not in sent


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{INLINE['data']}"}},
        {"type": "image", "source": {**INLINE, "type": "base64"}},
        {"type": "image", "mimeType": "image/png", "data": INLINE["data"]},
    ],
    ids=["OpenAI", "Anthropic", "MCP"],
)
async def test_a_part_may_be_written_in_the_usual_forms(client, model, part):
    model.script("A dot")
    await output_of(client, "ai", {"prompt": [{"type": "text", "text": "See"}, part]})
    assert model.requests[0].last[1]["image_url"]["url"].endswith(INLINE["data"])


@pytest.mark.parametrize("value", [["a", "b"], [{"type": "image", "url": "u", "title": "t"}], []])
async def test_other_values_are_sent_as_json(client, model, value):
    model.script("Hi")
    await output_of(client, "ai", {"prompt": value})
    assert json.loads(model.requests[0].last) == value


STORED = {"$blob": "0" * 32, "size": 5, "media_type": "image/png"}


@pytest.mark.parametrize(
    ("part", "words"),
    [
        ({"type": "image", "data": "AAAA"}, "not a whole one"),
        ({"type": "image", "path": "a.png"}, "not a whole one"),
        ({"media_type": "image/png", "data": "AAAA"}, "not a whole one"),
        ({"$blob": "0" * 32}, "not a whole one"),
        ({"q": "What?", "image": STORED}, "only as its id"),
        ({**INLINE, "data": "data:image/png;base64,AAAA"}, "as url"),
        ({**INLINE, "media_type": "application/octet-stream"}, "set its media_type"),
    ],
)
async def test_a_miswritten_file_is_refused_rather_than_sent_as_json(client, model, part, words):
    model.script("Hi")
    failed = await run_node(client, "ai", {"prompt": ["Look", part]})
    assert (failed.error.reason, model.requests) == ("INVALID_PARAMS", [])
    assert words in failed.error.message


async def test_a_file_of_text_is_sent_as_text_and_masked(client, model):
    model.script("Hi")
    stored = await client.upload(b"stored 1234", media_type="text/csv")
    inline = {"type": "document", "url": "data:text/plain,inline%201234"}
    await output_of(client, "ai", {"prompt": ["${{ secrets.PIN }}", stored, inline]})
    assert model.requests[0].last == "***\n\nstored ***\n\ninline ***"


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("kind", ["image", "document"])
async def test_the_server_never_fetches_a_url(client, model, name, kind):
    """The library would refuse this address too, but in other words."""
    url = f"{model.url}/file"
    model.answer(lambda _: Error(401))
    failed = await run_node(client, "ai", {"model": name, "prompt": {"type": kind, "url": url}})
    if model.requests:
        assert url in json.dumps(model.requests[0].body)
    else:
        assert "response: blob" in failed.error.message


async def test_what_a_model_cannot_take_fails_a_prompt_but_not_a_tools_result(client, model):
    missing = {"$blob": "0" * 32, "size": 5, "media_type": "image/png"}
    archive = await client.upload(b"PK", media_type="application/zip")
    model.script("Fine")
    await output_of(client, "ai", {"messages": after_a_call(archive)})
    assert "application/zip is left out" in model.requests[0].last
    for file in missing, {**missing, "size": 2**31}, {**INLINE, "data": "?"}:
        model.script("Fine")
        failed = await run_node(client, "ai", {"prompt": file}, retry=1)
        assert (failed.status, failed.attempts, model.requests) == ("failed", 1, [])
        await output_of(client, "ai", {"messages": after_a_call(["Here", file])})
        assert "is left out" in model.requests[0].last

    model.script(Error(500, "image input is not supported"), "Fine")
    await output_of(client, "ai", {"messages": after_a_call(INLINE)})
    assert "is left out" in model.requests[1].last
