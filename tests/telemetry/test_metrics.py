import asyncio
import uuid

import pytest
from prometheus_client import REGISTRY
from prometheus_client.openmetrics import parser

from dagwire_server.core.records import Ending
from dagwire_server.telemetry.process import Telemetry
from tests.api.http.clients import HTTP, Http
from tests.graphs import graph, node
from tests.harness import PLUGIN, RawClient, ServerProcess
from tests.scripted_worker import ScriptedWorker


class Namespace:
    """One that has no runs, so that its metrics are a test's own."""

    def __init__(self, server, name, token):
        self.server, self.name, self.token = server, name, token

    async def scrape(self):
        """By name, followed by the other labels' values in the order of their names."""
        accept = {"accept": "application/openmetrics-text;version=1.0.0"}
        answer = await Http(self.server).request("GET", "/metrics", accept)
        found = {}
        for family in parser.text_string_to_metric_families(answer.body.decode()):
            for name, labels, value, *_ in family.samples:
                if labels.pop("namespace", None) == self.name:
                    values = (labels[key] for key in sorted(labels) if labels[key])
                    found[" ".join([name.removeprefix("dagwire_"), *values])] = value
        return found

    async def shows(self, expected):
        found = await self.scrape()
        assert {name: found.get(name) for name in expected} == expected

    async def comes_to(self, holds):
        while not holds(await self.scrape()):
            await asyncio.sleep(0.01)

    async def comes_to_show(self, expected):
        await self.comes_to(lambda found: expected.items() <= found.items())


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = [*HTTP, "--plugin", PLUGIN, "--limit", "running_nodes=2"]
    yield (shared := ServerProcess(tmp_path_factory.mktemp("metrics"), *flags))
    shared.finish()


@pytest.fixture
async def space(server):
    name = uuid.uuid4().hex
    return Namespace(server, name, (await Http(server).with_role("ADMIN", name)).token)


@pytest.fixture
async def client(space):
    async with space.server.client(token=space.token) as connected:
        yield connected


async def test_nodes_and_runs_are_counted_by_outcome(space, client):
    plan = graph(
        node("nap", "sleep", {"duration_ms": 30}),
        node("own", "fail", {"error": {"reason": "MY_OWN"}}),
        node("flaky", "fail", {"times": 1}, retry={"count": 1, "delay": "1ms"}),
        node("after", depends_on="own"),
    )
    await client.wait((await client.submit(plan)).id)
    await client.run(graph(node("a")))
    await space.shows(
        {
            "runs_started_total": 2,
            "runs_total completed": 1,
            "runs_total failed": 1,
            "runs_total cancelled": 0,
            "run_duration_seconds_count": 2,
            "nodes_total completed noop": 1,
            "nodes_total skipped noop": 1,
            "nodes_total completed fail": 1,
            "nodes_total failed fail": 1,
            "node_retries_total fail": 1,
            "node_errors_total FAILED fail": 1,
            "node_errors_total (other) fail": 1,
            "node_duration_seconds_count fail": 3,
            "node_duration_seconds_count noop": 1,
            "node_duration_seconds_bucket 0.025 sleep": 0,
            "node_duration_seconds_bucket +Inf sleep": 1,
            "nodes_running fail": 0,
        }
    )
    assert (await space.scrape())["commit_duration_seconds_sum"] > 0


async def test_a_run_that_is_loaded_again_resent_or_forked_is_not_counted_again(space, client):
    plan = graph(node("a"), node("ask", "human", {"prompt": "Go?"}, depends_on="a"))
    run = await client.submit(plan, request_id="once")
    await space.comes_to_show({"resident_runs": 0})
    await client.submit(plan, request_id="once")
    await client.approve(run.id, "ask")
    await client.wait(run.id)
    await space.shows({"runs_started_total": 1, "nodes_total completed noop": 1})
    await client.fork(run.id, "ask")
    await space.shows({"nodes_total completed noop": 1, "nodes_total supplied noop": 1})


async def test_nodes_that_wait_for_a_slot_are_queued(space, client):
    run = await client.submit(graph(*(node(f"n{at}", "gate") for at in range(5))))
    await space.comes_to_show({"nodes_running gate": 2, "nodes_queued slot": 3})
    await space.shows({"slots": 2, "resident_runs": 1})
    await client.cancel(run.id)
    await client.wait(run.id)
    await space.shows(
        {"nodes_queued slot": 0, "nodes_running gate": 0, "nodes_total cancelled gate": 5}
    )


async def test_only_nodes_that_a_worker_would_help_are_queued_for_one(space, client):
    worker = await ScriptedWorker("far", capacity=1, token=space.token).connect(space.server)
    await space.shows(
        {"workers": 1, "worker_capacity": 1, "type_capacity far": 1, "nodes_queued far worker": 0}
    )
    await worker.hang_up()
    await space.comes_to_show({"workers": 0})

    keyed = [node(f"k{at}", "far", concurrency={"key": "k", "limit": 2}) for at in range(6)]
    await client.submit(graph(*keyed, node("free", "far")))
    await space.comes_to_show(
        {"nodes_queued far worker": 3, "nodes_queued far key": 4, "type_capacity far": 0}
    )

    worker = await ScriptedWorker("far", token=space.token).connect(space.server)
    at_the_key = {"nodes_running far": 3, "nodes_queued far worker": 0, "nodes_queued far key": 4}
    await space.comes_to_show(at_the_key)
    await worker.hang_up()


async def test_a_watcher_lags_until_it_has_read_everything(space, client):
    talk = node("talk", "talk", {"chunks": ["x" * 50_000], "repeat": 20})
    run = await client.submit(graph(talk, node("ask", "human", {"prompt": "?"}, depends_on="talk")))
    await client.wait(run.id)
    small_window = {"http2.bdp_probe": 0, "http2.lookahead_bytes": 1024}
    async with RawClient(space.server.address, space.token, small_window) as raw:
        watch = raw.WatchEvents(run_id=run.id)
        await space.comes_to(lambda found: found["watcher_lag_seconds"] > 0.05)
        while not (await watch.read()).events[-1].HasField("workflow_paused"):
            pass
        await space.comes_to_show({"watcher_lag_seconds": 0})
        await space.shows({"watchers": 1})
    await space.comes_to_show({"watchers": 0})


async def test_labels_are_bounded_and_nothing_is_lost_beyond_them():
    telemetry = Telemetry(serves_metrics=True)
    observers = [telemetry.observer(f"space{at}") for at in range(70)]
    for observer in observers[-2:]:
        observer.counters.count(Ending("completed", 1, 2, None, "a", f"t{at}") for at in range(200))
    samples = [sample for family in REGISTRY.collect() for sample in family.samples]
    await telemetry.close()

    counted = [sample for sample in samples if sample.name == "dagwire_nodes_total"]
    assert sum(sample.value for sample in counted) == 400
    assert len({sample.labels["type"] for sample in counted}) == 128 + 1
    assert sum(sample.name == "dagwire_runs_started_total" for sample in samples) == 64 + 1
