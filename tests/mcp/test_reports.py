import subprocess

import pytest

from dagwire.connection import Connection
from dagwire.v1.engine_pb2 import ReadOutputRequest
from dagwire_cli.assistant import tools
from dagwire_cli.assistant.engines import Engine
from dagwire_cli.terminal import plain
from tests.mcp.host import node

LARGE = "x" * 270_000


@pytest.fixture
async def call(client):
    engine = Engine(client, [], "")
    return lambda tool: tool.call(engine, None)


@pytest.fixture
def downloads(monkeypatch):
    """The node, or else the value, of each ReadOutput that is sent."""
    requests, stream = [], Connection.stream

    def record(connection, method, request, **options):
        if isinstance(request, ReadOutputRequest):
            requests.append(request.node_id or request.value_id)
        return stream(connection, method, request, **options)

    monkeypatch.setattr(Connection, "stream", record)
    return requests


@pytest.mark.parametrize(
    "node_id", ["a" + "'" * 130 + " ; echo no ; #", "dagwire approve; echo no #", "a\x1b[", "a\n'b"]
)
async def test_a_shell_reads_a_node_id_in_a_command_as_one_word(call, node_id):
    asked = await call(tools.RunGraph({"nodes": [node(node_id, "human", {"prompt": "?" * 900})]}))

    lines = asked["for_the_person"]
    (command,) = [line for line in lines if line.startswith("dagwire approve")]
    script = f'dagwire() {{ printf "%s|" "$@"; }}; {plain(command)}'
    words = subprocess.check_output(["bash", "-c", script], text=True)
    assert words == f"approve|{asked['run_id']}|{node_id}|"
    assert not any("?" * 900 in line for line in lines)


async def test_only_the_outputs_that_are_shown_are_downloaded(call, downloads):
    nodes = [node(f"n{n}", "value", "${{ input.text }}") for n in range(21)]
    done = await call(tools.RunGraph({"input": {"text": LARGE}, "output": 1, "nodes": nodes}))
    assert (done["output"], downloads) == (1, [""])

    page = await call(tools.GetRun(done["run_id"], offset=20))

    assert "output_cut" in page["nodes"]["n20"]
    assert downloads == ["", "n20"]


async def test_an_output_is_downloaded_again_only_when_its_run_has_changed(call, client, downloads):
    run = await client.run({"open": True, "nodes": [node("a", "value", {"text": LARGE})]})

    for offset, path in (0, ()), (16_000, ()), (0, ("text",)):
        assert "xxx" in await call(tools.ReadOutput(run.id, "a", path, offset))
    assert downloads == ["a"]

    await call(tools.ExtendRun(run.id, {"nodes": [node("b", "value", LARGE)]}))
    await call(tools.ReadOutput(run.id, "a"))
    assert downloads == ["a", "b", "a"]


async def test_a_node_is_given_with_its_params_and_its_latest_attempts_cut_to_fit(call):
    retry = {"count": 6, "delay": "1ms"}
    failing = node("a", "fail", {"n": "${{ input.n }}", "text": LARGE}, retry=retry)
    run = await call(tools.RunGraph({"input": {"n": 7}, "nodes": [failing]}))

    report = await call(tools.GetNode(run["run_id"], "a"))

    assert report["params"]["n"] == 7
    assert [attempt["number"] for attempt in report["attempts"]] == [3, 4, 5, 6, 7]
    assert "told to fail" in report["attempts"][-1]["error"]
    assert len(str(report)) < 12_000
