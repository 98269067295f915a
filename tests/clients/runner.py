"""Plays a scenario. The head of scenarios.yaml describes the notation."""

import contextlib
import filecmp
import functools
import random
import re
import reprlib
from pathlib import Path

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

import dagwire
from tests.clients.drivers import PATIENCE_SECONDS, Worker, eventually, free_addresses

LANGUAGES = ["python", "typescript", "go"]

_PLACEHOLDER = re.compile(r"<([\w.$]+)>")
_LARGE_TEXT = "é✓x" * 1024 * 1024


def fill(value, names):
    def look_up(placeholder):
        return functools.reduce(lambda within, key: within[key], placeholder[1].split("."), names)

    match value:
        case {"$repeat": member, "times": times}:
            return [member] * times
        case {"$text": size}:
            return "x" * size
        case dict():
            return {key: fill(member, names) for key, member in value.items()}
        case list():
            return [fill(member, names) for member in value]
        case str() if whole := _PLACEHOLDER.fullmatch(value):
            return look_up(whole)
        case str():
            return _PLACEHOLDER.sub(look_up, value)
    return value


def difference(actual, expected, path="answer"):
    """Where `actual` first departs from `expected`; None if it never does."""
    match expected, actual:
        case {"$contains": part}, str():
            fits = part in actual
        case {"$length": length}, str() | list() | dict():
            fits = len(actual) == length
        case dict(), dict():
            found = (difference(actual.get(k), v, f"{path}.{k}") for k, v in expected.items())
            return next(filter(None, found), None)
        case list(), list() if len(actual) == len(expected):
            found = (difference(actual[i], v, f"{path}[{i}]") for i, v in enumerate(expected))
            return next(filter(None, found), None)
        case _:
            fits = type(actual) is type(expected) and actual == expected
    return None if fits else f"{path} is {reprlib.repr(actual)}, not {reprlib.repr(expected)}"


class Play:
    """One scenario in one language. The methods after `close` are the kinds of step."""

    def __init__(self, language, server, client, folder):
        self._language = language
        self._server = server
        self._client = client
        self._workers = {}
        self._health = {}
        self._sequence = 0
        self._names = {"language": language, "folder": str(folder), "large": _LARGE_TEXT}

    def all(self, steps):
        with contextlib.closing(self):
            for step in steps:
                self.step(step)

    def step(self, step):
        step = fill(step, self._names)
        (op, arguments), *_ = step.items()
        if hasattr(self, op):
            answer = getattr(self, op)(**arguments or {}) or {"result": None}
        else:
            answer = self._client.call(op, **arguments)

        if "error" in step:
            wrong = difference(answer.get("error"), step["error"], "error")
        else:
            assert not answer.get("error"), f"{op} failed: {answer['error']}"
            wrong = "expect" in step and difference(answer.get("result"), step["expect"], "result")
        assert not wrong, f"{op}: {wrong}, in {str(answer)[:2000]}"
        if "as" in step:
            self._names[step["as"]] = answer["result"]

    def close(self):
        for worker in self._workers.values():
            worker.kill()

    def watch(self, **arguments):
        self._sequence = arguments.get("after", 0)
        return self._client.call("watch", **arguments)

    def next(self):
        answer = self._client.call("next")
        if event := answer.get("result"):
            self._sequence += 1
            assert event["sequence"] == self._sequence, "an event was lost or repeated"
        return answer

    def until(self, **wanted):
        while difference((answer := self.next()).get("result"), wanted):
            assert answer.get("result"), f"the watch ended without {wanted}: {answer}"
        return answer

    def cost(self, run_id):
        """Asked of the server, since the drivers do not pass usage on."""
        with dagwire.Client(self._server.address, token=self._server.token) as client:
            return {"result": float(client.get(run_id).usage.cost)}

    def error_kinds(self, run_id):
        """By node, and asked of the server too."""
        with dagwire.Client(self._server.address, token=self._server.token) as client:
            return {
                "result": {id: node.error.kind for id, node in client.get(run_id).nodes.items()}
            }

    def restart_server(self):
        self._server.restart()

    def stop_server(self):
        self._server.kill()

    def await_health(self, **wanted):
        """Probes as a kubelet does, until the worker's services answer so."""

        def is_serving(service):
            with grpc.insecure_channel(self._health[self._language]) as channel:
                answer = HealthStub(channel).Check(HealthCheckRequest(service=service), timeout=30)
            return answer.status == HealthCheckResponse.SERVING

        eventually(lambda: {name: is_serving(name) for name in wanted} == wanted, str(wanted))

    def start_workers(self, languages):
        for language in languages:
            [self._health[language]] = free_addresses(1)
            env = {"DAGWIRE_HEALTH": self._health[language]}
            self._workers[language] = Worker(language, self._server, env)
        for language in languages:
            self._workers[language].wait_until("connected")

    def kill_worker(self):
        self._workers[self._language].kill()

    def drain_worker(self):
        self._workers[self._language].drain()

    def await_worker_exit(self):
        return {"result": self._workers[self._language].process.wait(PATIENCE_SECONDS)}

    def create_file(self, path, size=0):
        Path(path).write_bytes(random.randbytes(size))

    def same_files(self, paths):
        return {"result": filecmp.cmp(*paths, shallow=False)}

    def await_file(self, path):
        eventually(Path(path).exists, path)
