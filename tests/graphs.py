"""Short ways to write the graphs that tests need."""


def node(node_id, node_type="noop", params=None, **fields):
    """A trailing underscore lets a field be named `if_` or `finally_`."""
    fields = {name.rstrip("_"): value for name, value in fields.items()}
    return {"id": node_id, "type": node_type, **({"params": params} if params else {}), **fields}


def edge(source, target, condition=None, **fields):
    return {"source": source, "target": target, "condition": condition, **fields}


def graph(*nodes, **fields):
    return {"nodes": list(nodes), **fields}


def chain(length, node_type="noop", params=None, after=(), **fields):
    return [
        node(f"n{at}", node_type, params, depends_on=[f"n{at - 1}"] if at else [*after], **fields)
        for at in range(length)
    ]


async def finish(client, plan, **options):
    """Run a graph, and give the run with its nodes."""
    return await client.get((await client.run(plan, **options)).id)


def statuses(run):
    return {node_id: state.status for node_id, state in run.nodes.items()}


async def events_of(client, run_id, after=0):
    return [event async for event in client.watch(run_id, after)]
