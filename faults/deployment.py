"""The processes under test: a server on SQLite or replicas on PostgreSQL, and workers."""

import contextlib
import shutil
import signal
import subprocess
from pathlib import Path

from faults.dials import FILE_VARIABLE, open_dials
from faults.effects import PIPE_VARIABLE, Ledger
from tests.harness import DAGWIRE, ServerProcess
from tests.postgres import PostgresServer

LEASE_SECONDS = 1
SLOTS = 32
UNFINISHED_NODES = 400
_REPLICAS = _WORKERS = 2
_LIMITS = {
    "worker_lease_ms": LEASE_SECONDS * 1000,
    "replica_lease_ms": LEASE_SECONDS * 1000,
    "running_nodes": SLOTS,
    "unfinished_nodes": UNFINISHED_NODES,
}


class Server(ServerProcess):
    def start(self):
        # Over a thousand restarts, some other socket would take a TCP port while it is free.
        self.address = f"unix:{self.folder}/socket"
        super().start()


class Worker:
    def __init__(self, server, log):
        self._server, self._log = server, log
        self.start()

    def start(self):
        flags = ["--server", self._server.address, "--plugin", "faults.worker_plugin"]
        self.process = subprocess.Popen(
            [*DAGWIRE, "worker", *flags], env=self._server.env, stderr=subprocess.PIPE, text=True
        )
        with self._log.open("a") as log:
            for line in self.process.stderr:
                log.write(line)
                if '"starting"' in line:
                    break
            self._copier = subprocess.Popen(["cat"], stdin=self.process.stderr, stdout=log)
        self.process.stderr.close()

    def kill(self):
        """Its handlers' process must end by itself, and the log's pipe closes only then."""
        self.process.kill()
        self.process.wait()
        self._copier.wait(timeout=60)


class Deployment(contextlib.ExitStack):
    def __init__(self, folder, store_kind, seed):
        super().__init__()
        self.ledger = Ledger(folder / "effects")
        self.dials = open_dials(folder / "dials")
        self._folder = folder
        self._has_replicas = store_kind == "postgresql"
        self._env = {
            "PYTHONPATH": str(Path(__file__).parent.parent),
            PIPE_VARIABLE: str(self.ledger.path),
            FILE_VARIABLE: str(folder / "dials"),
            "FAULTS_STORE": store_kind,
            "FAULTS_SEED": str(seed),
        }
        self.postgres, self.store = None, folder / "store.db"
        self.servers, self.workers = [], []

    def start(self):
        if self._has_replicas:
            self.postgres = PostgresServer()
            self.callback(self.postgres.finish)
            self.callback(shutil.copy, self.postgres.folder / "log", self._folder / "postgres.log")
            self.store = self.postgres.new_database()
        self.callback(self._kill_all)
        flags = ["--plugin", "faults.server_plugin"]
        flags += [f"--limit={name}={value}" for name, value in _LIMITS.items()]
        for number in range(_REPLICAS if self._has_replicas else 1):
            (home := self._folder / f"server-{number}").mkdir()
            self.servers.append(Server(home, *flags, env=self._env, store=self.store))
        for number in range(_WORKERS):
            server = self.servers[number % len(self.servers)]
            self.workers.append(Worker(server, self._folder / f"worker-{number}.log"))

    def stop(self):
        """Leaves the store and the ledger to be read."""
        self._kill_all()
        self.ledger.close()

    def times_logged(self, text):
        return sum(text in line for server in self.servers for line in server.stderr)

    def _kill_all(self):
        for each in (*self.workers, *self.servers):
            each.kill()
        for server in self.servers:
            (server.folder / "log").write_text("".join(server.stderr))


def kill(each):
    each.kill()
    if (code := each.process.returncode) != -signal.SIGKILL:
        raise RuntimeError(f"a {type(each).__name__.lower()} had exited by itself, with {code}")
