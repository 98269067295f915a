"""A Dagwire server in its own process, with its defaults: fsync on, and a token."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Server(NamedTuple):
    address: str
    token: str
    pid: int


@contextlib.contextmanager
def serving(*flags: str, folder: Path | None = None, store: str = "") -> Iterator[Server]:
    token, plugin = secrets.token_hex(), Path(__file__).with_name("plugin.py")
    with tempfile.TemporaryDirectory() as scratch:
        folder = folder or Path(scratch)
        places = ["--store", store or f"{folder}/store.db", "--workspace", f"{folder}/workspace"]
        command = ["serve", "--listen", "127.0.0.1:0", "--plugin", str(plugin), *places, *flags]
        with subprocess.Popen(
            [sys.executable, "-m", "dagwire_cli", *command],
            env={**os.environ, "DAGWIRE_TOKEN": token, "DAGWIRE_HTTP": "off"},
            stderr=subprocess.PIPE,
        ) as process:
            assert process.stderr
            try:
                address = json.loads(process.stderr.readline())["address"]
                threading.Thread(target=process.stderr.read, daemon=True).start()
                yield Server(address, token, process.pid)
            finally:
                process.terminate()
                process.wait()
