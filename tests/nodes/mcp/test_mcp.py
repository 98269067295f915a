import asyncio
import json
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.harness import ServerProcess
from tests.nodes.graphs import fault_of, output_of, run_graph, run_node, single

TOOLBOX = str(Path(__file__).with_name("toolbox.py"))
SERVICES = """
[mcp.time]
command = {python}
args = ["-m", "mcp_server_time", "--local-timezone", "UTC"]

[mcp.box]
command = {python}
args = [{toolbox}]
env = {{MODE = "plain", TOKEN = {{env = "BOX_TOKEN"}}}}

[mcp.web]
url = "http://127.0.0.1:{port}/mcp"
key = "toolbox-key"
tools = ["authorization", "crash"]

[mcp.absent]
command = "no-such-program"

[mcp.deaf]
command = "sh"
args = ["-c", "echo $$ >&2; exec sleep 600"]
"""
ENV = {
    "BOX_TOKEN": "the-box-token",
    "OPENAI_API_KEY": "the-openai-key",
    "DAGWIRE_SECRET_X": "a-secret",
    "UNRELATED": "1",
}


@pytest.fixture(scope="module")
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        yield listening


@pytest.fixture(scope="module")
def services(tmp_path_factory, listener):
    path = tmp_path_factory.mktemp("services") / "services.toml"
    names = {"python": json.dumps(sys.executable), "toolbox": json.dumps(TOOLBOX)}
    path.write_text(SERVICES.format(**names, port=listener.getsockname()[1]))
    return path


@pytest.fixture(scope="module")
def server(tmp_path_factory, services):
    flags = "--services", services, "--limit", "value_bytes=200000"
    shared = ServerProcess(tmp_path_factory.mktemp("server"), *flags, env=ENV)
    yield shared
    shared.finish()


@pytest.fixture
def start_web(listener):
    started = []

    def start():
        command = [sys.executable, TOOLBOX, str(listener.fileno())]
        started.append(subprocess.Popen(command, pass_fds=[listener.fileno()]))

    yield start
    for process in started:
        process.kill()
        process.wait()


def call(server, tool, **arguments):
    return {"server": server, "tool": tool, "arguments": arguments}


async def test_without_a_tool_the_tools_are_listed(client):
    tools = (await output_of(client, "mcp", {"server": "time"}))["tools"]
    assert [tool["name"] for tool in tools] == ["get_current_time", "convert_time"]
    assert tools[0]["description"]
    assert tools[0]["parameters"]["required"] == ["timezone"]


async def test_a_result_is_given_as_text_blocks_and_json(client):
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    output = await output_of(client, "mcp", call("time", "convert_time", time="12:00", **zones))
    assert "T21:00" in output["json"]["target"]["datetime"]
    assert output["content"] == [{"type": "text", "text": output["text"]}]


async def test_an_error_result_fails_the_node_with_its_text(client):
    node = await run_node(client, "mcp", call("time", "get_current_time", timezone="Mars/Base"))
    assert "Mars/Base" in node.error.message


async def test_nodes_share_one_process(client):
    nodes = [{"id": str(n), "type": "mcp", "params": call("box", "about")} for n in range(8)]
    ran = await run_graph(client, {"nodes": nodes})
    assert len({node.output["json"]["pid"] for node in ran.values()}) == 1


async def test_a_process_gets_only_the_variables_of_its_table(client):
    env = (await output_of(client, "mcp", call("box", "about")))["json"]["env"]
    assert (env["MODE"], env["TOKEN"]) == ("plain", "***")
    assert not env.keys() & {*ENV, "DAGWIRE_TOKEN"}


async def test_a_tools_progress_reaches_watchers(client):
    run = await client.run(single("mcp", call("box", "repeat", text="ab", times=2)))
    assert run.output["n"] == {"text": "abab", "content": [{"type": "text", "text": "abab"}]}
    (progress,) = [e async for e in client.watch(run.id) if e.kind == "node_progress"]
    assert (progress.fraction, progress.message) == (0.25, "repeating")


async def test_a_crash_fails_the_call_with_its_last_words_and_the_next_starts_afresh(client):
    node = await run_node(client, "mcp", call("box", "crash"))
    assert node.error.message.startswith('the MCP server "box" was lost')
    assert node.error.message.endswith("out of cheese")
    assert await output_of(client, "mcp", call("box", "about"))


async def test_a_result_over_the_limit_is_not_read(client):
    node = await run_node(client, "mcp", call("box", "repeat", text="a", times=300_000))
    assert node.error.reason == "LIMIT_EXCEEDED"


async def test_a_missing_program_is_named_and_not_tried_again(client):
    node = await run_node(client, "mcp", {"server": "absent"}, retry=1)
    assert 'command not found: "no-such-program"' in node.error.message
    assert node.attempts == 1


async def test_an_http_server_gets_its_key_and_is_found_again_after_a_restart(client, start_web):
    start_web()
    tools = (await output_of(client, "mcp", {"server": "web"}))["tools"]
    assert [tool["name"] for tool in tools] == ["authorization", "crash"]
    assert "was lost" in (await run_node(client, "mcp", call("web", "crash"))).error.message
    start_web()
    assert (await output_of(client, "mcp", call("web", "authorization")))["json"]["right"]


async def test_a_process_that_ignores_its_input_ends_with_a_killed_server(start_server, services):
    server = start_server("--services", services, env=ENV)
    async with server.client() as client:
        await client.submit(single("mcp", {"server": "deaf"}))
    child = psutil.Process(int(server.wait_for_log("an MCP server wrote")["line"]))
    server.kill()
    async with asyncio.timeout(10):
        while is_alive(child):
            await asyncio.sleep(0.01)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"server": "other"}, 'unknown MCP server "other" (--services has time, box'),
        (call("web", "about"), 'the tool "about" is not listed'),
        ({"server": "time", "arguments": {}}, "no tool"),
        ({"server": "time", "command": "sh"}, "command"),
    ],
)
async def test_what_the_operator_has_not_named_is_refused_at_submit(client, params, words):
    assert words in (await fault_of(client, "mcp", params)).message
