"""Graphs of one node, which is all that most tests of a type need."""


def single(kind, params, **fields):
    return {"nodes": [{"id": "n", "type": kind, "params": params, **fields}]}


async def run_graph(client, graph, **options):
    """The nodes of the finished run, by id."""
    run = await client.run(graph, **options)
    return (await client.get(run.id)).nodes


async def run_node(client, kind, params, **fields):
    return (await run_graph(client, single(kind, params, **fields)))["n"]


async def output_of(client, kind, params, **fields):
    node = await run_node(client, kind, params, **fields)
    assert node.status == "completed", node.error
    return node.output


async def run_late(client, kind, params, **fields):
    """Run a node whose params are all templates, so that nothing can be refused at submit."""
    graph = single(kind, {name: f"${{{{ input.{name} }}}}" for name in params}, **fields)
    return (await run_graph(client, graph, input=params))["n"]


async def fault_of(client, kind, params):
    (fault,) = (await client.validate(single(kind, params))).faults
    return fault
