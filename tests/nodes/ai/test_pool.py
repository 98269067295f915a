import asyncio
import subprocess
import sys
import threading
from contextlib import AsyncExitStack, ExitStack

import psutil
import pytest

from dagwire_server.base.limits import MIB
from dagwire_server.base.memory import MemoryBudget
from dagwire_server.nodes.ai.exchange import Target
from dagwire_server.nodes.ai.limits import CALLS_PER_PROCESS, PROCESS_BYTES
from dagwire_server.nodes.ai.pool import shared_pool
from dagwire_server.nodes.services_file import Provider
from tests.graphs import finish, graph, node
from tests.harness import until
from tests.nodes.graphs import run_node, single
from tests.scripted_model import Events, Reply


def test_the_engine_imports_none_of_the_libraries():
    code = "import sys, dagwire_server.boot.app; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "dagwire_server.nodes.ai.node" in modules
    assert not {"pydantic_ai", "genai_prices", "openai", "anthropic"}.intersection(modules)


@pytest.mark.parametrize(("memory_bytes", "most"), [(512 * MIB, 1), (8192 * MIB, 2)])
async def test_processes_start_as_calls_and_memory_allow(monkeypatch, model, memory_bytes, most):
    monkeypatch.setattr("os.process_cpu_count", lambda: 2)
    memory = MemoryBudget(memory_bytes)
    target = Target("local", Provider(kind="openai", base_url=model.url), "any")
    async with AsyncExitStack() as resources:
        pool = shared_pool(memory, resources)
        assert (shared_pool(memory, resources), memory.charged) == (pool, 0)
        with ExitStack() as calls:
            used = [calls.enter_context(pool.lease(target)) for _ in range(5 * CALLS_PER_PROCESS)]
        assert (len(set(used[:CALLS_PER_PROCESS])), len(set(used))) == (1, most)
        assert memory.charged == most * PROCESS_BYTES
    assert memory.charged == 0


async def test_a_provider_that_could_not_be_set_up_is_tried_again(model):
    provider = Provider(kind="openai", base_url=model.url, key="a-test-key", options={"no": "such"})
    async with AsyncExitStack() as resources:
        target = Target("local", provider, "any")
        with shared_pool(MemoryBudget(512 * MIB), resources).lease(target) as process:
            first, second = await process.describe(target), await process.describe(target)
    assert first.failure and first.call != second.call


async def test_cancelling_a_run_hangs_up_on_the_provider(client, model):
    model.script(Reply("Once", ending="stall"))
    run = await client.submit(single("ai", {"prompt": "Hello"}))
    await until(client.watch(run.id), "node_output")
    await client.cancel(run.id)
    assert await asyncio.to_thread(model.requests[0].abandoned.wait, 30)
    await client.wait(run.id)
    assert (await client.get(run.id)).usage.cost > 0


async def test_a_model_that_is_still_silent_is_paid_for(client, model):
    model.script("Warm", Events([], stalls=True))
    await client.run(single("ai", {"prompt": "The first call starts a process"}))
    failed = await run_node(client, "ai", {"prompt": "word " * 40}, timeout="500ms")
    assert (failed.error.reason, failed.output["usage"]["input_tokens"]) == ("TIMEOUT", 51)


async def test_a_process_that_dies_fails_its_calls_which_are_retried(server, client, model):
    model.script(Reply("Once upon", ending="stall"), "The end")
    run = await client.submit(single("ai", {"prompt": "Hi"}, retry={"count": 1, "delay": "1ms"}))
    await until(client.watch(run.id), "node_output")
    for child in psutil.Process(server.process.pid).children():
        if child.cmdline()[-1].endswith("ai.process"):
            child.kill()
    ended = await client.wait(run.id)
    assert ended.output["n"]["text"] == "The end"
    assert (await client.get(run.id)).usage.cost > ended.output["n"]["usage"]["cost"]


async def test_more_calls_are_open_at_once_than_a_client_allows_by_default(client, model):
    everyone = threading.Barrier(count := 120, timeout=60)
    model.answer(lambda _: f"Number {everyone.wait()}")
    plan = graph(node("a", "ai", {"prompt": "Hello"}, for_each=[*range(count)]))
    assert (await finish(client, plan)).status == "completed"
