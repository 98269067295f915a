"""Who gets memory next."""

import asyncio

import pytest

from dagwire_server.api.buffers.requests import RequestBuffers
from dagwire_server.base.errors import OverloadedError
from dagwire_server.base.limits import MIB, Limits
from dagwire_server.base.memory import MemoryBudget, work_apart
from dagwire_server.base.turns import TENURE_SECONDS, Lead


async def reserve_at_once(memory):
    async with memory.reserve(30 * MIB, patience=0):
        return memory.reserved


async def test_a_large_request_does_not_wait_for_its_own_reservation():
    memory = MemoryBudget(64 * MIB)
    buffers = RequestBuffers(memory, Limits(memory_bytes=64 * MIB))
    assert await buffers.serve(4 * MIB, lambda: reserve_at_once(memory)) > 34 * MIB
    assert memory.reserved == 0


async def test_a_reservation_covers_neither_a_background_task_nor_one_that_outlives_it():
    memory = MemoryBudget(64 * MIB)

    async def background():
        work_apart()
        await reserve_at_once(memory)

    async with memory.reserve(30 * MIB):
        with pytest.raises(OverloadedError):
            await asyncio.create_task(background())
        late = asyncio.create_task(reserve_at_once(memory))
    memory.occupy(30 * MIB)
    with pytest.raises(OverloadedError):
        await late


def test_a_run_that_keeps_growing_passes_the_lead_to_the_one_that_has_waited_longest():
    lead, leaders = Lead(), []
    for now in range(100, 100 + 3 * TENURE_SECONDS):
        (leader,) = [run for run in "abc" if lead.ask(run, now, may_displace=True)][-1:]
        leaders.append(leader)
    assert [*dict.fromkeys(leaders)] == ["a", "b", "c"]


def test_only_growing_renews_the_lead():
    lead = Lead()
    assert lead.use("a", 100)
    assert not lead.ask("b", 101, may_displace=True)
    assert lead.is_open_to("a", 101.9)
    assert not lead.is_open_to("a", 102.5)
    assert lead.ask("b", 102.5, may_displace=True)


async def test_a_request_does_not_wait_for_all_the_downloads_of_a_fan_out():
    memory, order = MemoryBudget(64 * MIB), []

    async def work(name, size):
        async with memory.reserve(size):
            order.append(name)
            await asyncio.sleep(0)

    await asyncio.gather(*(work("download", 40 * MIB) for _ in range(9)), work("request", 2 * MIB))
    assert order.index("request") == 2
