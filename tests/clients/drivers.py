"""A language's driver as a process, in each of its two modes."""

import contextlib
import functools
import importlib
import json
import signal
import socket
import subprocess
import time

import grpc

from dagwire.v1 import engine_pb2_grpc, worker_pb2
from tests.clients.toolchains import CHECKOUT
from tests.harness import clean_environment

PATIENCE_SECONDS = 60
CAPACITY = 8


@functools.cache
def command(language):
    return importlib.import_module(f"tests.clients.{language}").driver()


def eventually(condition, what):
    """For what has no signal to wait on: a file, or the list of workers."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)


def free_addresses(count):
    """For programs that cannot pick a port and say which."""
    with contextlib.ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]


def output_of(program, server, **options):
    """Run a program that uses this server, to its successful end."""
    environment = {**server.env, "DAGWIRE_SERVER": server.address}
    options = {"timeout": 2 * PATIENCE_SECONDS, **options}
    done = subprocess.run(program, env=environment, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Driver:
    def __init__(self, language, server, arguments, env):
        place = {"DAGWIRE_SERVER": server.address, "DAGWIRE_TOKEN": server.token}
        self.process = subprocess.Popen(
            [*command(language), *arguments],
            cwd=CHECKOUT,
            env=clean_environment(server.folder, **place | env),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def kill(self):
        self.process.kill()
        self.process.communicate()


class Client(Driver):
    def __init__(self, language, server, env):
        super().__init__(language, server, ["client"], env)

    def call(self, op, **arguments):
        self.process.stdin.write(json.dumps({"op": op, **arguments}).encode() + b"\n")
        self.process.stdin.flush()
        line = self.process.stdout.readline()
        assert line, f"the driver exited during {op}"
        return json.loads(line)


class Worker(Driver):
    def __init__(self, language, server, env=()):
        self._server = server
        self._prefix = f"{language}."
        self._earlier = {worker.worker_id for worker in self._listed()}
        env = dict(env, TYPE_PREFIX=self._prefix)
        super().__init__(language, server, ["worker", str(CAPACITY)], env)

    def wait_until(self, state):
        """`state` is a flag of the server's listing: "connected" or "draining"."""

        def reached():
            assert self.process.poll() is None, "the worker exited"
            own = (worker for worker in self._listed() if worker.worker_id not in self._earlier)
            return any(getattr(worker, state) for worker in own)

        eventually(reached, f"the worker to be {state}")

    def drain(self):
        self.process.send_signal(signal.SIGTERM)
        self.wait_until("draining")

    def _listed(self):
        options = [("grpc.use_local_subchannel_pool", 1)]
        with grpc.insecure_channel(self._server.address, options) as channel:
            page = engine_pb2_grpc.EngineServiceStub(channel).ListWorkers(
                worker_pb2.ListWorkersRequest(),
                metadata=[("authorization", f"Bearer {self._server.token}")],
            )
        return [worker for worker in page.workers if f"{self._prefix}echo" in worker.types]
