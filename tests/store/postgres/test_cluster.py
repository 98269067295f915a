import asyncio

import pytest

from dagwire_server.base.errors import UnavailableError
from dagwire_server.store.cluster import NEW_MESSAGES, POLL, LeaseLostError, PeerMessage
from dagwire_server.store.errors import StoreError
from tests.postgres import query
from tests.store.appends import AWKWARD, LONG_LEASE_MS, append, bare, commit, ended, limit_request


class Hints(asyncio.Queue):
    def __call__(self, topic):
        if topic != POLL:
            self.put_nowait(topic)


async def test_replicas_read_each_others_notices_until_a_lease_runs_out(replica):
    first, second, brief = await replica(), await replica(), await replica(lease_ms=1)
    assert await brief.cluster.exchange_notices(b"three") == {1: b"", 2: b""}
    await commit(brief, append("a"))
    await first.cluster.exchange_notices(b"one")
    while (notices := await second.cluster.exchange_notices(b"two")) != {1: b"one"}:
        assert notices == {1: b"one", 3: b"three"}
        await asyncio.sleep(0.02)
    for call in (
        brief.cluster.exchange_notices(b""),
        brief.cluster.claim("a"),
        brief.cluster.send([]),
    ):
        with pytest.raises(LeaseLostError):
            await call
    outcomes = await brief.append([append("a", 3), append("new")], resend=False)
    assert [type(outcome) for outcome in outcomes] == [LeaseLostError] * 2
    assert await brief.admit([limit_request("a", "x", limit=1)], 0) == [(0, b"", 0)]
    assert await brief.cluster.join(LONG_LEASE_MS, Hints()) == 4
    assert (await brief.due_runs(0, ()), await brief.cluster.claim("a")) == (["a"], 4)
    await commit(brief, append("a", 3))


async def test_a_run_is_won_only_when_its_owner_has_let_go_of_it(replica):
    first, second = await replica(), await replica()
    await commit(first, append("busy"), append("asleep", wake=50), ended("over"), append("given"))
    await commit(first, bare("given", hands_over=True))
    runs = ["busy", "asleep", "over", "given", "absent"]
    assert sorted(await second.due_runs(50, ())) == ["asleep", "given"]
    assert [await second.cluster.claim(run) for run in runs] == [1, 2, 2, 2, None]
    assert await first.due_runs(50, ()) == await second.due_runs(50, ()) == []
    late = [append(run, 3, request_id=run) for run in runs]
    outcomes = await first.append(late, resend=False)
    assert [type(outcome) for outcome in outcomes] == [type(None), *[StoreError] * 4]
    assert await first.find_request("given") is None
    assert await first.head() == late[0].entries[0].position
    await first.cluster.leave()
    assert (await second.due_runs(0, ()), await second.cluster.claim("busy")) == (["busy"], 2)


async def test_of_replicas_that_claim_at_once_one_wins(replica):
    stores = [await replica() for _ in range(3)]
    await commit(stores[0], *(ended(str(number)) for number in range(20)))
    for number in range(20):
        owners = await asyncio.gather(*(each.cluster.claim(str(number)) for each in stores))
        assert len(set(owners)) == 1 and owners[0]


async def test_a_replica_takes_only_runs_whose_types_and_format_it_knows(replica, postgres_url):
    store, typed = await replica(), append("typed", wake=1)
    typed.types = ["a"]
    await commit(store, typed, append("later", wake=1))
    await commit(store, bare("typed", types=["a", AWKWARD]))
    assert await store.read_record("typed") == typed.record
    await commit(store, append("typed", 3, wake=1))
    query(postgres_url, "UPDATE runs SET format = format + 1 WHERE run_id = 'later'")
    assert await store.due_runs(1, ["a"]) == []
    assert await store.due_runs(1, ["b", AWKWARD, "a"]) == ["typed"]
    with pytest.raises(UnavailableError):
        await store.cluster.claim("later")


async def test_a_request_id_makes_one_run_across_replicas(replica):
    stores = [await replica(), await replica()]
    for turn in range(10):
        groups = [
            [append(f"{side}{turn}{r}", request_id=f"{turn}{r}") for r in order]
            for side, order in [("left", "xyz"), ("right", "zyx")]
        ]
        left, right = await asyncio.gather(
            *(
                store.append(group, resend=False)
                for store, group in zip(stores, groups, strict=True)
            )
        )
        for index, (one, other) in enumerate(zip(left, right[::-1], strict=True)):
            winner = groups[0][index] if other else groups[1][-1 - index]
            assert {one, other} == {None, winner.idempotency[0]}


async def test_a_follower_of_all_runs_misses_no_commit_of_any_replica(replica):
    stores = [await replica() for _ in range(3)]

    async def write(number, store):
        for first in range(1, 80, 2):
            await commit(store, append(str(number), first))

    writing = asyncio.gather(*(write(number, store) for number, store in enumerate(stores)))
    seen, over = [], False
    while not over:
        over = writing.done()
        seen += (await stores[0].read_all(seen[-1].position if seen else 0)).entries
    await writing
    assert len(seen) == 120
    head = seen[-1].position
    assert await stores[0].cluster.changes(0) == (head, {"0", "1", "2"})
    assert await stores[0].cluster.changes(head) == (head, set())


async def test_a_key_holds_across_replicas(replica):
    stores = [await replica() for _ in range(3)]
    for number, store in enumerate(stores):
        await commit(store, append(str(number)))
    asks = [
        store.admit([limit_request(str(n), "x", "y", limit=3)], 0) for n, store in enumerate(stores)
    ]
    assert sorted(grant.admitted for (grant,) in await asyncio.gather(*asks)) == [0, 1, 2]
    foreign, own = await stores[0].admit([limit_request(run, "z", limit=9) for run in "10"], 0)
    assert (foreign.admitted, own.admitted) == (0, 1)


async def test_the_replica_that_was_turned_away_is_next_in_line(replica, postgres_url):
    first, second = await replica(), await replica()
    await commit(first, append("a"))
    await commit(second, append("b"))
    await first.admit([limit_request("a", "x", limit=1)], 0)
    await second.admit([limit_request("b", "x", limit=1)], 0)
    query(
        postgres_url, "UPDATE limit_keys SET waiter_until = waiter_until * 2"
    )  # However slow we are.
    await commit(first, bare("a", releasing=["x"]))
    assert await first.admit([limit_request("a", "y", limit=1)], 0) == [(0, b"held", 0)]
    assert await second.admit([limit_request("b", "x", limit=1)], 0) == [(1, b"", 0)]


async def test_messages_arrive_once_in_order_and_are_stored_sealed(replica, postgres_url):
    hints = Hints()
    first, second, third = await replica(), await replica(on_hint=hints), await replica()
    await first.cluster.send(
        [PeerMessage(2, b"secret"), PeerMessage(3, b"unread"), PeerMessage(2, b"")]
    )
    await third.cluster.send([PeerMessage(2, b"last"), PeerMessage(9, b"to nobody")])
    assert await hints.get() == NEW_MESSAGES
    assert not any(
        b"secret" in row for (row,) in query(postgres_url, "SELECT sealed FROM peer_messages")
    )
    assert await second.cluster.receive() == [(1, b"secret"), (1, b""), (3, b"last")]
    await third.cluster.leave()
    with pytest.raises(LeaseLostError):
        await third.cluster.send([PeerMessage(2, b"too late")])
    await first.cluster.exchange_notices(b"")
    assert query(postgres_url, "SELECT * FROM peer_messages") == []


async def test_a_hint_reaches_the_other_replicas_of_its_namespace_alone(replica):
    hints = [Hints() for _ in range(3)]
    first, second = await replica(on_hint=hints[0]), await replica(on_hint=hints[1])
    await replica(namespace="other", on_hint=hints[2])
    neighbour = await replica(namespace="other")
    for _ in range(3):
        first.cluster.hint(AWKWARD)
    assert await hints[1].get() == AWKWARD
    for store in (second, neighbour):
        store.cluster.hint("marker")
    assert [await hints[0].get(), await hints[2].get()] == ["marker", "marker"]
    assert hints[1].empty()
