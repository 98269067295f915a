import json
import signal
import subprocess
import sys
from pathlib import Path

from tests.harness import DAGWIRE, clean_environment
from tests.mcp.host import embedded_session, node, session
from tests.stream_checker import check_store

NOISY = Path(__file__).with_name("plugin.py")


def fail_to_start(folder, *command):
    ended = subprocess.run(
        command, env=clean_environment(folder), input="", capture_output=True, text=True
    )
    assert ended.returncode and not ended.stdout
    return ended.stderr


async def test_a_named_server_runs_the_graphs_and_takes_the_persons_answer(
    server, client, tmp_path
):
    settings = {"DAGWIRE_SERVER": server.address, "DAGWIRE_TOKEN": server.token}
    async with session(tmp_path, mode="legacy", **settings) as assistant:
        asked = await assistant.run(node("ask", "human", {"prompt": "Sure?"}))
    approve = f"dagwire approve {asked['run_id']} ask --server {server.address}"
    assert approve in asked["for_the_person"]
    assert await client.approve(asked["run_id"], "ask") == "completed"


async def test_the_role_start_runs_templates_and_no_graph(server, client, tmp_path):
    await client.save_template("ship", {"nodes": [node("ask", "human", {"prompt": "Sure?"})]})
    token = await client.create_token("assistant", "start")
    settings = {"DAGWIRE_SERVER": server.address, "DAGWIRE_TOKEN": token.secret}
    async with session(tmp_path, mode="legacy", **settings) as assistant:
        assert (await assistant("run_template", name="ship"))["status"] == "waiting"
        refusal = await assistant.refused("run_graph", graph={"nodes": [node("a", "noop")]})
    assert "only saved templates" in refusal["message"]


async def test_a_later_session_goes_on_with_a_stores_runs(tmp_path):
    store = tmp_path / "runs.db"
    command = node("say", "shell", {"command": "echo", "args": ["hi"]}, depends_on="held")
    held = node("held", "gate", {"name": "held"}, idempotent=True)
    async with embedded_session(tmp_path, "--store", store, "--allow-shell=echo") as first:
        run_id = (await first.run(held, command, wait_seconds=0))["run_id"]
    async with embedded_session(tmp_path, "--store", store, "--allow-shell=echo") as second:
        assert [run["run_id"] for run in (await second("list_runs"))["runs"]] == [run_id]
        await second.run(node("a", "open", {"name": "held"}))
        assert (await second("wait_for_run", run_id=run_id))["output"]["say"]["stdout"] == "hi\n"
    check_store(store)


def test_sessions_side_by_side_keep_stdout_for_the_protocol_and_clean_up_as_they_end(tmp_path):
    def send(host, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=host.stdin, flush=True)

    def ask(host, method, **params):
        send(host, id=method, method=method, params=params)
        return json.loads(host.stdout.readline())["result"]

    (temporary := tmp_path / "tmp").mkdir()
    signalled, closed = hosts = [
        subprocess.Popen(
            [*DAGWIRE, "mcp", "--plugin", NOISY],
            env=clean_environment(tmp_path, TMPDIR=str(temporary)),
            text=True,
            **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
        )
        for _ in range(2)
    ]
    with signalled, closed:
        for host in hosts:
            me = {"name": "test", "version": "1"}
            ask(host, "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=me)
            send(host, method="notifications/initialized")
            mark = {"action": "write", "path": f"{host.pid}.tidied", "content": ""}
            nodes = [
                node("noisy", "noisy"),
                node("ask", "human", {"prompt": "Sure?"}, depends_on="noisy"),
                node("tidy", "file", mark, depends_on="ask", **{"finally": True}),
            ]
            result = ask(
                host, "tools/call", name="run_graph", arguments={"graph": {"nodes": nodes}}
            )
            report = json.loads(result["content"][0]["text"])
            assert report["nodes"]["noisy"]["output"] == {"read": ""}

        signalled.send_signal(signal.SIGTERM)
        closed.stdin.close()
        for host in hosts:
            assert (host.stdout.read(), host.wait()) == ("", 0)
            assert "noise from a node" in host.stderr.read()
    assert len([*tmp_path.rglob("*.tidied")]) == 2
    assert not [*temporary.iterdir()]


def test_a_policy_cannot_be_given_for_a_server_that_has_its_own(server, tmp_path):
    command = [*DAGWIRE, "mcp", "--server", server.address, "--allow-shell=ls"]
    assert "--allow-shell sets up an embedded engine" in fail_to_start(tmp_path, *command)


def test_without_the_sdk_it_says_what_to_install(tmp_path):
    program = "import sys; sys.modules['mcp'] = None; import dagwire_cli.__main__"
    complaint = fail_to_start(tmp_path, sys.executable, "-c", program, "mcp")
    assert 'pip install "dagwire[mcp]"' in complaint
