"""A real `dagwire serve` process, for tests to talk to, stop and kill."""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass

import dagwire
from dagwire.v1 import engine_pb2, engine_pb2_grpc
from tests import stored
from tests.stream_checker import check_store

DAGWIRE = [sys.executable, "-m", "dagwire_cli"]
PLUGIN = str(Path(__file__).with_name("plugin.py"))
_ENGINE = engine_pb2.DESCRIPTOR.services_by_name["EngineService"]

sqlite_only = pytest.mark.sqlite_only
"""For a test that needs the store to be a file. `pytest --store postgresql` skips it."""


def clean_environment(folder, **extra):
    """Nothing of the developer's own set-up reaches a test, and nothing of a test's is left."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if "DAGWIRE" not in name and not name.startswith("OTEL_")
    }
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # Every process would compile every module.
    return {**inherited, "XDG_DATA_HOME": str(folder / "data"), "DAGWIRE_HTTP": "off", **extra}


class ServerProcess:
    new_store = staticmethod(lambda folder: folder / "store.db")
    """`pytest --store` replaces it."""

    def __init__(self, folder, *flags, env=None, store=None):
        """Servers that are given the same PostgreSQL URL as their `store` are replicas."""
        self.folder = folder
        self.store = store or self.new_store(folder)
        self.workspace = folder / "workspace"
        self.token = "test-token"
        self.address = "127.0.0.1:0"
        self.flags = [str(flag) for flag in flags]
        self.env = clean_environment(folder, **{"DAGWIRE_TOKEN": self.token, **(env or {})})
        self.stderr = []
        """Every line that it has written, across restarts."""
        self._logged = threading.Condition()
        self.start()

    def start(self):
        seen = len(self.stderr)
        places = ["--listen", self.address, "--store", self.store, "--workspace", self.workspace]
        self.process = subprocess.Popen(
            [*DAGWIRE, "serve", *places, *self.flags],
            env=self.env,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )
        self._stderr_is_open = True
        self._reader = threading.Thread(target=self._read_stderr, daemon=True)
        self._reader.start()
        self.address = self.wait_for_log("serving", since=seen)["address"]

    def wait_for_log(self, event, since=0):
        def find():
            return next((entry for entry in self.log(since) if entry["event"] == event), None)

        with self._logged:
            self._logged.wait_for(lambda: find() or not self._stderr_is_open, timeout=60)
        assert find(), f"the server never logged {event!r}:\n{''.join(self.stderr)}"
        return find()

    def log(self, since=0):
        return [json.loads(line) for line in self.stderr[since:] if line.startswith("{")]

    def query(self, sql, *arguments):
        """Straight on the default namespace's tables, with `?` for each argument."""
        return stored.query(self.store, sql, *arguments)

    def client(self, **options):
        return dagwire.AsyncClient(self.address, **{"token": self.token, **options})

    def raw(self, **channel_options):
        """A stock gRPC client, with its default limits and none of the SDK's help."""
        return RawClient(self.address, self.token, channel_options)

    def kill(self):
        self.stop(signal.SIGKILL)

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        code = self.process.wait(timeout=60)
        self._reader.join(timeout=10)
        return code

    def finish(self):
        """End it, and check every run that it stored."""
        self.kill()
        check_store(self.store)
        assert not [entry for entry in self.log() if "bug" in entry["event"]]

    def restart(self):
        """Kill it if it runs, and start it on the same address and store."""
        self.kill()
        self.start()

    def _read_stderr(self):
        with self.process.stderr as lines:
            for line in lines:
                with self._logged:
                    self.stderr.append(line)
                    self._logged.notify_all()
        with self._logged:
            self._stderr_is_open = False
            self._logged.notify_all()


class RawClient:
    def __init__(self, address, token, channel_options):
        options = [(f"grpc.{name}", value) for name, value in channel_options.items()]
        options.append(("grpc.use_local_subchannel_pool", 1))
        self.channel = grpc.aio.insecure_channel(address, options)
        self._stub = engine_pb2_grpc.EngineServiceStub(self.channel)
        self._metadata = [("authorization", f"Bearer {token}")]

    def __getattr__(self, rpc):
        """`raw.GetRun(run_id=...)` builds the request and makes the call."""
        request = GetMessageClass(_ENGINE.methods_by_name[rpc].input_type)
        return lambda **fields: getattr(self._stub, rpc)(request(**fields), metadata=self._metadata)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.channel.close()


async def until(events, kind, node_id=None):
    """Read a watch up to an event, and give it."""
    async for event in events:
        if event.kind == kind and node_id in (None, event.node_id):
            return event
    raise AssertionError(f"the run ended without {kind} of {node_id}")
