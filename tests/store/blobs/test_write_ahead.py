import asyncio

import asyncpg

from tests.graphs import graph, node
from tests.harness import PLUGIN


async def test_other_runs_commit_while_a_very_large_value_is_written(start_server, postgres_url):
    server, size = start_server("--plugin", PLUGIN, store=postgres_url), 5 * 2**20
    blocker = await asyncpg.connect(postgres_url)
    async with server.client() as client:
        async with blocker.transaction():
            await blocker.execute("LOCK dagwire_default.blob_chunks")
            large = asyncio.create_task(client.run(graph(node("big", "big", {"size": size}))))
            while not server.query("SELECT 1 FROM blobs"):
                await asyncio.sleep(0.01)
            assert (await client.run(graph(node("a", "echo", [1])))).output == {"a": [1]}
            assert not large.done()
        await blocker.close()
        assert len(await client.output((await large).id, "big")) == size
    assert server.query("SELECT size FROM blobs") == [(size + 2,)]
    assert server.query("SELECT 1 FROM large_values WHERE length(body) > 1000") == []
