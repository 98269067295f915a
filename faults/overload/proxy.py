"""Clients and workers behind a real nginx with its defaults."""

import asyncio
import contextlib
import json
import subprocess

import aiohttp

from tests.api.http.clients import ENGINE, HTTP, envelope, link_of, next_message
from tests.clients.drivers import Client, Worker, command
from tests.clients.nginx import Nginx
from tests.clients.runner import LANGUAGES
from tests.graphs import graph, node
from tests.harness import DAGWIRE

_MOST_STREAMS = 40
"""Twice what a worker needs here, at half of the proxy's limit for each."""


async def case_proxy(trial):
    """A minute and more of silence, thousands of calls, and results past the size limit."""
    idle_ms, timeout_ms = trial.size((70_000, None), (2500, 2000))
    flags = trial.size((), ("--limit=watch_heartbeat_ms=500", "--limit=worker_lease_ms=5000"))
    for language in LANGUAGES:
        await asyncio.to_thread(command, language)
    async with trial.server(*HTTP, *flags) as server:
        http = link_of(server).split("/")[2]
        with Nginx(trial.folder, server.address, http, timeout_ms) as nginx:
            idle = graph(node("a", "sleep", {"duration_ms": idle_ms}))
            await asyncio.gather(
                *(asyncio.to_thread(_use, trial, server, nginx, each, idle) for each in LANGUAGES),
                asyncio.to_thread(_use_command, trial, server, nginx, idle),
                _watch_over_http(trial, server, nginx, idle),
            )
            streams = trial.counts["streams of workers"] = nginx.requests("Work")
            trial.require(streams <= _MOST_STREAMS * len(LANGUAGES), "workers kept reconnecting")
            trial.require(not nginx.timeouts("WatchEvents"), "an idle watch had no heartbeat")


def _use(trial, server, nginx, language, idle):
    def big(size, **fields):
        return graph(node("a", f"{language}.big", {"size": size}, **fields))

    def result(client, op, **arguments):
        answer = client.call(op, **arguments)
        assert "result" in answer, f"{language}: {op} gave {answer}"
        return answer["result"]

    with contextlib.ExitStack() as drivers:
        env = {"DAGWIRE_SERVER": nginx.address}
        client, watcher, worker = (kind(language, server, env) for kind in (Client, Client, Worker))
        for driver in client, watcher, worker:
            drivers.callback(driver.kill)
        worker.wait_until("connected")

        watched = result(watcher, "submit", graph=idle)["id"]
        result(watcher, "watch", run_id=watched)
        kinds = [result(watcher, "next")["kind"]]
        waited = result(client, "run", graph=idle)
        trial.require(waited["status"] == "completed", f"{language}: a long wait gave {waited}")
        while event := result(watcher, "next"):
            kinds.append(event["kind"])
        trial.require(kinds[-1] == "workflow_completed", f"{language}: a watch gave {kinds}")

        # The worker has yet to learn of the limit, so its first stream is cut among these.
        many = result(client, "run", graph=big(20_000, for_each=[*range(250)]))
        arrived = many["status"] == "completed" and many["output"]["a"] == ["x" * 20_000] * 250
        trial.require(arrived, f"{language}: small results ended in {many.get('error')}")
        error = result(client, "run", graph=big(2_000_000)).get("error") or {}
        is_explained = "client_max_body_size" in error.get("message", "")
        trial.require(is_explained, f"{language}: a result of 2 MB ended in {error}")

        for _ in range(trial.size(2100, 10)):  # nginx closes a connection after 1,000.
            result(client, "wait", run_id=watched)


def _use_command(trial, server, nginx, idle):
    (plan := trial.folder / "idle.json").write_text(json.dumps(idle))
    run = [*DAGWIRE, "run", plan, "--server", nginx.address]
    done = subprocess.run(run, env=server.env, stdin=subprocess.DEVNULL, capture_output=True)
    trial.require(done.returncode == 0, f"dagwire run ended with {done.stderr.decode()}")


async def _watch_over_http(trial, server, nginx, idle):
    async with server.client() as client:
        run = await client.submit(idle)
    headers = {
        "authorization": f"Bearer {server.token}",
        "content-type": "application/connect+json",
    }
    url = f"http://{nginx.http_address}/{ENGINE}/WatchEvents"
    body = envelope(json.dumps({"runId": run.id}).encode())
    async with (
        aiohttp.ClientSession() as http,
        http.post(url, data=body, headers=headers) as stream,
    ):
        await next_message(stream)
        async with server.client() as client:
            is_live = (await client.get(run.id)).status == "running"
        trial.require(is_live, "nginx held events back until the run had ended")
        while "workflowCompleted" not in json.dumps(await next_message(stream)):
            pass
