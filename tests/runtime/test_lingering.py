"""Handlers that go on after their attempts have ended."""

import asyncio
import itertools
from pathlib import Path

import pytest

from tests.graphs import finish, graph, node
from tests.harness import PLUGIN, until


def stubborn(path, seconds, node_id="a", **fields):
    return node(node_id, "stubborn", {"path": str(path), "seconds": seconds}, **fields)


def most_at_once(path):
    steps = (1 if line == "in" else -1 for line in path.read_text().split())
    return max(itertools.accumulate(steps))


async def appears(path):
    while not Path(path).exists():
        await asyncio.sleep(0.01)


async def test_a_key_is_held_until_a_handler_that_timed_out_has_returned(client, tmp_path, unique):
    limits = {"concurrency": {"key": unique}, "timeout": "20ms", "retry": 1}
    fan = stubborn(tmp_path / "fan", 1.2, for_each=[1, 2], **limits | {"retry": 0})
    again = stubborn(
        tmp_path / "again", 1.2, "b", **limits | {"concurrency": {"key": unique * 2, "limit": 9}}
    )
    run = await finish(client, graph(fan, again))
    assert (run.error.reason, run.nodes["b"].attempts) == ("TIMEOUT", 2)
    assert most_at_once(tmp_path / "fan") == most_at_once(tmp_path / "again") == 1


@pytest.mark.parametrize("force", [False, True])
async def test_a_key_outlasts_the_cancel_of_its_run(client, tmp_path, unique, force):
    path, key = tmp_path / "log", {"concurrency": {"key": unique}}
    first = await client.submit(graph(stubborn(path, 0.3 if force else 1.3, **key)))
    await appears(path)
    second = await client.submit(graph(stubborn(path, 0, **key)))
    await client.cancel(first.id, force=force)
    assert (await client.get(first.id)).status == "cancelled"
    assert (await client.wait(second.id)).status == "completed"
    assert most_at_once(path) == 1


async def test_a_retry_without_a_key_does_not_wait_for_a_stuck_handler(client, unique):
    stuck = node("a", "stuck", timeout="10ms", retry=1, rate={"key": unique, "per_second": 100})
    assert (await finish(client, graph(stuck))).nodes["a"].attempts == 2


async def test_deleting_a_run_frees_the_key_of_a_handler_that_never_returns(client, unique):
    run = await client.submit(graph(node("a", "stuck", concurrency={"key": unique})))
    await until(client.watch(run.id), "node_started")
    await client.cancel(run.id, force=True)
    waiting = await client.submit(graph(node("a", "echo", concurrency={"key": unique})))
    await until(client.watch(waiting.id), "node_queued")
    await client.delete(run.id)
    assert (await client.wait(waiting.id)).status == "completed"


async def test_a_crash_frees_the_key_of_an_ended_run(start_server, tmp_path):
    server = start_server("--plugin", PLUGIN)
    async with server.client() as client:
        run = await client.submit(graph(stubborn(tmp_path / "log", 60, concurrency={"key": "k"})))
        await appears(tmp_path / "log")
        await client.cancel(run.id, force=True)
        server.restart()
        after = await client.run(graph(node("a", "echo", concurrency={"key": "k"})))
    assert after.status == "completed"


async def test_clean_up_and_the_end_of_a_run_wait_for_a_command_to_tidy_up(client, tmp_path):
    script = "trap 'sleep 0.3; echo tidy > $1/done; exit' TERM; touch $1/up; sleep 60 & wait"
    work = node("a", "script", {"script": script, "args": [str(tmp_path)]})
    read = {"command": "cat", "args": [str(tmp_path / "done")]}
    for followers in [node("b", "shell", read, depends_on="a", finally_=True)], []:
        run = await client.submit(graph(work, *followers))
        await appears(tmp_path / "up")
        await client.cancel(run.id)
        await client.wait(run.id)
        assert (tmp_path / "done").read_text() == "tidy\n"
        if followers:
            assert (await client.get(run.id)).nodes["b"].output["stdout"] == "tidy\n"
        for name in "up", "done":
            (tmp_path / name).unlink()
