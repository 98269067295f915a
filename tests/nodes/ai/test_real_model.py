"""Runs only if REAL_MODEL_URL is an OpenAI-compatible endpoint, as docs/models.md describes."""

import os

import pytest

from tests.graphs import finish, graph, node
from tests.nodes.graphs import output_of, run_node

URL = os.environ.get("REAL_MODEL_URL")


@pytest.mark.skipif(not URL, reason="REAL_MODEL_URL is not set")
async def test_a_real_model_answers_fits_a_schema_and_is_cut_off(start_server):
    env = {"OPENAI_BASE_URL": URL, "OPENAI_API_KEY": os.environ.get("REAL_MODEL_KEY", "")}
    model = {"model": f"openai/{os.environ.get('REAL_MODEL', 'default')}"}
    colour = {"colour": {"enum": ["blue", "green"]}}
    schema = {"type": "object", "properties": colour, "required": ["colour"]}
    async with start_server(env=env).client() as client:
        question = {"prompt": "What colour is the sky?", "schema": schema, "max_tokens": 2000}
        output = await output_of(client, "ai", model | question)
        story = await run_node(client, "ai", model | {"prompt": "Tell a story.", "max_tokens": 16})
    assert output["json"]["colour"] in ("blue", "green")
    assert output["usage"]["input_tokens"] > 0
    assert (story.error.reason, story.output["usage"]["output_tokens"]) == ("TRUNCATED", 16)


@pytest.mark.skipif(not URL, reason="REAL_MODEL_URL is not set")
async def test_a_real_model_runs_an_agent_that_outgrows_a_small_window(start_server):
    env = {"OPENAI_BASE_URL": URL, "OPENAI_API_KEY": os.environ.get("REAL_MODEL_KEY", "")}
    messages = [
        {"role": "user", "content": "Read the page."},
        {"role": "assistant", "tool_calls": [{"id": "a", "name": "read", "arguments": {}}]},
        {"role": "tool", "tool_call_id": "a", "content": "The sky is blue. " * 3000},
    ]
    params = {
        "model": f"openai/{os.environ.get('REAL_MODEL', 'default')}",
        "messages": messages,
        "prompt": "What colour is the sky? Answer in one word.",
        "tools": [{"type": "value", "name": "read", "params": {"page": "The sky is blue."}}],
        "temperature": 0,
    }
    async with start_server(env=env).client() as client:
        run = await finish(client, graph(node("a", "agent", params)))
    assert run.nodes["a"].status == "completed", run.nodes["a"].error
    assert "blue" in run.nodes["a"].output["text"].lower()
