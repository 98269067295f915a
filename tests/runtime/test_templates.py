import asyncio
from datetime import datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

import dagwire
from dagwire_server.runtime.services.cron import next_time
from tests.graphs import graph, node

GREETING = """\
# Kept as written.
input_schema: {required: [who]}
nodes: [{id: a, type: value, params: "hello ${{ input.who }}"}]
"""
EVERY_SECOND = "* * * * * *"


async def test_versions_never_change_and_their_numbers_are_never_used_again(client):
    other = graph(node("a", "value", "bye"))
    saved = [await client.save_template("greet", plan) for plan in (GREETING, GREETING, other)]
    assert saved == [1, 1, 2]
    assert (await client.get_template("greet", 1)).document == GREETING
    assert (await client.run(template="greet")).output == {"a": "bye"}
    run = await client.run(template="greet@1", input={"who": "Ada"})
    assert run.output == {"a": "hello Ada"}
    labels = {"dagwire.template": "greet", "dagwire.template_version": "1"}
    assert [listed.id async for listed in client.list(labels=labels)] == [run.id]

    await client.delete_template("greet", 2)
    assert [(t.name, t.version) for t in await client.list_templates()].count(("greet", 1)) == 1
    await client.delete_template("greet")
    for call in (client.get_template, client.delete_template, client.list_templates):
        with pytest.raises(dagwire.NotFoundError, match="greet"):
            await call("greet")
    assert await client.save_template("greet", other) == 3


async def test_a_bad_template_is_not_saved_and_bad_input_starts_no_run(client):
    with pytest.raises(dagwire.InvalidGraphError):
        await client.save_template("strict", graph(node("a", "absent")))
    assert await client.save_template("strict", GREETING) == 1
    with pytest.raises(dagwire.InvalidGraphError, match="who"):
        await client.run(template="strict")
    with pytest.raises(dagwire.InvalidGraphError, match="who"):
        await client.save_schedule("strict", "strict", "0 0 * * *")


async def test_a_resent_submission_gets_its_run_whatever_became_of_the_template(client):
    await client.save_template("moving", graph(node("a", "value", 1)))
    run = await client.run(template="moving", request_id="moving")
    await client.delete_template("moving")
    assert await client.run(template="moving", request_id="moving") == run


@pytest.mark.parametrize(
    ("cron", "time_zone", "words"),
    [
        ("* * *", "UTC", "cron"),
        ("61 * * * *", "UTC", "minute"),
        ("0 0 30 2 *", "UTC", "cron"),
        ("0 0 * * *", "Mars/Olympus", "time zone"),
        ("0 0 * * *", "../../etc/passwd", "time zone"),
        ("0 0 * * *", "Europe", "time zone"),
    ],
)
async def test_a_bad_schedule_names_its_cause(client, cron, time_zone, words):
    with pytest.raises(dagwire.InvalidRequestError, match=words):
        await client.save_schedule("bad", "absent", cron, time_zone)


def firings(cron, start, hours):
    """As a server would find them, were it restarted every ten minutes."""
    zone = ZoneInfo("America/New_York")
    begin = int(datetime.fromisoformat(start).replace(tzinfo=zone).timestamp()) * 10**6
    moments = range(begin, begin + hours * 3600 * 10**6, 600 * 10**6)
    times = {next_time(cron, zone.key, moment) for moment in moments}
    local = [datetime.fromtimestamp(time / 10**6, zone) for time in sorted(times)]
    return [f"{time:%d %H:%M %Z}" for time in local]


def test_a_time_of_day_fires_once_when_the_clocks_change():
    assert firings("30 2 * * *", "2027-03-14T00:00", 6) == ["14 03:00 EDT", "15 02:30 EDT"]
    assert firings("30 1 * * *", "2027-11-07T00:00", 6) == ["07 01:30 EDT", "08 01:30 EST"]
    assert firings("0 * * * *", "2027-11-07T00:00", 3) == [
        "07 01:00 EDT",
        "07 01:00 EST",
        "07 02:00 EST",
    ]


async def test_a_schedule_fires_each_time_once_across_crashes(start_server):
    server = start_server()
    async with server.client() as client:
        await client.save_template("tick", graph(node("a", "value", "${{ input.n }}")))
        await client.save_schedule("ticker", "tick", EVERY_SECOND, input={"n": 7})
        ticks = client.watch(from_start=True, kinds=["workflow_completed"])
        for _ in range(3):
            assert (await anext(ticks)).output == {"a": 7}
            server.restart()
        with pytest.raises(dagwire.ConflictError, match="ticker"):
            await client.delete_template("tick")
        await client.delete_schedule("ticker")
        assert await client.list_schedules() == []
    fired = server.query("SELECT request_id FROM idempotency WHERE request_id LIKE 'schedule%'")
    assert len(fired) == len(server.query("SELECT 1 FROM runs")) >= 3


async def test_missed_times_give_one_run(start_server):
    server = start_server()
    async with server.client() as client:
        await client.save_template("tick", graph(node("a")))
        saved = await client.save_schedule("daily", "tick", "0 0 * * *", "Asia/Tokyo")
        assert saved.next_at.hour == 15
        for _ in "12":  # The second time is a crash between the run's commit and the schedule's.
            server.kill()
            week_earlier = int((saved.next_at - timedelta(days=7)).timestamp()) * 10**6
            server.query("UPDATE schedules SET next_time = ?, last_run_id = ''", week_earlier)
            server.start()
            while not (schedule := (await client.list_schedules())[0]).last_run_id:
                await asyncio.sleep(0.01)
            assert [run.id async for run in client.list()] == [schedule.last_run_id]
            assert schedule.next_at >= saved.next_at


async def test_a_schedule_skips_a_time_while_its_run_goes_on_unless_it_may_overlap(start_server):
    server = start_server()
    async with server.client() as client:
        await client.save_template("slow", graph(node("a", "human", {"prompt": "?"})))
        await client.save_schedule("patient", "slow", EVERY_SECOND)
        await client.save_schedule("eager", "slow", EVERY_SECOND, allow_overlap=True)
        eager = client.watch(
            from_start=True, labels={"dagwire.schedule": "eager"}, kinds=["workflow_started"]
        )
        starts = [(await anext(eager)).time for _ in range(3)]
        assert all(later - earlier > timedelta(seconds=0.1) for earlier, later in pairwise(starts))
        (only,) = [run.id async for run in client.list(labels={"dagwire.schedule": "patient"})]
        assert only in (await client.list_schedules())[1].last_problem
