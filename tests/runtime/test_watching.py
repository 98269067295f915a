import asyncio

import grpc
import psutil
import pytest

from tests.graphs import chain, events_of, graph, node
from tests.harness import PLUGIN, until


def sequences(events):
    return [event.sequence for event in events]


async def test_a_watcher_gets_every_event_once_whenever_it_joins(client):
    run = await client.submit(graph(*chain(300, "echo")))
    early = await events_of(client, run.id)
    assert sequences(early) == [*range(1, 603)]
    assert (early[0].kind, early[-1].kind) == ("workflow_started", "workflow_completed")
    # The bus has lost the start of this run by now, so these read the log first.
    for after in (0, 1, 2, 300, 601, 602):
        late = await events_of(client, run.id, after)
        assert [event.raw for event in late] == [event.raw for event in early[after:]]


async def test_watchers_that_race_their_runs_miss_nothing(client):
    async def race(index):
        run = await client.submit(graph(*chain(index % 7 + 1, "echo")))
        return sequences(await events_of(client, run.id))

    seen = await asyncio.gather(*map(race, range(100)))
    assert seen == [[*range(1, 2 * (index % 7 + 1) + 3)] for index in range(100)]


async def test_all_runs_can_be_filtered_and_resumed_across_a_restart(start_server):
    server = start_server()
    wanted = {"name": "job", "labels": {"team": "a"}}
    filters = {**wanted, "kinds": ["workflow_completed"]}
    async with server.client() as client, server.raw() as raw:
        before = await client.run(graph(node("a"), **wanted))
        stream = raw.WatchEvents(**filters)
        assert not (await stream.read()).events
        await client.run(graph(node("a"), name="job"))
        await client.run(graph(node("a"), labels={"team": "a"}))
        first = await client.run(graph(node("a"), name="job", labels={"team": "a", "more": "b"}))
        response = await stream.read()
        assert [event.run_id for event in response.events] == [first.id]
        second = await client.run(graph(node("a"), **wanted))

    server.restart()
    async with server.client() as client:
        resumed = client.watch(resume_token=response.resume_token, **filters)
        assert (await anext(resumed)).run_id == second.id
        everything = client.watch(from_start=True, **filters)
        assert [(await anext(everything)).run_id for _ in "123"] == [before.id, first.id, second.id]


@pytest.mark.parametrize("one_run", [True, False])
async def test_a_stalled_watcher_slows_nobody_holds_little_and_loses_nothing(start_server, one_run):
    server = start_server("--plugin", PLUGIN)
    talk = {"chunks": ["x" * 50_000], "repeat": 20}
    plan = graph(node("held", "gate", {"name": "go"}), *chain(200, "talk", talk, after=["held"]))
    async with server.client() as client, server.raw(**{"http2.bdp_probe": 0}) as raw:
        run = await client.submit(plan)
        stalled = raw.WatchEvents(**({"run_id": run.id} if one_run else {"from_start": True}))
        events = [*(await stalled.read()).events]
        before = psutil.Process(server.process.pid).memory_info().rss

        await client.run(graph(node("open", "open", {"name": "go"})))
        await until(client.watch(run.id, kinds=["workflow_completed"]), "workflow_completed")
        streamed = 200 * 20 * 50_000
        assert psutil.Process(server.process.pid).memory_info().rss - before < streamed / 3

        seen = sequences(events)
        while len(seen) < 4404:
            seen += sequences(e for e in (await stalled.read()).events if e.run_id == run.id)
        assert seen == [*range(1, 4405)]


@pytest.mark.parametrize(
    ("request_fields", "code"),
    [
        ({"after_sequence": 5}, "OUT_OF_RANGE"),
        ({"after_sequence": 2**64 - 1}, "OUT_OF_RANGE"),
        ({"run_id": "absent"}, "NOT_FOUND"),
        ({"kinds": ["node_finished"]}, "INVALID_ARGUMENT"),
        ({"name": "job"}, "INVALID_ARGUMENT"),
        ({"run_id": "", "after_sequence": 1}, "INVALID_ARGUMENT"),
        ({"run_id": "", "resume_token": "made up"}, "INVALID_ARGUMENT"),
        ({"run_id": "", "resume_token": "9" * 15}, "OUT_OF_RANGE"),
    ],
)
async def test_a_watch_that_cannot_be_served_is_refused(client, raw, request_fields, code):
    run = await client.run(graph(node("a")))
    with pytest.raises(grpc.RpcError) as refused:
        await raw.WatchEvents(**{"run_id": run.id, **request_fields}).read()
    assert refused.value.code().name == code


async def test_a_filtered_watch_that_slept_through_many_commits_misses_none_of_its_own(
    client, raw, unique
):
    filters = [{"name": unique}, {"labels": {"a": "1", "z": unique}}]
    feeds = [raw.WatchEvents(**each, kinds=["workflow_started"]) for each in filters]
    for feed in feeds:
        await feed.read()
    own = graph(node("a"), name=unique, labels={"a": "1", "z": unique})
    for _ in range(2):
        await client.run(graph(*chain(300, "echo"), labels={"z": unique}))
        runs = await asyncio.gather(*(client.run(own) for _ in range(3)))
        for feed in feeds:
            seen = []
            while len(seen) < len(runs):
                seen += [event.run_id for event in (await feed.read()).events]
            assert sorted(seen) == sorted(run.id for run in runs)
