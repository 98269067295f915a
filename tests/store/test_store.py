import secrets

import pytest

from dagwire_server.base.errors import StartupError, WrongStateError
from dagwire_server.base.limits import PAGE_BYTES
from dagwire_server.store.errors import StoreError
from dagwire_server.store.idempotency import IdempotencyRecord
from dagwire_server.store.log import RunFilter, run_id_prefix
from dagwire_server.store.opening import open_database
from tests.store.appends import (
    AWKWARD,
    NO_REQUEST_ID,
    append,
    bare,
    commit,
    ended,
    joined,
    limit_request,
    question,
    timer,
)


async def test_what_is_appended_is_read_back_by_run_and_in_commit_order(store):
    appends = [append("a", name="é\0", team="x"), append("b"), append("a", 3, name="é\0", team="x")]
    appends[2].values = {"id": b"\0large"}
    await store.append(appends[:2], resend=False)
    await store.append(appends[2:], resend=False)
    first, other, second = (each.entries[0] for each in appends)
    assert await store.read_run("a", 1) == ([first, second], False)
    assert await store.read_all(first.position) == ([other, second], False)
    assert (await store.last_entry("a"), await store.head()) == (second, second.position)
    assert (await store.read_plan("a"), await store.read_plan("c")) == (b"plan", None)
    assert [await store.read_value(run, "id") for run in "ab"] == [b"\0large", None]


async def test_a_taken_request_id_turns_away_only_its_own_run(store):
    appends = [
        append("a", request_id="r"),
        append("b", request_id="r"),
        append("c", request_id="s"),
    ]
    assert await store.append(appends, resend=False) == [
        None,
        IdempotencyRecord("r", b"print", "a"),
        None,
    ]
    assert [run.run_id for run in await store.list_runs(RunFilter(), "", 9)] == ["c", "a"]


async def test_a_resent_append_lands_once(store):
    await store.append([append("a", request_id="r")], resend=False)
    again = [append("a", request_id="r"), append("b")]
    assert await store.append(again, resend=True) == [None, None]
    assert (await store.read_all(0)).entries == [each.entries[0] for each in again]


@pytest.mark.parametrize("resend", [False, True])
async def test_an_append_whose_sequence_is_taken_fails_whole_and_alone(store, resend):
    await store.append([append("a")], resend=False)
    rival = append("a", body=b"other events", request_id="r")
    sound, refused = await store.append([append("b"), rival], resend=resend)
    assert (sound, type(refused)) == (None, StoreError)
    assert (await store.read_plan("b"), await store.find_request("r")) == (b"plan", None)


async def test_pages_are_bounded(store):
    for first in range(1, 10, 2):
        await store.append([append("a", first, bytes(PAGE_BYTES // 2))], resend=False)
    for page in (await store.read_run("a", 0), await store.read_all(0)):
        assert (len(page.entries), page.more) == (2, True)


async def test_runs_are_found_by_their_fields_and_their_wake_time(store):
    await store.append(
        [
            append("a", status=2, wake=None, name="job", **{"it's": '"x"'}),
            append("b", status=3, wake=None, name="job"),
            append("c", wake=500),
            append("d"),
        ],
        resend=False,
    )

    async def listed(before="", **matching):
        return "".join(r.run_id for r in await store.list_runs(RunFilter(**matching), before, 3))

    assert [await listed(), await listed("b"), await listed(name="job")] == ["dcb", "a", "ba"]
    assert [await listed(status=status) for status in (1, 2, 3)] == ["dc", "a", "b"]
    assert [await listed(labels={"it's": value}) for value in ('"x"', "x")] == ["a", ""]
    if store.cluster:
        await store.cluster.leave()
    assert [sorted(await store.due_runs(time, ())) for time in (499, 500)] == [["d"], ["c", "d"]]


async def test_any_text_comes_back_exactly_and_in_the_order_of_its_bytes(store):
    ids = sorted(["\0", "\0\0", "\1", "\1\0", "\2", "B", "a", "a\0", "é", "\uffff", AWKWARD])
    appends = [append(each, request_id=each, name=each, **{each: AWKWARD}) for each in ids]
    await commit(store, *appends)
    assert await store.list_runs(RunFilter(), "", 99) == [each.record for each in appends[::-1]]
    for each in appends:
        text = each.run_id
        for matching in (RunFilter(name=text), RunFilter(labels={text: AWKWARD})):
            assert await store.list_runs(matching, "", 99) == [each.record]
        assert await store.find_request(text) == each.idempotency[0]
    rival = append("rival", request_id=AWKWARD)
    assert await store.append([rival], resend=False) == [
        IdempotencyRecord(AWKWARD, b"print", AWKWARD)
    ]


async def test_a_label_is_not_found_in_the_punctuation_of_others(store):
    await commit(store, append("a", **{"a,": ":", "b": "c"}))
    for labels in ({":": ","}, {"": ":"}, {"b": ""}):
        assert await store.list_runs(RunFilter(labels=labels), "", 9) == []


async def test_many_small_entries_are_all_reached_page_by_page(store):
    await commit(store, *(append(f"{number:04}") for number in range(1500)))
    found, more = [], True
    while more:
        entries, more = await store.read_all(found[-1].position if found else 0)
        found += entries
    assert [int(entry.run_id) for entry in found] == [*range(1500)]


async def test_approvals_are_listed_by_run_and_by_approver(store):
    first, second = append("a", name="A"), append("b", name="B")
    first.waits = {"x": question("x", "ann", "bob"), "y": question("y"), "z": question("z")}
    second.waits = {"w": question("w", "bob"), "t": timer("t", 5)}
    await commit(store, first, second)

    async def listed(run_id="", approver="", after=("", ""), limit=9):
        found, more = await store.list_approvals(run_id, approver, after, limit)
        return " ".join(name + event.node_id for name, event in found) + "+" * more

    assert [await listed(), await listed("b")] == ["Ax Ay Az Bw", "Bw"]
    assert await listed(approver="ann") == "Ax Ay Az"
    assert await listed(approver="bob", after=("a", "x"), limit=2) == "Ay Az+"
    again = append("a", 3, name="A")
    again.waits = {"x": question("x", "cy"), "y": None}
    await commit(store, again)
    assert [await listed(approver=name) for name in ("ann", "cy")] == ["Az", "Ax Az"]


async def test_the_positions_of_deleted_runs_are_never_used_again(location, connect):
    database = await open_database(location)
    store = await joined(database)
    await commit(store, ended("a", request_id="r"))
    head = await store.head()
    await store.delete_runs(["a"], NO_REQUEST_ID, expired=False)
    await database.close()
    store = await joined(await connect(location))
    assert (await store.head(), await store.horizon()) == (head, 0)
    assert (await store.find_request("r"), await store.read_plan("a")) == (None, None)


async def test_a_run_that_was_retried_is_spared_from_deletion(store):
    old, retried = (run_id_prefix(10) + name for name in "ab")
    await commit(store, ended(old), ended(retried))
    assert [await store.ended_runs(time, "", 9) for time in (19, 20)] == [[], [old, retried]]
    last = await store.last_entry(old)
    await commit(store, append(retried, 3))
    with pytest.raises(WrongStateError):
        await store.delete_runs([retried], IdempotencyRecord("r", b""), expired=False)
    assert await store.find_request("r") is None
    for run_ids in ([old, retried], []):
        await store.delete_runs(run_ids, NO_REQUEST_ID, expired=True)
    assert [await store.read_plan(each) for each in (old, retried)] == [None, b"plan"]
    assert await store.horizon() == last.position


async def test_a_key_is_held_until_an_append_releases_it(store):
    async def admitted(*requests):
        return [grant.admitted for grant in await store.admit(requests, 1)]

    await commit(store, append("a"), append("b"))
    long = secrets.token_hex(4000)
    assert await admitted(limit_request("a", AWKWARD, long, "z", limit=2)) == [2]
    await commit(store, bare("b", releasing=[AWKWARD]))
    assert await admitted(limit_request("b", "x", limit=2)) == [0]
    await commit(store, bare("a", releasing=[long, "z"]))
    assert await admitted(limit_request("b", "x", limit=2), limit_request("a", "z", limit=2)) == [
        1,
        0,
    ]
    await commit(store, bare("a", releasing=[AWKWARD]), bare("b", releasing=["x"]))
    assert await admitted(limit_request("a", "p", "q", limit=2)) == [2]


async def test_a_rate_is_remembered_from_one_call_to_the_next(store):
    hour = 3_600_000_000
    await commit(store, append("a"))
    grants = [(await store.admit([limit_request("a", node, interval=hour)], 1))[0] for node in "xy"]
    assert [grant[:2] for grant in grants] == [(1, b""), (0, b"paced")]
    assert hour / 2 < grants[1].wait <= hour


async def test_namespaces_share_nothing(database):
    names = ["default", "a-b", "a_b", "n" * 63, "n" * 62 + "m"]
    stores = [await joined(database, name) for name in names]
    for name, store in zip(names, stores, strict=True):
        await commit(store, append(name, request_id="r"))
    for name, store in zip(names, stores, strict=True):
        assert [run.run_id for run in await store.list_runs(RunFilter(), "", 9)] == [name]


@pytest.mark.parametrize(
    "location",
    [" postgresql://u:hunter2@h/d", "POSTGRESQL://u:hunter2@h", "host=h password=hunter2"],
)
async def test_a_mistyped_address_becomes_no_file_and_is_not_repeated(
    location, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StartupError, match="must be the path") as refusal:
        await open_database(location)
    assert "hunter2" not in str(refusal.value) and not [*tmp_path.iterdir()]
