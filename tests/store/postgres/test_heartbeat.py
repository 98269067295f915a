import asyncio
import time

import pytest

from dagwire_server.store.cluster import POLL, STUCK_LEASES, LeaseLostError
from tests.postgres import query
from tests.store.appends import joined

LEASE_MS = 400


async def test_a_blocked_loop_keeps_its_lease_until_it_counts_as_stuck(replica, postgres_url):
    blocked, _other = await replica(lease_ms=LEASE_MS), await replica()
    began = time.monotonic()
    while query(postgres_url, "SELECT count(*) FROM servers") == [(2,)]:
        time.sleep(0.05)
    assert time.monotonic() - began > STUCK_LEASES * LEASE_MS / 1000
    assert not blocked.cluster.is_sure_of_lease
    with pytest.raises(LeaseLostError):
        await blocked.cluster.exchange_notices(b"")


async def test_namespaces_take_turns_to_poll_and_all_do_when_a_server_goes(connect, postgres_url):
    database, polls = await connect(postgres_url), asyncio.Queue()
    leaving = await connect(postgres_url)
    await joined(leaving)
    for name in "abc":
        await joined(database, name, 1200, lambda topic, name=name: polls.put_nowait((name, topic)))

    async def next_polls():
        return [await polls.get(), *(polls.get_nowait() for _ in range(polls.qsize()))]

    while not polls.empty():
        polls.get_nowait()
    assert sorted([await next_polls() for _ in "abc"]) == [[(name, POLL)] for name in "abc"]
    await leaving.close()
    while len(await next_polls()) < 3:
        pass
