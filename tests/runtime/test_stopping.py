import grpc
import pytest

import dagwire
from tests.graphs import events_of, finish, graph, node, statuses
from tests.harness import PLUGIN, until


def with_clean_up(*others, clean_up="echo", **fields):
    return graph(
        node("work", "gate"),
        node("next", depends_on="work"),
        node("clean", clean_up, depends_on="next", finally_=True),
        *others,
        **fields,
    )


STOPPED = {"work": "cancelled", "next": "cancelled", "clean": "completed"}


async def test_a_cancel_stops_the_work_and_then_cleans_up(client):
    run = await client.submit(with_clean_up())
    await client.cancel(run.id, reason="changed my mind")
    await events_of(client, run.id)
    run = await client.get(run.id)
    assert (run.status, run.error.message) == ("cancelled", "changed my mind")
    assert statuses(run) == STOPPED
    assert await client.cancel(run.id) == "cancelled"


async def test_a_forced_cancel_also_stops_clean_up_that_has_begun(client):
    run = await client.submit(with_clean_up(clean_up="gate"))
    assert await client.cancel(run.id) == "running"
    await until(client.watch(run.id), "node_started", "clean")
    assert await client.cancel(run.id, force=True) == "cancelled"


async def test_a_deadline_fails_the_run_after_clean_up(client):
    run = await finish(client, with_clean_up(deadline="50ms"))
    assert (run.status, run.error.reason, statuses(run)) == ("failed", "TIMEOUT", STOPPED)


async def test_fail_fast_cancels_other_branches_and_skips_its_own(client):
    own = node("bad", "fail"), node("after", depends_on="bad")
    run = await finish(client, with_clean_up(*own, fail_fast=True))
    assert (run.status, run.failed_node) == ("failed", "bad")
    assert statuses(run) == {**STOPPED, "bad": "failed", "after": "skipped"}


@pytest.mark.parametrize(
    ("allow_failure", "ending", "after"),
    [(False, "failed", "skipped"), (True, "completed", "completed")],
)
async def test_cancelling_one_node_counts_as_its_failure(client, allow_failure, ending, after):
    held = node("held", "gate", allow_failure=allow_failure, retry=3)
    run = await client.submit(graph(held, node("after", depends_on="held")))
    assert await client.cancel(run.id, "held") == ending
    assert statuses(await client.get(run.id)) == {"held": "cancelled", "after": after}


async def test_cancelling_a_pending_node_does_not_let_clean_up_overtake_the_work(client):
    run = await client.submit(with_clean_up())
    await client.cancel(run.id, "next")
    assert (await client.get(run.id)).nodes["clean"].status == "pending"
    await client.cancel(run.id, "work")
    await until(client.watch(run.id), "node_completed", "clean")


async def test_what_has_ended_cannot_be_cancelled(client):
    run = await client.run(graph(node("a")))
    before = await client.get(run.id)
    for node_id, words in [(None, "completed"), ("a", "completed"), ("b", 'no node "b"')]:
        with pytest.raises(dagwire.DagwireError, match=words):
            await client.cancel(run.id, node_id)
    assert await client.get(run.id) == before


async def test_a_cancels_request_id_cannot_serve_another_request(client, raw):
    first, second = [await client.submit(graph(node("a", "gate"))) for _ in range(2)]
    for _ in range(2):
        await raw.CancelRun(run_id=first.id, request_id=f"cancel {first.id}")
    with pytest.raises(grpc.RpcError) as refused:
        await raw.CancelRun(run_id=second.id, request_id=f"cancel {first.id}")
    assert refused.value.code() == grpc.StatusCode.ALREADY_EXISTS
    assert await client.cancel(second.id, "a") == "failed"


async def test_cancelled_runs_give_back_every_slot(start_server):
    server = start_server("--plugin", PLUGIN, "--limit", "running_nodes=2")
    async with server.client() as client:
        runs = [await client.submit(graph(node("a", "stuck"), node("b", "gate"))) for _ in range(5)]
        assert {await client.cancel(run.id) for run in reversed(runs)} == {"cancelled"}
        both = graph(node("a", "gate", {"name": "g"}), node("b", "open", {"name": "g"}))
        assert (await client.run(both)).status == "completed"
