"""Input past each limit is refused with its size and the limit, within a cap on memory."""

import re
import sys
from dataclasses import asdict
from pathlib import Path

import grpc
import pytest

import dagwire
from dagwire.v1.worker_pb2 import ServedType
from dagwire_server.base import limits
from tests.graphs import chain, graph, node
from tests.harness import PLUGIN, ServerProcess
from tests.scripted_model import ScriptedModel
from tests.scripted_worker import ScriptedWorker

MEMORY_BYTES = 800 * limits.MIB
"""A few copies of the largest document and value, and what the allocator keeps of them."""
LOWERED = {"stream_bytes": limits.MIB, "blob_bytes": limits.MIB, "unfinished_nodes": 5000}
LIMITS = {
    **{name: value for name, value in vars(limits).items() if name.isupper()},
    **asdict(limits.Limits(**LOWERED)),
}

REFUSE_NO_INPUT = {
    "units": "KIB MIB",
    "cut what passes them": "MESSAGE_CHARS TOOL_RESULT_CHARS STATUS_DETAIL_BYTES "
    "STATUS_MESSAGE_BYTES UNCLAIMED_UPDATE_BYTES PAGE_ITEMS",
    "make work wait": "memory_bytes network_calls UNCOUNTED_MEMORY_BYTES SMALL_RESERVATION_BYTES "
    "running_nodes FIRST_SPENDERS FREE_SPENDERS THREADS_PER_SLOT CACHE_LOOKUPS FAN_OUT_WINDOW",
    "estimate memory": "FILE_TRANSFER_BYTES NODE_BYTES PLANNED_NODE_BYTES",
    "count attempts": "FREE_RETRIES FREE_WORKER_LOSSES CLEAN_ATTEMPTS",
    "times": "worker_lease_ms replica_lease_ms MODEL_SILENCE_SECONDS MCP_OPENING_SECONDS "
    "watch_heartbeat_ms MCP_EXIT_SECONDS HTTP_CONNECT_SECONDS DORMANT_SECONDS "
    "blob_grace_ms network_silence_ms stall_ms",
    "size batches and caches": "CHILDREN_PER_EVENT QUERY_STEP_BYTES INLINE_VALUE_BYTES CHUNK_CHARS "
    "BATCH_BYTES PAGE_BYTES DEFAULT_PAGE_ITEMS BUS_BATCHES BUS_BYTES STEP_NODES "
    "INLINE_PARSE_BYTES DELETIONS_PER_COMMIT LINGERING_NODES CACHED_VIEWS RESIDENT_OUTPUT_BYTES "
    "SHORT_OUTPUT_CHARS LOAD_BYTES COMMIT_VALUE_BYTES CHECKPOINT_EVENTS",
    "bound what other services answer": "TOOL_CALLS_PER_TURN MCP_TOOL_PAGES HTTP_REDIRECTS "
    "LONGEST_RETRY_AFTER_SECONDS",
    "bound no size that a caller sends": "SHORTEST_SECRET_CHARS PATTERN_MEMORY",
}
NAME_ONLY_THE_LIMIT = {
    "bound a number that the caller wrote": "ITERATIONS AGENT_TURNS DURATION_MS",
    "stop counting once they are passed": "SCHEMA_PARTS SCHEMA_STEPS GRAPH_DEPTH "
    "EXPRESSION_NESTING",
}


def names_in(groups):
    return " ".join(groups.values()).split()


def running(build):
    """`build` makes a graph of a size. It may be refused, or fail as it runs."""

    async def send(server, client, size):
        return (await client.run(build(size))).error.message

    return send


def one(*arguments, **fields):
    return graph(node("a", *arguments, **fields))


def nested(depth, wrap, innermost):
    return wrap(nested(depth - 1, wrap, innermost)) if depth else innermost


def padded(size, document='{"nodes": [{"id": "a", "type": "noop"}]}'):
    return document.ljust(size)


async def unfinished(server, client, size):
    waiting = await client.submit(one("gate"))
    try:
        await client.submit(graph(*chain(size)))
    finally:
        await client.cancel(waiting.id)


def extending(build):
    async def send(server, client, size):
        await client.extend((await client.submit(graph(open=True))).id, build(size))

    return send


def greeting(build):
    async def send(server, client, size):
        worker = build(size)
        try:
            await worker.connect(server)
        finally:
            await worker.hang_up()

    return send


# Each is given a size one past its limit.
SENDERS = {
    "document_bytes": running(padded),
    "nodes_per_run": running(lambda size: graph(*[{}] * size)),
    "value_bytes": running(lambda size: one("big", {"size": size - 2})),
    "json_depth": running(lambda size: one("value", nested(size, lambda inner: [inner], 1))),
    "expression_bytes": running(lambda size: one(if_="true".ljust(size))),
    "stream_bytes": running(lambda size: one("talk", {"chunks": ["x" * size]})),
    "unfinished_nodes": unfinished,
    "ID_CHARS": running(lambda size: graph(node("x" * size))),
    "LABEL_COUNT": running(lambda size: one() | {"labels": {str(n): "" for n in range(size)}}),
    "KEY_CHARS": running(
        lambda size: (
            one("echo", concurrency={"key": "${{ input.k }}"}) | {"input": {"k": "x" * size}}
        )
    ),
    "METADATA_BYTES": running(lambda size: one("annotate", {"size": size})),
    "QUESTION_BYTES": running(lambda size: one("human", {"prompt": "x" * size})),
    "SCHEMA_PARTS": running(lambda size: one() | {"input_schema": {"enum": [0] * size}}),
    "SCHEMA_STEPS": running(
        lambda size: (
            one()
            | {
                "input_schema": {"properties": {"a": {"items": {"anyOf": [{"const": 1}] * 1000}}}},
                "input": {"a": [0] * (size // 1000 + 1)},
            }
        )
    ),
    "SCHEMA_PATTERN_STATES": running(
        lambda size: (
            one()
            | {
                "input_schema": {
                    "anyOf": [{"pattern": f"a{{{1000 + n}}}"} for n in range(size // 1000)]
                }
            }
        )
    ),
    "blob_bytes": lambda server, client, size: client.upload(b"x" * size),
    "GRAPH_DEPTH": running(lambda size: nested(size, lambda g: one("graph", {"graph": g}), one())),
    "EXTENSION_BYTES": extending(padded),
    "EXTENSION_NODES": extending(chain),
    "COMPUTED_GRAPH_BYTES": running(
        lambda size: one("graph", {"graph": "${{ input.g }}"}) | {"input": {"g": padded(size)}}
    ),
    "ITERATIONS": running(lambda size: one(until="true", max_iterations=size)),
    "AGENT_TURNS": running(
        lambda size: one("agent", {"prompt": "?", "tools": ["echo"], "max_turns": size})
    ),
    "AGENT_TOOLS": running(lambda size: one("agent", {"prompt": "?", "tools": ["echo"] * size})),
    "APPROVER_COUNT": running(
        lambda size: one("human", {"prompt": "?", "approvers": [*map(str, range(size))]})
    ),
    "TEMPLATE_BYTES": lambda server, client, size: client.save_template("large", padded(size)),
    "DURATION_MS": running(lambda size: one(timeout=size)),
    "EXPRESSION_NESTING": running(lambda size: one(if_="not " * size + "true")),
    "QUERY_STEPS": running(
        lambda size: (
            one("value", f"${{{{ input.a[{'*,' * 999}*] }}}}")
            | {"input": {"a": [0] * (size // 1000 + 1)}}
        )
    ),
    "WORKING_VALUES": running(
        lambda size: graph(
            node("big", "big", {"size": LIMITS["value_bytes"] - 10}),
            node("a", "value", ["${{ length(to_json(nodes.big.output)) }}"] * size),
        )
    ),
    "PATTERN_CHARS": running(
        lambda size: one(if_="'a' matches input.p") | {"input": {"p": "x" * size}}
    ),
    "WORKER_CAPACITY": greeting(lambda size: ScriptedWorker("far", capacity=size)),
    "WORKER_TYPES": greeting(lambda size: ScriptedWorker(*(f"t{n}" for n in range(size)))),
    "TYPE_BYTES": greeting(
        lambda size: ScriptedWorker(ServedType(name="far", description="x" * size))
    ),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    (plugin := folder / "annotate.py").write_text(
        "import dagwire\n"
        "@dagwire.node('annotate')\n"
        "def annotate(ctx): ctx.metadata['a'] = 'x' * ctx.params['size']\n"
    )
    flags = [f"--limit={name}={value}" for name, value in LOWERED.items()]
    with ScriptedModel() as model:
        flags += ["--services", model.services_file(folder)]
        own = ServerProcess(folder, "--plugin", PLUGIN, "--plugin", plugin, *flags)
        yield own
    own.finish()


def test_every_limit_is_tried_here_or_said_to_refuse_no_input():
    assert sorted([*SENDERS, *names_in(REFUSE_NO_INPUT)]) == sorted(LIMITS)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak of memory in /proc")
@pytest.mark.parametrize("name", SENDERS)
async def test_input_past_a_limit_is_refused_with_its_size_and_the_limit(server, name):
    limit = LIMITS[name]
    async with server.client(retry_for=0) as client:
        try:
            message = await SENDERS[name](server, client, limit + 1)
        except dagwire.DagwireError as error:
            message = error.message
        except grpc.RpcError as error:
            message = error.details()
    if name == "WORKING_VALUES":
        limit *= LIMITS["value_bytes"]
    numbers = [int(digits.replace(",", "")) for digits in re.findall(r"\d[\d,]*", message)]
    assert limit in numbers, message
    assert max(numbers) > limit or name in names_in(NAME_ONLY_THE_LIMIT), message
    assert peak_memory(server.process.pid) < MEMORY_BYTES


def peak_memory(pid):
    return (
        int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1])
        * limits.KIB
    )
