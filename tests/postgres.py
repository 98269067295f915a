"""A real PostgreSQL on a private Unix socket, for tests and benchmarks to use, stop and kill."""

import asyncio
import atexit
import contextlib
import functools
import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import asyncpg
import psutil

_USUAL_PLACES = ["usr/lib/postgresql/*/bin", "usr/pgsql-*/bin", "opt/homebrew/opt/postgresql*/bin"]
_WAIT_SECONDS = 60


@functools.cache
def binaries():
    """The folder that has initdb and postgres, or None."""
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    found = [path for place in _USUAL_PLACES for path in Path("/").glob(f"{place}/initdb")]
    return max(found).parent if found else None


def query(url, sql, *arguments):
    """Rows as tuples. It blocks, and may be called with or without an event loop."""

    async def fetch():
        connection = await asyncpg.connect(url, server_settings={"search_path": "dagwire_default"})
        try:
            return [tuple(row) for row in await connection.fetch(sql, *arguments)]
        finally:
            await connection.close()

    return _blocking(fetch())


class PostgresServer:
    def __init__(self, *settings, fsync=False):
        """Without `fsync` it still loses nothing when it is killed, only when the machine is."""
        self.folder = _private_folder()
        self._settings = ["listen_addresses=", "max_connections=200", f"fsync={fsync}", *settings]
        self._numbers = itertools.count(1)
        subprocess.run(_as_owner("cp", "-R", _new_cluster(), self.folder), check=True)
        self.start()

    def url(self, database):
        return f"postgresql://dagwire@/{database}?host={self.folder}"

    def new_database(self, options=""):
        """Gives its URL."""
        name = f"test_{next(self._numbers)}"
        query(self.url("postgres"), f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def write(self, name, content):
        """Put a file in its data folder, for it alone to read."""
        (path := self.folder / "data" / name).write_bytes(content)
        path.chmod(0o600)
        shutil.chown(path, self.folder.stat().st_uid)

    def start(self, *more_settings):
        log = self.folder / "log"
        settings = [f"--{setting}" for setting in (*self._settings, *more_settings)]
        command = [binaries() / "postgres", "-D", self.folder / "data", "-k", self.folder]
        with log.open("a") as output:
            self.process = subprocess.Popen(
                _as_owner(*command, *settings), stdout=output, stderr=output, cwd="/"
            )
        _wait_until_serving(self.url("postgres"), self.process, log)

    def stop(self, how=signal.SIGINT):
        self.process.send_signal(how)
        self.process.wait(_WAIT_SECONDS)

    @contextlib.contextmanager
    def frozen(self):
        main = psutil.Process(self.process.pid)
        main.suspend()
        children = main.children()
        for child in children:
            child.suspend()
        try:
            yield
        finally:
            for process in (main, *children):
                process.resume()

    def kill(self):
        """All its processes exit at once and save nothing, so its next start is a recovery."""
        self.stop(signal.SIGQUIT)

    def finish(self):
        self.kill()
        shutil.rmtree(self.folder)


@contextlib.contextmanager
def pgbouncer(server):
    """A PgBouncer in transaction mode. Gives what turns one of the server's URLs into its own.

    It hands out its sessions in turn, so whatever a client leaves in one is soon missed.
    """
    folder = _private_folder()
    (folder / "users").write_text('"dagwire" ""\n')
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host={server.folder}\n[pgbouncer]\nunix_socket_dir = {folder}\n"
        f"listen_port = 5432\nauth_type = trust\nauth_file = {folder}/users\n"
        "pool_mode = transaction\nserver_round_robin = 1\ndefault_pool_size = 6\n"
    )
    program = shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"
    with (log := folder / "log").open("a") as output:
        process = subprocess.Popen(_as_owner(program, folder / "pgbouncer.ini"), stderr=output)

    def pooled(url):
        return url.replace(str(server.folder), str(folder))

    try:
        _wait_until_serving(pooled(server.url("postgres")), process, log)
        yield pooled
    finally:
        process.kill()
        process.wait()
        shutil.rmtree(folder)


@functools.cache
def shared_server():
    """This process's, for the tests that never stop it."""
    server = PostgresServer()
    atexit.register(server.finish)
    return server


@functools.cache
def _new_cluster():
    folder = _private_folder()
    atexit.register(shutil.rmtree, folder)
    options = ["--username=dagwire", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
    command = [binaries() / "initdb", *options, folder / "data"]
    subprocess.run(_as_owner(*command), check=True, stdout=subprocess.DEVNULL, cwd="/")
    return folder / "data"


def _wait_until_serving(url, process, log):
    async def visit():
        connection = await asyncpg.connect(url)
        await connection.execute("SELECT")
        await connection.close()

    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        try:
            return _blocking(visit())
        except OSError, asyncpg.CannotConnectNowError:
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.02)


def _blocking(coroutine):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


def _private_folder():
    folder = Path(tempfile.mkdtemp(prefix="postgres-"))
    if not os.geteuid():
        shutil.chown(folder, "nobody")
    return folder


def _as_owner(*command):
    """PostgreSQL refuses to run as root. Popen's `user` would fork, which gRPC's threads may not
    survive in the child.
    """
    if os.geteuid():
        return command
    nobody = pwd.getpwnam("nobody")
    ids = f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}"
    return "setpriv", *ids, "--clear-groups", *command
