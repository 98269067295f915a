"""Every kind that the services file takes can be set up, and sends its key to its own address."""

import pytest

from dagwire_server.nodes.services_file import KINDS
from tests.nodes.ai import strict
from tests.nodes.graphs import output_of

ANSWERS = {
    "bedrock-mantle": strict.responses,
    "google-cloud": strict.google,
    "meta": strict.responses,
}
MODELS = {
    "bedrock-mantle": "openai.gpt-5.6-sol",
    "otari": "openai:gpt-4.1",
    "snowflake": "openai-gpt-4.1",
}


@pytest.mark.parametrize(
    "kind", [k for k in KINDS if k not in ("anthropic", "google", "bedrock", "cloudflare")]
)
async def test_a_kind_answers(client, model, kind):
    model.answer(strict.strictly(ANSWERS.get(kind, strict.azure)))
    name = f"any-{kind}/{MODELS.get(kind, 'openai/gpt-4.1')}"
    output = await output_of(
        client, "ai", {"model": name, "prompt": "Go", "tools": [{"name": "f"}]}
    )
    assert output["tool_calls"][0]["arguments"] == strict.ARGUMENTS
    assert output["usage"]["output_tokens"] == 50
    assert "the-key-of-any-kind" in str(model.requests[0].headers)


async def test_cloudflare_answers_with_a_model_that_takes_no_tools(client, model):
    model.script("Hi")
    output = await output_of(client, "ai", {"model": "any-cloudflare/@cf/any", "prompt": "Hello"})
    assert output["text"] == "Hi"
