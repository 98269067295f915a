"""The scenarios' driver for the Python SDK. README.md has the contract."""

import json
import os
import re
import sys
from pathlib import Path

import msgspec

import dagwire


class Operations:
    """Those that are not simply the client's method of the same name."""

    def __init__(self, client):
        self._client = client

    def __getattr__(self, op):
        return getattr(self._client, op)

    def validate(self, graph):
        found = self._client.validate(graph)
        layers = [[node.id for node in layer] for layer in found.layers]
        return {"valid": found.valid, "faults": found.faults, "layers": layers}

    def watch(self, **arguments):
        self._events = self._client.watch(**arguments)

    def next(self):
        event = next(self._events, None)
        return event and event.to_dict()

    def upload(self, path, **options):
        return self._client.upload(Path(path), **options)

    def download(self, file, path):
        self._client.download(file, Path(path))

    def approvals(self, run_id):
        return list(self._client.approvals(run_id))


def describe(error):
    words = re.findall("[A-Z][a-z]+", type(error).__name__.removesuffix("Error"))
    return {
        "type": "_".join(words).lower(),
        "reason": error.reason,
        "message": error.message,
        "faults": getattr(error, "faults", None),
    }


def serve_calls():
    with dagwire.Client() as client:
        operations = Operations(client)
        for line in sys.stdin.buffer:
            arguments = json.loads(line)
            try:
                answer = {"result": getattr(operations, arguments.pop("op"))(**arguments)}
            except dagwire.DagwireError as error:
                answer = {"error": describe(error)}
            sys.stdout.buffer.write(msgspec.json.encode(answer) + b"\n")
            sys.stdout.buffer.flush()


def become_worker(capacity):
    plugin = Path(__file__).with_name("python_nodes.py")
    command = ["-m", "dagwire_cli", "worker", "--plugin", plugin, "--capacity", capacity]
    os.execv(sys.executable, [sys.executable, *command])


if __name__ == "__main__":
    mode, *arguments = sys.argv[1:]
    {"client": serve_calls, "worker": become_worker}[mode](*arguments)
