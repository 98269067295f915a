"""A real worker process, and a server that says only what a test tells it to."""

import itertools
import json
import os
import queue
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import grpc
import pytest

from dagwire.v1 import worker_pb2 as pb
from dagwire.v1 import worker_pb2_grpc
from tests.harness import DAGWIRE, clean_environment

PLUGIN = str(Path(__file__).with_name("plugin.py"))
_PATIENCE_SECONDS = 50
_sequences = itertools.count(1)


class ScriptedServer:
    """It keeps gRPC's default limit of 4 MiB on what it receives."""

    def __init__(self, heartbeat_ms):
        self.heartbeat_ms = heartbeat_ms
        self.answers_heartbeats = True
        self.first_assignments = []
        self.refusal = None
        self.messages = []
        self._arrived = threading.Condition()
        self._server = grpc.server(ThreadPoolExecutor(16), options=[("grpc.so_reuseport", 0)])
        worker_pb2_grpc.add_WorkerServiceServicer_to_server(self, self._server)
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def Work(self, requests, context):
        if self.refusal:
            context.abort(self.refusal, "as scripted")
        outgoing = queue.SimpleQueue()
        context.add_callback(lambda: outgoing.put(None))
        threading.Thread(target=self._listen, args=(requests, outgoing), daemon=True).start()
        for said in iter(outgoing.get, None):
            if isinstance(said, grpc.StatusCode):
                context.abort(said, "as scripted")
            yield said

    def _listen(self, requests, outgoing):
        with suppress(grpc.RpcError):
            for request in requests:
                if request.HasField("hello"):
                    self._outgoing = outgoing
                    self._welcome(request.hello)
                elif not request.ByteSize() and self.answers_heartbeats:
                    outgoing.put(pb.WorkResponse())
                with self._arrived:
                    self.messages.append(request)
                    self._arrived.notify_all()

    def _welcome(self, hello):
        terms = pb.Welcome(heartbeat_ms=self.heartbeat_ms, value_bytes=2**21, stream_bytes=2**21)
        missing = [each for each in self.first_assignments if each.id not in hello.held]
        self.send(welcome=terms, assignments=missing)

    def send(self, **fields):
        self._outgoing.put(pb.WorkResponse(**fields))

    def end_stream(self, code=None):
        self._outgoing.put(code)

    @staticmethod
    def assignment(type, params=None, **fields):
        attempt = pb.AttemptId(run_id="run", node_id="node", attempt=1, sequence=next(_sequences))
        params_json = json.dumps(params or {}).encode()
        return pb.Assignment(id=attempt, type=type, params_json=params_json, **fields)

    def assign(self, type, params=None, **fields):
        assignment = self.assignment(type, params, **fields)
        self.send(assignments=[assignment])
        return assignment.id

    def start(self, type, params, **fields):
        """Assign, and wait for the handler's first word."""
        attempt = self.assign(type, params, **fields)
        self.wait_for(lambda: self.updates(attempt))
        return attempt

    def run(self, type, params=None, **fields):
        return self.result(self.assign(type, params, **fields))

    def wait_for(self, find):
        with self._arrived:
            found = self._arrived.wait_for(find, _PATIENCE_SECONDS)
        assert found, "the worker never said it"
        return found

    def greeting(self, number):
        """The first message of the worker's nth stream."""
        return self.wait_for(
            lambda: [each for each in self.messages if each.HasField("hello")][number - 1 :]
        )[0]

    def updates(self, attempt):
        return [each for each in self._news(attempt) if not each.HasField("usage")]

    def costs(self, attempt):
        return [each.usage.cost for each in self._news(attempt) if each.HasField("usage")]

    def _news(self, attempt):
        return [each for said in self.messages for each in said.updates if each.id == attempt]

    def results(self, attempt):
        return [each for said in self.messages for each in said.results if each.id == attempt]

    def result(self, attempt):
        return self.wait_for(lambda: self.results(attempt))[0]

    def acknowledge(self, attempt):
        self.send(acknowledgements=[pb.Acknowledgement(id=attempt)])

    def stop(self):
        self._server.stop(None)


def _kill_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


class Launcher(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folder = folder

    def worker(self, address, *flags, token="worker-token", keep_log=True, **variables):
        process = subprocess.Popen(
            [*DAGWIRE, "worker", "--server", address, "--plugin", PLUGIN, *flags],
            env=clean_environment(self._folder, DAGWIRE_TOKEN=token, **variables),
            stderr=subprocess.PIPE if keep_log else subprocess.DEVNULL,
            text=True,
            process_group=0,
        )
        self.enter_context(process)
        self.callback(_kill_group, process)
        return process

    def scripted(self, *flags, heartbeat_ms=600_000, first=()):
        server = ScriptedServer(heartbeat_ms)
        server.first_assignments = [server.assignment(*each) for each in first]
        self.callback(server.stop)
        server.worker = self.worker(server.address, *flags)
        server.greeting(1)
        return server


@pytest.fixture
def launch(tmp_path):
    with Launcher(tmp_path) as launcher:
        yield launcher


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    with Launcher(tmp_path_factory.mktemp("worker")) as launcher:
        yield launcher.scripted("--name", "tester", "--capacity", "50")


@pytest.fixture
def hold(tmp_path):
    """The params of a handler that waits. `hold.release()` lets it go on."""

    class Hold(dict):
        def release(self):
            Path(self["until"]).touch()

    return Hold(until=str(tmp_path / "released"))
