"""One table of what handlers do. It has the same outcome wherever a handler runs."""

import asyncio
import itertools
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from dagwire.v1 import events_pb2
from tests.graphs import events_of, graph, node
from tests.harness import ServerProcess, until
from tests.worker.conftest import Launcher

PLUGIN = str(Path(__file__).with_name("behaviours.py"))
AT_SERVER, AT_WORKER = ["server", "isolated"], ["worker", "isolated_at_worker"]
TYPES = [f"{at}.{style}" for at in AT_SERVER + AT_WORKER for style in ("async", "blocking")]
SECRET = "hunter2-0123456789abcdefghijklmn"
_RUNS_AT_ONCE = 32


class Outcome(NamedTuple):
    status: str = "completed"
    output: Any = None
    metadata: dict = {}  # noqa: RUF012
    reason: str = ""
    kind: str = ""
    message: str = ""
    """In a row, a part of it."""
    attempts: int = 1
    usage: tuple = (0, 0, 0)
    progress: tuple = ()
    text: dict = {}  # noqa: RUF012
    """By channel."""


class Row(NamedTuple):
    steps: list
    outcome: Outcome
    fields: dict = {}  # noqa: RUF012
    params: dict = {}  # noqa: RUF012


def failed(reason, message, kind="FAILED", **rest):
    return Outcome("failed", reason=reason, message=message, kind=kind, **rest)


def timed_out(**rest):
    return failed("TIMEOUT", "its timeout of 200 ms", "TIMED_OUT", **rest)


def cancelled(**rest):
    return Outcome(
        "cancelled", reason="CANCELLED", kind="CANCELLED", progress=((None, ""),), **rest
    )


RETRY = {"retry": {"count": 1, "delay": 0}}
TIMEOUT = {"timeout": "200ms"}
VALUE = {"n": [10**30, 0.1, None, True], "text": "é🌍\0"}
STOP, READY = ("await_stop", None), ("progress", [])

TABLE = {
    "returns a value": Row([("give", VALUE)], Outcome(output=VALUE)),
    "returns nothing": Row([], Outcome()),
    "returns a dataclass": Row([("make", "dataclass")], Outcome(output={"x": 1})),
    "returns NaN": Row([("make", "nan")], failed("INVALID_OUTPUT", "NaN"), RETRY),
    "returns an object": Row([("make", "object")], failed("INVALID_OUTPUT", "object"), RETRY),
    "returns bad text": Row([("make", "surrogate")], failed("INVALID_OUTPUT", "output")),
    "returns a cycle": Row([("make", "cycle")], failed("LIMIT_EXCEEDED", "contains itself")),
    "returns too much": Row([("make", "huge")], failed("LIMIT_EXCEEDED", "200,002"), RETRY),
    "misses its output schema": Row(
        [("give", "forbidden")],
        failed("INVALID_OUTPUT", "output: ", output="forbidden", attempts=2),
        RETRY,
    ),
    "is given params that miss its schema": Row(
        [],
        failed("INVALID_PARAMS", "size", attempts=0),
        params={"size": "${{ nodes.before.output.word }}"},
    ),
    "raises": Row([("throw", "plain")], failed("FAILED", "KeyError: 'k'", attempts=2), RETRY),
    "exits": Row([("throw", "exit")], failed("FAILED", "SystemExit: 3")),
    "raises KeyboardInterrupt": Row([("throw", "interrupt")], failed("FAILED", "KeyboardInt")),
    "raises CancelledError": Row([("throw", "cancelled")], failed("FAILED", "CancelledError")),
    "raises TimeoutError": Row([("throw", "timeout")], failed("FAILED", "TimeoutError")),
    "raises the unprintable": Row([("throw", "unprintable")], failed("FAILED", "Unprintable")),
    "raises bad text": Row([("throw", "surrogate")], failed("FAILED", "bad \\udcff name")),
    "raises at length": Row([("throw", "long")], failed("FAILED", "more characters)")),
    "fails with a reason and an output": Row(
        [("note", {"k": 1}), ("fail", {"reason": "OWN", "output": [1]})],
        failed("OWN", "as told", output=[1], metadata={"k": 1}),
    ),
    "fails with an unwritable output": Row([("fail_with", "object")], failed("FAILED", "as told")),
    "fails for good": Row([("fail", {"retryable": False})], failed("FAILED", "as told"), RETRY),
    "fails once, and asks for a pause": Row(
        [("fail_first", {"retry_after": 0.01})], Outcome(attempts=2), RETRY
    ),
    **{
        f"fails with the reason {reason}{'' if retryable else ', for good'}": Row(
            [("fail", {"reason": reason, "retryable": retryable})],
            failed(reason, "as told", attempts=1 + retryable),
            {**RETRY, "idempotent": True},
        )
        for reason, retryable in [
            ("INTERRUPTED", False),
            *itertools.product(
                ["INTERRUPTED", "TIMEOUT", "NOT_STARTED", "CANCELLED", "MAX_ITERATIONS"], [True]
            ),
        ]
    },
    "leaves metadata": Row([("note", VALUE)], Outcome(metadata=VALUE)),
    "leaves a list as metadata": Row([("note", [1])], failed("INVALID_OUTPUT", "an object")),
    "leaves unwritable metadata": Row([("note_value", "nan")], failed("INVALID_OUTPUT", "NaN")),
    "leaves too much metadata": Row([("note_value", "huge")], failed("LIMIT_EXCEEDED", "metad")),
    "reads its inputs": Row([("inputs", 0)], Outcome(output={"before": [{"word": "w"}, {}]})),
    "reads its context": Row(
        [("context", 0)], Outcome(output=["a", 1, True, False, True]), {"idempotent": True}
    ),
    "looks for the token": Row([("variable", "DAGWIRE_TOKEN")], Outcome()),
    "reports progress": Row(
        [("progress", [0, "none"]), READY], Outcome(progress=((0, "none"), (None, "")))
    ),
    "reports senseless progress": Row([("progress", [2])], failed("FAILED", "from 0 to 1")),
    "streams": Row(
        [("stream", ["a"]), ("stream", ["é", "notes"]), ("stream_in_thread", ["b"])],
        Outcome(text={"output": "ab", "notes": "é"}),
    ),
    "streams on a channel with no name": Row(
        [("stream", ["a", ""])], Outcome(text={"output": "a"})
    ),
    "streams what is not text": Row([("stream", [1])], failed("FAILED", "only text")),
    "streams a secret in halves": Row(
        [("stream", [SECRET[:9]]), ("stream", [SECRET[9:]])],
        Outcome(text={"output": "***"}),
        params={"key": "${{ secrets.KEY }}"},
    ),
    "logs a secret": Row([("log", "key")], Outcome(), params={"key": "${{ secrets.KEY }}"}),
    "streams too much": Row(
        [("stream", ["x" * 40_000])] * 2,
        failed("LIMIT_EXCEEDED", "stream_bytes", text={"output": "x" * 40_000}),
        RETRY,
    ),
    "streams right up to the limit": Row(
        [("stream_to_the_limit", 65_540)], Outcome(text={"output": "x" * 65_540})
    ),
    "spends": Row([("spend", [1, 2, 0.25])] * 2, Outcome(usage=(2, 4, 0.5))),
    "spends on each attempt": Row(
        [("spend", [1]), ("fail_first", {})], Outcome(attempts=2, usage=(2, 0, 0)), RETRY
    ),
    "spends less than nothing": Row([("spend", [-1])], failed("FAILED", "what is spent")),
    "times out": Row([STOP], timed_out(attempts=2), TIMEOUT | RETRY),
    "times out, and returns": Row([STOP, ("give", 1)], timed_out(output=1), TIMEOUT),
    "times out, and leaves an output": Row(
        [STOP, ("spend", [1]), ("note", {"k": 1}), ("fail", {"reason": "OWN", "output": 1})],
        timed_out(output=1, metadata={"k": 1}, usage=(1, 0, 0)),
        TIMEOUT,
    ),
    "ignores its timeout": Row(
        [("spend", [1]), ("note", {"k": 1}), ("ignore_stop", 60)],
        timed_out(usage=(1, 0, 0)),
        TIMEOUT,
    ),
    "is cancelled, and spends as it stops": Row(
        [("spend", [1]), READY, STOP, ("spend", [2]), ("stream", ["late"]), ("give", 1)],
        cancelled(usage=(3, 0, 0)),
    ),
    "ignores a cancel": Row(
        [("spend", [1]), READY, ("ignore_stop", 60)], cancelled(usage=(1, 0, 0))
    ),
}

CRASH = Row(
    [("segfault", None)],
    failed("INTERRUPTED", "the handler's process was ended by SIGSEGV", "CRASHED", attempts=2),
    {**RETRY, "idempotent": True},
)
ISOLATED = [type for type in TYPES if "isolated" in type]


async def _observe(client, raw, row, type):
    subject = node("a", type, {"steps": row.steps, **row.params}, depends_on="before", **row.fields)
    run = await client.submit(graph(node("before", "value", {"word": "w"}), subject))
    if row.outcome.status == "cancelled":
        await until(client.watch(run.id), "node_progress")
        await client.cancel(run.id)
    events = await events_of(client, run.id)
    state = (await client.get(run.id)).nodes["a"]
    error = (await raw.GetRun(run_id=run.id)).nodes[1].error
    text = {}
    for chunk in (each for each in events if each.kind == "node_output"):
        text[chunk.channel] = text.get(chunk.channel, "") + chunk.text
    usage = state.usage
    return Outcome(
        state.status,
        state.output,
        state.metadata,
        error.reason,
        events_pb2.ErrorKind.Name(error.kind).removeprefix("ERROR_KIND_") if error.kind else "",
        error.message.replace(type, "its type"),
        state.attempts,
        (usage.input_tokens, usage.output_tokens, usage.cost) if usage else (0, 0, 0),
        tuple((each.fraction, each.message) for each in events if each.kind == "node_progress"),
        text,
    )


async def _observe_all(server):
    turns = asyncio.Semaphore(_RUNS_AT_ONCE)

    async def observe(name, row, type):
        async with turns:
            return (name, type), await _observe(client, raw, row, type)

    async with server.client() as client, server.raw() as raw:
        while not await client.workers():
            await asyncio.sleep(0.05)
        crashes = [observe("crashes", CRASH, type) for type in ISOLATED]
        others = [observe(name, row, type) for name, row in TABLE.items() for type in TYPES]
        return dict(await asyncio.gather(*crashes, *others))


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    limits = "--limit", "value_bytes=100000", "--limit", "stream_bytes=65540"
    env = {"PLACES": " ".join(AT_SERVER), "DAGWIRE_SECRET_KEY": SECRET}
    server = ServerProcess(tmp_path_factory.mktemp("server"), "--plugin", PLUGIN, *limits, env=env)
    yield server
    server.finish()


@pytest.fixture(scope="module")
def outcomes(own_server, tmp_path_factory):
    with Launcher(tmp_path_factory.mktemp("worker")) as launcher:
        options = {"token": own_server.token, "keep_log": False, "PLACES": " ".join(AT_WORKER)}
        launcher.worker(own_server.address, "--plugin", PLUGIN, **options)
        return asyncio.run(_observe_all(own_server))


@pytest.mark.parametrize("name", TABLE)
def test_the_outcome_is_the_same_everywhere_when_a_handler(outcomes, name):
    expected, first = TABLE[name].outcome, outcomes[name, TYPES[0]]

    assert expected.message in first.message
    whole = expected._replace(message=first.message)
    assert {type: outcomes[name, type] for type in TYPES} == dict.fromkeys(TYPES, whole)


def test_an_isolated_crash_uses_up_the_retries_of_its_own_node_alone(outcomes):
    assert [outcomes["crashes", type] for type in ISOLATED] == [CRASH.outcome] * len(ISOLATED)


def test_the_servers_log_masks_what_an_isolated_handler_logs_too(outcomes, own_server):
    logged = [entry["event"] for entry in own_server.log() if "its key" in entry["event"]]

    assert logged == ["its key is ***"] * 4
    assert SECRET not in "".join(own_server.stderr)


@pytest.mark.parametrize("type", [type for type in TYPES if type.split(".")[0] in AT_SERVER])
async def test_the_log_has_a_masked_traceback_from_the_handler_on(own_server, type):
    params = {"steps": [["throw_text", "${{ secrets.KEY }}"]]}
    async with own_server.client() as client:
        run = await client.run(graph(node("a", type, params)))
        lines = (await until(client.watch(run.id), "node_failed")).traceback.splitlines()

    assert PLUGIN in lines[1]
    assert lines[-1] == "ValueError: ***"
