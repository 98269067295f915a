import pytest

import dagwire
from tests.graphs import edge, events_of, graph, node, statuses
from tests.harness import PLUGIN

OPEN = {"open": True}


async def test_an_open_run_takes_nodes_across_a_crash_until_it_is_closed(start_server):
    server = start_server("--plugin", PLUGIN)
    async with server.client() as client:
        run = await client.run(OPEN)
        assert run.status == "waiting"
        first = await client.extend(run.id, [node("a", "echo", {"v": "x" * 300_000})])
        assert (first.status, len(first.nodes["a"].output["v"])) == ("waiting", 300_000)
        server.restart()
        reader = node("b", "value", "${{ length(nodes.a.output.v) }}")
        for _ in "12":
            second = await client.extend(run.id, [reader], request_id="second")
            assert second.nodes["b"].output == 300_000
        assert (await client.close_run(run.id)).output == {"b": 300_000}
        assert (await client.close_run(run.id)).status == "completed"
        saved = (await client.get(run.id, graph=True)).graph
        assert [each["id"] for each in saved["nodes"]] == ["a", "b"]
        fork = await client.fork(run.id, params={"a": {"v": "short"}})
        assert (await client.wait(fork.id)).output == {"b": 5}


async def test_a_failure_fails_only_what_depends_on_it(client):
    run = await client.run(OPEN)
    await client.extend(run.id, [node("bad", "fail")])
    more = graph(node("after", depends_on="bad"), node("mend"), node("free"))
    result = await client.extend(
        run.id, more | {"edges": [edge("bad", "mend", on="failed")]}, close=True
    )
    assert statuses(result) == {"after": "skipped", "mend": "completed", "free": "completed"}
    assert result.status == "completed"


async def test_a_wait_is_for_its_own_nodes_which_may_follow_running_ones(client):
    run = await client.submit(graph(node("slow", "gate", {"name": "open run"}), open=True))
    await client.extend(run.id, [node("later", depends_on="slow")], wait=False)
    quick = await client.extend(run.id, [node("quick", "echo", for_each=[1, 2])])
    assert (quick.status, quick.nodes["quick"].output) == ("running", [{}, {}])
    await client.extend(run.id, [node("opener", "open", {"name": "open run"})])
    await client.close_run(run.id)
    assert set(statuses(await client.get(run.id)).values()) == {"completed"}


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        (graph(node("fine"), node("a")), "DUPLICATE_ID"),
        (graph(node("fine"), node("b", depends_on="gone")), "UNKNOWN_DEPENDENCY"),
        (graph(node("b", depends_on=["a", "c"]), node("c", depends_on="b")), "CYCLE"),
        (graph(node("fine"), edges=[edge("fine", "a")]), "NOT_ALLOWED"),
        (graph(node("fine"), deadline="1ms"), "NOT_ALLOWED"),
        (graph(node("b", "graph", {"template": "absent"})), "UNKNOWN_TEMPLATE"),
    ],
)
async def test_a_bad_extension_adds_nothing(client, more, reason):
    before = await client.get((await client.run(graph(node("a"), open=True))).id)
    with pytest.raises(dagwire.InvalidGraphError) as refused:
        await client.extend(before.id, more, close=True)
    assert refused.value.reason == reason
    assert await client.get(before.id) == before
    assert (await client.close_run(before.id)).output == {"a": None}


async def test_only_an_open_run_can_be_extended(client):
    plain = await client.submit(graph(node("a", "gate")))
    closed = await client.submit(graph(node("a", "gate"), open=True))
    await client.extend(closed.id, close=True, wait=False)
    for run, words in [(plain, "not open"), (closed, "closed")]:
        with pytest.raises(dagwire.ConflictError, match=words):
            await client.extend(run.id, [node("b")])
        assert await client.cancel(run.id) == "cancelled"


@pytest.mark.parametrize(
    ("fields", "ending"),
    [({"idle_timeout": "50ms"}, "workflow_completed"), ({"deadline": "50ms"}, "workflow_failed")],
)
async def test_an_idle_run_ends_by_itself(client, fields, ending):
    run = await client.submit(OPEN | fields)
    assert (await events_of(client, run.id))[-1].kind == ending
