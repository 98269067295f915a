import asyncio

from tests.api.tokens import call, make_token, refusal
from tests.graphs import graph, node
from tests.harness import RawClient


async def test_tokens_and_namespaces_hold_across_replicas(start_server, postgres_url):
    maker, other = start_server(store=postgres_url), start_server(store=postgres_url)

    def make(replica):
        return make_token(replica, "submit", name="ci", namespace="team", request_id="once")

    secret = await make(maker)
    async with other.client(token=secret) as client:
        run = await client.run(graph(node("a")))
    assert (await call(maker, secret, "GetRun", run_id=run.id)).run.run_id == run.id
    assert "NOT_FOUND" in await refusal(call(maker, maker.token, "GetRun", run_id=run.id))
    assert await make(other) == secret

    async with RawClient(other.address, secret, {}) as raw:
        idle = raw.WatchEvents(name="nothing")
        await idle.read()
        await call(maker, maker.token, "DeleteToken", name="ci", namespace="team")
        assert await refusal(idle.read()) == "UNAUTHENTICATED: the token has been revoked"
        assert (await refusal(raw.ListRuns())).startswith("UNAUTHENTICATED")

    seen = len(other.stderr)
    await make_token(maker, "watch", namespace="unasked")
    opened = await asyncio.to_thread(other.wait_for_log, "opened a namespace", seen)
    assert opened["namespace"] == "unasked"


async def test_the_databases_password_reaches_no_command_and_no_log(start_server, postgres_url):
    url = f"{postgres_url}&password=correct-horse"
    variables = {"DAGWIRE_STORE": url, "DATABASE_URL": url, "DB_PASSWORD": "correct-horse"}
    server = start_server("--allow-shell", store=url, env=variables)
    async with server.client() as client:
        inherited = (await client.run(graph(node("a", "shell", {"command": "env"})))).output
    assert "PATH=" in inherited["a"]["stdout"]
    assert "correct-horse" not in repr([inherited, server.stderr])
