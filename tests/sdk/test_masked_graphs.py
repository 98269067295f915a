import pytest

import dagwire
from tests.graphs import node


async def test_a_graph_is_masked_once_an_extension_has_a_secret_and_so_is_its_fork(start_server):
    server = start_server(env={"DAGWIRE_SECRET_KEY": "sk-9fQ2xLw7Zr4TbV1nKp8YcE3m"})
    async with server.client() as client:
        run = await client.run({"open": True, "nodes": [node("a", "value", "***")]})
        assert not (await client.get(run.id, graph=True)).graph_masked

        await client.extend(run.id, [node("b", "value", "sk-9fQ2xLw7Zr4TbV1nKp8YcE3m")])
        with pytest.warns(dagwire.MaskedGraphWarning):
            assert (await client.get(run.id, graph=True)).graph_masked

        await client.close_run(run.id)
        fork = await client.fork(run.id)
        for run_id in (run.id, fork.id):
            with pytest.warns(dagwire.MaskedGraphWarning):
                assert (await client.get(run_id, graph=True)).graph_masked
