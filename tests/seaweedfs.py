"""A real S3 server on loopback, which checks signatures, for tests and the fault campaign."""

import atexit
import contextlib
import functools
import itertools
import json
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from obstore.exceptions import BaseError
from obstore.store import S3Store

from tests.clients.toolchains import TOOLS, lacking

KEY_ID, SECRET_KEY = "test-key-id", "test-secret-key"
_WAIT_SECONDS = 60
_SERVICES = "master", "volume", "filer", "s3"


class S3Server:
    def __init__(self):
        weed = shutil.which("weed", path=TOOLS / "seaweedfs/bin") or lacking("seaweedfs")
        self.folder = Path(tempfile.mkdtemp(prefix="seaweedfs-"))
        self._numbers = itertools.count(1)
        credentials = [{"accessKey": KEY_ID, "secretKey": SECRET_KEY}]
        identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        ports = _free_ports([f"{each}.port{kind}" for each in _SERVICES for kind in ("", ".grpc")])
        self._ports = ports
        options = ports | {
            "ip": "127.0.0.1",
            "dir": self.folder,
            "s3": "true",
            "s3.config": self.folder / "s3.json",
            "s3.port.iceberg": 0,
            "s3.localSocket": self.folder / "s3.sock",
            "filer.localSocket": self.folder / "filer.sock",
            "master.peers": "none",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 16,
            "volume.minFreeSpace": "100MiB",
        }
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        }
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                [weed, "server", *(f"-{name}={value}" for name, value in options.items())],
                stdout=log,
                stderr=log,
                cwd=self.folder,
                # A new master waits 15 seconds before it makes a second volume.
                env={"HOME": str(self.folder), "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"},
            )
        atexit.register(self.finish)
        self._wait_until_writable()

    def new_url(self):
        return f"s3://dagwire/test/{next(self._numbers)}"

    def client(self, url):
        return S3Store.from_url(
            url,
            endpoint=self.environment["AWS_ENDPOINT_URL"],
            access_key_id=KEY_ID,
            secret_access_key=SECRET_KEY,
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )

    def keys(self, url):
        return [each["path"] for each in self.client(url).list().collect()]

    def finish(self):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)
        for each in _SERVICES:
            port = self._ports[f"{each}.port.grpc"]
            Path(f"/tmp/seaweedfs-{each}-grpc-{port}.sock").unlink(missing_ok=True)

    def _wait_until_writable(self):
        """An administrator's first write makes the bucket."""
        deadline = time.monotonic() + _WAIT_SECONDS
        while True:
            try:
                self.client("s3://dagwire").put("ready", b"." * 10_000)
                return
            except BaseError, OSError:
                is_starting = self.process.poll() is None and time.monotonic() < deadline
                assert is_starting, (self.folder / "log").read_text()
                time.sleep(0.05)


@functools.cache
def shared_server():
    return S3Server()


def _free_ports(names):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names]
        return {name: each.getsockname()[1] for name, each in zip(names, sockets, strict=True)}
