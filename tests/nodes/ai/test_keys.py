import pytest

from tests.graphs import finish, graph, node
from tests.nodes.graphs import fault_of, output_of, run_late, run_node
from tests.scripted_model import KEYS, Error


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("openai/scripted", KEYS["openai"]),
        ("anthropic/scripted", KEYS["anthropic"]),
        ("gateway/any", "the-gateway-key"),
        ("keyless", None),
        ("keyless-anthropic/any", None),
    ],
)
async def test_a_provider_gets_its_own_key_and_nothing_from_the_environment(
    client, model, name, key
):
    model.script("Hi")
    await output_of(client, "ai", {"model": name, "prompt": "Hello"})
    headers = model.requests[0].headers
    assert headers.get("authorization") == (key and f"Bearer {key}")
    assert "ambient" not in str(headers)


async def test_a_provider_gets_the_headers_and_the_dialect_of_its_table(client, model):
    model.script("Hi")
    await output_of(client, "ai", {"model": "gateway/a/b", "prompt": "Hello", "max_tokens": 9})
    (request,) = model.requests
    assert request.headers["x-team"] == "blue"
    assert (request.body["model"], request.body["max_completion_tokens"]) == ("a/b", 9)


async def test_a_key_that_comes_back_is_masked(client, model):
    model.script(f"It is {KEYS['openai']}.", Error(401, f"Incorrect key: {KEYS['openai']}"))
    assert (await output_of(client, "ai", {"prompt": "Hello"}))["text"] == "It is ***."
    assert (await run_node(client, "ai", {"prompt": "Hello"})).error.message.endswith("key: ***")


async def test_a_graph_cannot_get_at_a_key(client):
    assert await fault_of(client, "value", {"key": "${{ secrets.GATEWAY_KEY }}"})
    read = await run_late(client, "file", {"action": "read", "path": "services.toml"})
    assert read.error.reason == "NOT_ALLOWED"
    script = 'echo "[$GATEWAY_KEY$OPENAI_API_KEY$ANTHROPIC_API_KEY]"'
    assert (await output_of(client, "script", {"script": script}))["stdout"] == "[]\n"


async def test_only_random_secrets_are_masked_in_a_schema_and_in_tools(client, model):
    model.script({"env": "production"})
    env = {"enum": ["production", "staging"], "description": "Not q7Zk2vX9pLw4Rt8NbC1y."}
    schema = {"type": "object", "properties": {"env": env}}
    tool = {"name": "deploy", "description": "Deploys to production.", "parameters": schema}
    params = {"prompt": "Is ${{ secrets.DB }} production?", "schema": schema, "tools": [tool]}
    branch = node("b", if_="nodes.a.output.json.env == 'production'")
    run = await finish(client, graph(node("a", "ai", params), branch))
    assert run.nodes["b"].status == "completed"
    (request,) = model.requests
    assert request.last == "Is *** ***?"
    sent = str(request.body)
    assert "Deploys to production." in sent
    assert "'***', 'staging'" not in sent and '"***","staging"' not in sent
    assert "Not ***." in sent and "q7Zk2vX9pLw4Rt8NbC1y" not in sent
