import subprocess
import sys

import pytest

from dagwire_server.base.limits import DURATION_MS, Limits
from dagwire_server.nodes.policy import Policy
from dagwire_server.nodes.registry import build_registry
from tests.nodes.graphs import fault_of, output_of


@pytest.mark.parametrize(
    ("kind", "params", "output"),
    [
        ("noop", {"any": ["thing"]}, None),
        ("value", {"big": 10**30}, {"big": 10**30}),
        ("value", None, {}),
        ("sleep", {"duration_ms": 5}, {"slept_ms": 5}),
        ("sleep", None, {"slept_ms": 0}),
    ],
)
async def test_a_pure_type_gives_its_output(client, kind, params, output):
    assert await output_of(client, kind, params) == output


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("sleep", {"duration_ms": -1}),
        ("sleep", {"duration_ms": DURATION_MS + 1}),
        ("sleep", {"duration": 5}),
        ("shell", {}),
        ("shell", {"command": "true", "script": "true"}),
        ("shell", {"command": "true", "env": {"A=B": "c"}}),
        ("shell", {"script": "true", "runner": "direct"}),
        ("script", {"script": "#!\ntrue"}),
        ("file", {"action": "move", "path": "a"}),
        ("file", {"action": "read", "path": "a\0"}),
        ("http", {"url": "localhost/a"}),
        ("http", {"url": "http://localhost", "body": "a", "json": 1}),
        ("http", {"url": "http://localhost", "method": "GET /"}),
        ("http", {"url": "http://localhost", "headers": {"A B": "c"}}),
        ("tcp", {"address": "localhost"}),
        ("tcp", {"address": "localhost:65536"}),
        ("dns", {"name": "http://localhost"}),
        ("dns", {"name": "localhost", "record": "mx"}),
    ],
)
async def test_bad_params_are_refused_at_submit(client, kind, params):
    assert (await fault_of(client, kind, params)).reason == "INVALID_PARAMS"


async def test_a_graph_in_execgos_spelling_runs(client):
    tasks = [
        ("shell", {"command": "echo", "args": ["hi"], "runner": "direct", "dir": "", "script": ""}),
        ("shell", {"script": "printf %s a b | wc -c", "runner": "auto"}),
        ("file", {"action": "write", "path": "execgo/empty", "content": ""}),
        ("file", {"action": "read", "path": "execgo/empty", "content": ""}),
        ("sleep", {"duration_ms": 0}),
    ]
    chain = [
        {"id": str(n), "type": kind, "params": params, "depends_on": [str(n - 1)] if n else []}
        for n, (kind, params) in enumerate(tasks)
    ]
    run = await client.run({"tasks": chain})
    assert (run.status, run.error) == ("completed", None)


@pytest.fixture
def catalogue(tmp_path):
    return build_registry(Policy(workspace=tmp_path), Limits(), []).catalogue


def test_every_schema_is_closed_and_describes_its_params(catalogue):
    for schema in filter(None, (info.params_schema for info in catalogue.values())):
        assert schema["additionalProperties"] is False
        assert all(param["description"] for param in schema["properties"].values())


@pytest.mark.parametrize(
    ("kind", "params", "reads"),
    [
        ("http", {}, True),
        ("http", {"method": "head"}, True),
        ("http", {"method": "PUT"}, False),
        ("http", {"method": "${{ input.method }}"}, False),
        ("file", {"action": "list"}, True),
        ("file", {"action": "append"}, False),
    ],
)
def test_only_reads_count_as_idempotent(catalogue, kind, params, reads):
    assert catalogue[kind].only_reads(params) is reads


def test_the_registry_leaves_the_network_libraries_unimported():
    program = "import sys, dagwire_server.nodes.registry; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"aiohttp", "dns"} & set(modules)
