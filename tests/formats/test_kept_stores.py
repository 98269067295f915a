"""Stores that a killed server left behind, which every later version must open and finish."""

import json
import sqlite3
from contextlib import closing

import pytest

import dagwire
from dagwire.v1 import engine_pb2, events_pb2, worker_pb2
from tests.formats.archive import KEPT, RELEASED_FORMAT, schema_digest, unpack
from tests.formats.cases import CACHED, HELD, LARGE
from tests.graphs import graph, node, statuses
from tests.harness import PLUGIN, until
from tests.scripted_model import ScriptedModel
from tests.scripted_worker import ScriptedWorker
from tests.stored import stored_runs


@pytest.fixture(params=["sqlite", "postgresql"])
def kind(request):
    return request.param


@pytest.fixture(params=range(1, RELEASED_FORMAT + 1))
def kept(request, kind, tmp_path):
    """A copy of one format's store, and what it holds."""
    store = tmp_path / "store.db" if kind == "sqlite" else request.getfixturevalue("postgres_url")
    unpack(folder := KEPT / str(request.param), store)
    contents = json.loads((folder / f"{kind}.json").read_text())
    assert contents["schema_digest"] == schema_digest(kind, request.param), (
        "a migration was edited: add a new one, or if this format is not released yet, "
        "run `python -m tests.formats.write`"
    )
    return store, contents


async def test_a_kept_store_is_opened_and_all_its_runs_finish(kept, start_server, tmp_path):
    store, contents = kept
    runs = contents["runs"]
    with ScriptedModel() as model:
        model.answer(lambda _: "Done.")
        flags = "--plugin", PLUGIN, "--services", model.services_file(tmp_path)
        leases = "--limit=worker_lease_ms=600000", "--limit=replica_lease_ms=60000"
        server = start_server(*flags, *leases, store=store)
        async with server.client() as client:
            await check_what_stood_still(client, runs)
            await client.run(graph(node("a", "open", HELD)))
            await hand_in_result(server, client, contents["worker"], runs["at a worker"]["id"])
            await client.resume(runs["paused"]["id"])
            await client.close_run(runs["open"]["id"])
            for approval in [each async for each in client.approvals(approver="ada")]:
                await client.approve(approval.run_id, approval.node_id, by="ada")
            endings = {name: await ending(client, run["id"]) for name, run in runs.items()}
            endings["agent"][1]["a"].pop("messages", None)  # The released agent gave none.
            assert endings == {name: run["ending"] for name, run in runs.items()}
            assert await client.output(runs["large"]["id"], "big") == "x" * LARGE
            await check_library(client, runs)
        await check_upgraded_logs(server, runs)
        roles = [message["role"] for message in model.requests[-1].body["messages"]]
        assert roles == ["user", "assistant", "tool", "assistant", "tool"]

    second = contents["second_namespace"]
    async with server.client(token=second["token"]) as client:
        await client.approve(second["run_id"], "ask")
        assert [run.id async for run in client.list()] == [second["run_id"]]
        assert (await ending(client, second["run_id"]))[1]["ask"]["by"] == "ada"


async def test_a_run_that_cannot_be_upgraded_keeps_its_format_for_the_next_start(
    start_server, tmp_path
):
    unpack(KEPT / "1", store := tmp_path / "store.db")
    run_id = json.loads((KEPT / "1/sqlite.json").read_text())["runs"]["large"]["id"]
    plan_row = f"run_id = '{run_id}' AND last_sequence = 0"

    def replace_plan(body):
        with closing(sqlite3.connect(store)) as db, db:
            (old,) = db.execute(f"SELECT body FROM log WHERE {plan_row}").fetchone()
            db.execute(f"UPDATE log SET body = ? WHERE {plan_row}", [body])
        return old

    plan = replace_plan(b'{"graph": {"nodes": [{"id": "other", "type": "noop"}]}}')
    server = start_server(store=store)
    async with server.client() as client:
        with pytest.raises(dagwire.ConflictError, match="could not be upgraded"):
            await client.get(run_id)
    server.kill()
    replace_plan(plan)
    async with start_server(store=store).client() as client:
        assert await client.output(run_id, "big") == "x" * LARGE


async def check_upgraded_logs(server, runs):
    """The stream checker then holds every event to its status, and every start to its edges."""
    async with server.raw() as raw:
        details = [await raw.GetRun(run_id=run["id"], include_edges=True) for run in runs.values()]
        edges = [edge for each in details for edge in each.edges]
        assert {edge.kind for edge in edges} >= {
            events_pb2.EDGE_KIND_DECLARED,
            events_pb2.EDGE_KIND_SEQUENCE,
        }
        for each in details:
            started = {node.id for node in each.nodes if node.start_unix_micros}
            assert all(edge.state for edge in each.edges if edge.target in started)
    assert not [entry for entry in server.log() if entry["event"] == "cannot upgrade a run"]


async def check_what_stood_still(client, runs):
    for run in (run for run in runs.values() if run["left"]["status"] != "running"):
        found = await client.get(run["id"])
        assert (found.status, statuses(found), found.last_sequence) == (*run["left"].values(),)


async def hand_in_result(server, client, kept_worker, run_id):
    attempt = worker_pb2.AttemptId.FromString(bytes.fromhex(kept_worker["attempt"]))
    worker = ScriptedWorker("far")
    worker.id, worker.connection = kept_worker["id"], 1
    await worker.connect(server, held=[attempt])
    await worker.finish(worker_pb2.Assignment(id=attempt), "kept")
    await ending(client, run_id)
    await worker.hang_up()
    order = [(event.kind, event.node_id) async for event in client.watch(run_id)]
    assert order.index(("node_completed", "a")) < order.index(("node_started", "b")), "the key"


async def ending(client, run_id):
    async for _ in client.watch(run_id):
        pass
    run = await client.get(run_id, nodes=False)
    return [run.status, run.error.reason if run.status == "failed" else run.output]


async def check_library(client, runs):
    again = await client.submit(runs["failed"]["graph"] | {"name": "failed"}, request_id="failed")
    assert again.id == runs["failed"]["id"]
    # Format 1 kept no version of the code beside a result, and masked it for good.
    assert not (await client.get((await client.run(CACHED)).id)).nodes["a"].metadata
    assert (await client.run(template="saved@1")).output == {"old": None}
    fired = client.watch(labels={"dagwire.schedule": "often"})
    assert (await until(fired, "workflow_completed")).output == {"a": 3}


def test_the_newest_kept_store_has_every_status_and_every_kind_of_event(tmp_path):
    folder = KEPT / str(RELEASED_FORMAT)
    unpack(folder, store := tmp_path / "store.db")
    kinds = {event.WhichOneof("kind") for _, log in stored_runs(store).values() for event in log}
    fields = events_pb2.WorkflowEvent.DESCRIPTOR.oneofs_by_name["kind"].fields
    assert kinds == {field.name for field in fields}

    left = [
        run["left"] for run in json.loads((folder / "sqlite.json").read_text())["runs"].values()
    ]
    assert {run["status"] for run in left} == _names(engine_pb2.RunStatus)
    assert {each for run in left for each in run["nodes"].values()} == _names(engine_pb2.NodeStatus)


def _names(enum):
    return {name.rpartition("_")[2].lower() for name, number in enum.items() if number}
