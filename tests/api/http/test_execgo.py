import asyncio
import re
from datetime import datetime

import pytest

from dagwire_server.api.execgo.routes import go_duration
from tests.api.http.clients import HTTP, Http
from tests.harness import PLUGIN, until

PROMETHEUS = "application/openmetrics-text;version=1.0.0;q=0.5,text/plain;version=0.0.4;q=0.2"


def value(task_id, given):
    return {"id": task_id, "type": "echo", "params": given}


async def post(http, *tasks, upto="", **graph):
    """Send tasks, and wait until their run ends or `upto` has started. Gives the run's id."""
    answer = await http.request("POST", "/tasks", json={"tasks": tasks, **graph})
    ids = [task["id"] for task in tasks]
    assert (answer.status, answer.json) == (202, {"accepted": len(ids), "task_ids": ids})
    run_id = (await http.call("ListRuns", pageSize=1)).json["runs"][0]["runId"]
    async with http.server.client(token=http.token) as client:
        if upto:
            await until(client.watch(run_id), "node_started", upto)
        else:
            await client.wait(run_id)
    return run_id


async def results(http):
    return [(task["id"], task.get("result")) for task in (await http.get("/tasks")).json]


async def test_a_task_has_execgos_fields_and_leaves_out_the_empty_ones(alone):
    second = {**value("b", {"n": 10**30}), "depends_on": ["a"], "retry": 2, "timeout": 50_000}
    await post(alone, {"id": "a", "type": "noop"}, second)

    a, b = (await alone.get("/tasks")).json

    assert b == (await alone.get("/tasks/b")).json
    created, updated = (datetime.fromisoformat(b.pop(key)) for key in ("created_at", "updated_at"))
    assert created <= updated and created.tzinfo
    assert b == {**second, "status": "success", "result": {"n": 10**30}}
    assert a.keys() == {"id", "type", "status", "created_at", "updated_at"}


async def test_statuses_and_metrics_follow_the_tasks(alone):
    run_id = await post(
        alone,
        {"id": "bad", "type": "fail"},
        {"id": "after-bad", "type": "noop", "depends_on": ["bad"]},
        {"id": "tidy", "type": "noop", "depends_on": ["after-bad"], "join": "always"},
        {"id": "slow", "type": "gate", "depends_on": ["tidy"]},
        {"id": "after-slow", "type": "noop", "depends_on": ["slow"]},
        upto="slow",
    )

    tasks = (await alone.get("/tasks")).json
    statuses = [task["status"] for task in tasks]
    assert statuses == ["failed", "skipped", "success", "running", "pending"]
    assert tasks[0]["error"] and "bad" in tasks[1]["error"]
    metrics = {
        "tasks_total": 5,
        "tasks_running": 1,
        "tasks_succeeded": 1,
        "tasks_failed": 1,
        "by_type": {"fail": 1, "noop": 3, "gate": 1},
    }
    assert (await alone.get("/metrics")).json == metrics
    await alone.call("CancelNode", runId=run_id, nodeId="slow")
    later = metrics | {"tasks_running": 0, "tasks_failed": 2}
    assert (await alone.get("/metrics")).json == later


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("{}", "task graph is empty"),
        ('{"tasks": [{"type": "noop"}]}', "task id is required"),
        ('{"tasks": [{"id": "a"}]}', 'task "a": type is required'),
        ('{"tasks": [{"id": "a", "type": "noop", "depends_on": ["a"]}]}', ".* depend on itself"),
        ('{"tasks": [{"id": "a", "type": "x"}]}', r'unknown task type: "x" \(available: .*\)'),
        ('{"tasks": [{"id": "a", "type": "noop", "dependson": []}]}', '.*"dependson".*'),
        ('{"tasks": [{"id": "a", "id": "b"}]}', 'the key "id" is repeated.*'),
        ('{"tasks": [], "tasks": [{"id": "a", "type": "noop"}]}', 'the key "tasks" is repeated'),
        ('{"labels": {"a": "1", "a": "2"}}', 'the key "a" is repeated'),
        ("tasks: []", "invalid JSON: .*"),
        ("[]", "invalid JSON: .*"),
        ("", "invalid JSON: .*"),
    ],
)
async def test_a_bad_graph_gets_its_first_fault(http, body, message):
    answer = await http.request("POST", "/tasks", data=body)

    assert (answer.status, [*answer.json]) == (400, ["error"])
    assert re.fullmatch(message, answer.json["error"])


async def test_an_oversized_body_is_refused(http):
    answer = await http.request("POST", "/tasks", data=b"{}".ljust(3 * 2**20))

    assert answer.status == 413
    assert "over the limit" in answer.json["error"]


async def test_only_the_latest_task_that_was_sent_this_way_is_shown(alone):
    assert await results(alone) == []
    first = await post(alone, value("a", 1), value("b é?", 1), labels={"team": "x"})
    second = await post(alone, value("a", 2))
    await alone.call("SubmitGraph", document="nodes: [{id: a, type: noop}]", wait=True)
    assert (await alone.call("ForkRun", runId=first)).status == 200

    assert await results(alone) == [("b é?", 1), ("a", 2)]
    assert (await alone.get("/tasks/b é%3F")).json["result"] == 1
    await alone.call("DeleteRun", runId=second)
    assert await results(alone) == [("b é?", 1), ("a", 1)]
    await alone.call("DeleteRun", runId=first)
    missing = await alone.get("/tasks/a")
    assert (missing.status, missing.json) == (404, {"error": "task not found: a"})


async def test_deleted_runs_give_back_their_ids_and_their_counts(alone):
    runs = [await post(alone, value("a", n), value(f"only-{n}", n)) for n in range(3)]
    assert (await alone.get("/metrics")).json["tasks_total"] == 6

    for run_id in runs[1:]:
        await alone.call("DeleteRun", runId=run_id)

    assert await results(alone) == [("only-0", 0), ("a", 0)]
    assert (await alone.get("/metrics")).json["tasks_total"] == 2


async def test_large_graphs_and_results_come_whole(alone):
    many = [{"id": f"{at:0200}", "type": "noop"} for at in range(2590)]

    await post(alone, {"id": "big", "type": "big", "params": {"size": 270_000}}, *many, output=0)

    found = await results(alone)
    assert found == [("big", "x" * 270_000), *((task["id"], None) for task in many)]


async def test_deleting_cancels_and_hides_one_task_and_leaves_the_others(alone):
    await post(alone, value("slow", "earlier"))
    after = {"id": "after", "type": "noop", "depends_on": ["slow"]}
    run_id = await post(
        alone, value("other", 1), {"id": "slow", "type": "gate"}, after, upto="slow"
    )

    deletion = await alone.request("DELETE", "/tasks/slow")

    assert (deletion.status, deletion.body) == (204, b"")
    async with alone.server.client(token=alone.token) as client:
        await client.wait(run_id)
    left = {task["id"]: task["status"] for task in (await alone.get("/tasks")).json}
    assert left == {"other": "success", "after": "skipped"}
    assert (await alone.get("/tasks/slow")).status == 404
    assert (await alone.request("DELETE", "/tasks/slow")).status == 404
    await post(alone, value("slow", "again"))
    assert (await alone.get("/tasks/slow")).json["result"] == "again"
    assert (await alone.get("/metrics")).json["tasks_total"] == 5


async def test_tasks_and_deletions_outlive_a_crash(start_server):
    http = Http(start_server(*HTTP, "--plugin", PLUGIN))
    await post(http, value("old", 1), value("twice", 1), value("gone", 1))
    await http.request("DELETE", "/tasks/gone")
    filler = {"tasks": [{"id": "filler", "type": "noop"}]}
    async with http.session() as session:  # More runs than are read in one step.
        await asyncio.gather(*(session.post("/tasks", json=filler) for _ in range(110)))
    await post(http, value("twice", 2))

    http.server.restart()

    assert (await http.get("/tasks/twice")).json["result"] == 2
    assert (await http.get("/tasks/old")).json["result"] == 1
    assert await results(http) == [("old", 1), ("filler", None), ("twice", 2)]
    assert (await http.get("/metrics")).json["tasks_total"] == 114


async def test_a_replica_sees_at_once_what_another_has_accepted(start_server, postgres_url):
    one, other = (Http(start_server(*HTTP, store=postgres_url)) for _ in range(2))

    for lock, (writer, reader) in enumerate([(one, other), (other, one)] * 2):
        task = {"id": "a", "type": "value", "params": lock}
        await writer.request("POST", "/tasks", json={"tasks": [task]})
        assert (await reader.get("/tasks/a")).json["params"] == lock
    assert (await one.request("DELETE", "/tasks/a")).status == 204
    assert (await other.get("/tasks/a")).status == 404


async def test_tokens_roles_and_namespaces_apply(http, alone):
    await post(http, value("ours", 1))
    callers = [Http(http.server, ""), await http.with_role("WORK"), await http.with_role("WATCH")]

    for method, path, expected in [
        ("GET", "/health", [200, 200, 200, 200]),
        ("GET", "/tasks", [401, 403, 200, 200]),
        ("GET", "/tasks/ours", [401, 403, 200, 404]),
        ("GET", "/metrics", [401, 403, 200, 200]),
        ("GET", "/metrics?format=prometheus", [401, 403, 200, 403]),
        ("POST", "/tasks", [401, 403, 403, 400]),
        ("DELETE", "/tasks/ours", [401, 403, 403, 404]),
        ("PUT", "/tasks", [405, 405, 405, 405]),
    ]:
        statuses = [(await caller.request(method, path)).status for caller in (*callers, alone)]
        assert statuses == expected, (method, path)


async def test_health_gives_the_version_and_the_uptime(http):
    health = (await http.get("/health")).json

    assert re.fullmatch(r"ok v\d+\.\d+\.\d+ [\dhm]+s", " ".join(health.values()))
    assert [*health] == ["status", "version", "uptime"]
    assert [*map(go_duration, (0, 60, 3605, 36_000))] == ["0s", "1m0s", "1h0m5s", "10h0m0s"]


@pytest.mark.parametrize(
    ("path", "accept", "kind", "text"),
    [
        ("/metrics", "application/json, text/plain, */*", "application/json", b"tasks_total"),
        ("/metrics", PROMETHEUS, "application/openmetrics-text", b"# EOF"),
        ("/metrics", "text/plain; version=0.0.4", "text/plain", b"# TYPE"),
        ("/metrics?format=prometheus", "*/*", "text/plain", b"# TYPE"),
    ],
)
async def test_metrics_are_json_unless_prometheus_asks(http, path, accept, kind, text):
    answer = await http.get(path, headers={"accept": accept})

    assert answer.headers["content-type"].startswith(kind)
    assert text in answer.body
