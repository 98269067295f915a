"""`python -m tests.formats.write` keeps a store of the present format, of each kind.

Run it when a format is added. Never run it for a format that has been released.
"""

import asyncio
import json
import tempfile
from pathlib import Path

from tests import postgres
from tests.formats.archive import KEPT, NEWEST_FORMAT, pack, schema_digest
from tests.formats.cases import CASES, HELD, TEMPLATE, ask
from tests.graphs import graph, node, statuses
from tests.harness import PLUGIN, ServerProcess, until
from tests.scripted_model import Reply, ScriptedModel
from tests.scripted_worker import ScriptedWorker


async def leave_runs(client):
    """Gives what a later version must find, and make of it, by each run's name."""
    run_ids = {}
    for name, case in CASES.items():
        run = await client.submit(case.graph | {"name": name}, request_id=name)
        run_ids[name] = run.id
        await until(client.watch(run.id), *case.left_at)
        await steer(client, name, run.id)
    runs = {}
    for name, case in CASES.items():
        run = await client.get(run_ids[name])
        left = {"status": run.status, "nodes": statuses(run), "last_sequence": run.last_sequence}
        ending = [case.status, case.result]
        runs[name] = {"id": run.id, "graph": case.graph, "left": left, "ending": ending}
    assert set(runs["timers"]["left"]["nodes"].values()) == {"waiting"}, "too slow: try again"
    return runs


async def steer(client, name, run_id):
    match name:
        case "cancelled":
            await client.cancel(run_id)
        case "stopping":
            await client.cancel(run_id)
            await until(client.watch(run_id), "node_started", "tidy")
        case "paused":
            await client.pause(run_id)
        case "retried":
            await client.retry(run_id)
        case "asking":
            await client.approve(run_id, "first", by="ada")
        case "open":
            await client.extend(run_id, [node("added", "value", 5)])


async def fill(server):
    worker = await ScriptedWorker("far").connect(server)
    async with server.client() as client:
        token = await client.create_token("ada", ["submit", "watch", "approve"], "second")
        async with server.client(token=token.secret) as second:
            elsewhere = await second.run(graph(ask()))
        await client.save_template("saved", graph(node("old")))
        await client.save_template("saved", TEMPLATE)
        runs = await leave_runs(client)
        attempt = (await worker.assignment()).id
        await client.save_schedule("often", "saved", "* * * * * *", input={"n": 3})
    server.kill()
    await worker.hang_up()
    return {
        "runs": runs,
        "worker": {"id": worker.id, "attempt": attempt.SerializeToString().hex()},
        "second_namespace": {"token": token.secret, "run_id": elsewhere.id},
    }


def write(kind, kept):
    with tempfile.TemporaryDirectory() as scratch, ScriptedModel() as model:
        folder = Path(scratch)
        model.script(Reply(calls=[("echo", {"turn": 0})]), Reply(calls=[("gate", HELD)]))
        store = postgres.shared_server().new_database() if kind == "postgresql" else None
        flags = "--plugin", PLUGIN, "--services", model.services_file(folder)
        # The later version waits for this lease to run out.
        server = ServerProcess(folder, *flags, "--limit=replica_lease_ms=1500", store=store)
        try:
            contents = asyncio.run(fill(server))
        finally:
            server.finish()
        pack(server.store, kept)
    contents["schema_digest"] = schema_digest(kind, NEWEST_FORMAT)
    (kept / f"{kind}.json").write_text(json.dumps(contents) + "\n")


if __name__ == "__main__":
    (destination := KEPT / str(NEWEST_FORMAT)).mkdir(parents=True, exist_ok=True)
    for store_kind in ("sqlite", "postgresql"):
        write(store_kind, destination)
