import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

import dagwire
from tests.sdk.graphs import asleep, value


@pytest.fixture
def blocking(server):
    with dagwire.Client(server.address, token=server.token) as client:
        yield client


def test_it_has_every_method_of_the_async_client():
    def methods(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    assert methods(dagwire.Client) == methods(dagwire.AsyncClient)


def test_calls_block_and_iterators_iterate(blocking):
    name = uuid4().hex
    run = blocking.submit(value({"n": 1}, name=name))
    assert list(blocking.watch(run.id))[-1].output == blocking.output(run.id) == {"n": 1}
    assert [summary.id for summary in blocking.list(name=name)] == [run.id]
    with pytest.raises(dagwire.NotFoundError):
        next(blocking.watch("no-such-run"))


def test_many_threads_share_one_client(blocking):
    with ThreadPoolExecutor(16) as threads:
        outputs = threads.map(lambda n: blocking.run(value({"n": n})).output["n"], range(100))
    assert list(outputs) == list(range(100))


async def test_it_works_beside_an_async_client_on_a_running_loop(blocking, client, caplog):
    for n in range(50):
        run = blocking.run(value({"n": n}))
        assert await client.output(run.id) == {"n": n}
    assert caplog.text == ""


def test_ctrl_c_ends_the_wait_and_leaves_the_client_usable(server):
    program = f"""
import dagwire
client = dagwire.Client()
run = client.submit({{"nodes": [{asleep()}]}})
try:
    for event in client.watch(run.id):
        print(event.kind, flush=True)
except KeyboardInterrupt:
    print(client.cancel(run.id))
"""
    env = {**os.environ, "DAGWIRE_SERVER": server.address, "DAGWIRE_TOKEN": server.token}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], env=env, **pipes) as process:
        assert "node_started\n" in iter(process.stdout.readline, "")
        process.send_signal(signal.SIGINT)
        assert process.communicate() == ("cancelled\n", "")
    assert process.returncode == 0
