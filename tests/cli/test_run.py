import json
import signal

import pytest

from tests import harness
from tests.sdk.graphs import PLUGIN, asleep, one, value


def shell(script, id="a", **fields):
    return {
        "id": id,
        "type": "shell",
        "params": {"command": "sh", "args": ["-c", script]},
        **fields,
    }


def clean_up(node):
    return {**node, "depends_on": "nap", "finally": True}


def read_until(process, ending):
    assert any(line.endswith(f"{ending}\n") for line in iter(process.stderr.readline, ""))


def test_piped_it_prints_events_on_stderr_and_only_the_output_on_stdout(cli):
    chunks = ["one\ntw", "o\n\x1b[31m[red]three\x1b]0;title\x07\x08\n", "unfinished"]
    result = cli("run", one("report", params={"chunks": chunks}), "--plugin", PLUGIN)
    lines = [line.split(" ", 1)[1] for line in result.stderr.splitlines()]
    assert [line for line in lines if "|" in line] == [
        "[a] | one",
        "[a] | two",
        r"[a] | [red]three\x08",
        "[a] | unfinished",
    ]
    assert {"[a] started", "[a] progress 50%: halfway", "[a] completed"} < set(lines)
    assert (result.returncode, json.loads(result.stdout)) == (0, {"a": "reported"})


def test_json_is_one_object_whatever_a_plugin_prints(cli):
    result = cli("run", "-", "--json", "--plugin", PLUGIN, stdin=json.dumps(one("noisy")))
    run = json.loads(result.stdout)
    assert run.pop("run_id")
    assert run == {
        "status": "completed",
        "output": {"a": "quiet"},
        "error": None,
        "nodes": {"a": {"status": "completed", "output": "quiet", "error": None, "attempts": 1}},
    }
    assert result.stderr == "a plugin's noise\n"


def test_a_failed_run_exits_1_with_an_account(remote):
    nodes = [
        shell("echo 1 test broke; echo disk full >&2; exit 3", retry=1),
        shell("true", "b", depends_on="a"),
    ]
    result = remote("run", {"nodes": nodes})
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.partition(" failed: 1 failed, 1 skipped\n")[2].splitlines() == [
        "  a (shell) failed after 2 attempts",
        "    exit code 3: disk full",
        "    its stdout ended with:",
        "    | 1 test broke",
    ]


def test_an_invalid_graph_exits_2_with_its_faults(remote):
    result = remote("run", one("noop", depends_on="x"), "--json")
    (fault,) = json.loads(result.stdout)["faults"]
    assert (result.returncode, list(fault)) == (2, ["reason", "field", "message", "hint"])
    assert fault["message"] == 'task "a" depends on unknown task "x"'
    assert fault["hint"] in result.stderr


def test_input_comes_inline_or_from_a_file(remote):
    (remote.folder / "input.json").write_text('{"n": "\x9b"}', encoding="utf-16")
    inline = remote("run", value("${{ input }}"), "--json", "--input", f'{{"n": {10**30}}}')
    from_file = remote("run", value("${{ input }}"), "--json", "--input", "@input.json")
    assert json.loads(inline.stdout)["output"] == {"n": 10**30}
    assert json.loads(from_file.stdout)["output"] == {"n": "\x9b"}
    assert "\x9b" not in from_file.stdout


def test_two_embedded_runs_work_side_by_side_in_the_current_folder(cli):
    # Opening a named pipe waits for its other end, so neither run can finish alone.
    meet = "mkfifo pipe 2>/dev/null; "
    writer = shell(meet + 'echo "$WORD" > pipe')
    writer["params"]["env"] = {"WORD": "${{ secrets.WORD }}"}
    runs = [
        cli.start("run", {"nodes": [node]}, "--json", env={"DAGWIRE_SECRET_WORD": word})
        for node, word in [(writer, "swordfish"), (shell(meet + "cat pipe"), "another")]
    ]
    _, read = (json.loads(run.communicate()[0]) for run in runs)
    assert read["output"]["a"]["stdout"] == "swordfish\n"
    assert (cli.folder / "pipe").is_fifo()
    assert not (cli.folder / "data").exists()


def test_a_store_and_a_request_id_carry_a_run_over_a_crash(cli):
    nodes = [shell("echo once >> log"), {"id": "b", "type": "second_time", "depends_on": "a"}]
    command = ("run", {"nodes": nodes}, "--plugin", PLUGIN, "--store", "db", "--request-id", "r")
    first = cli.start(*command)
    read_until(first, "[b] started")
    first.kill()
    first.wait()
    assert json.loads(cli(*command, "--json").stdout)["output"] == {"b": 2}
    assert (cli.folder / "log").read_text() == "once\n"


def test_resume_takes_up_a_stored_run_that_crashed(cli):
    plan = {"nodes": [{"id": "a", "type": "sleep", "params": {"duration_ms": 1000}}]}
    crashed = cli.start("run", plan, "--store", "runs.db")
    read_until(crashed, "[a] started")
    crashed.kill()
    crashed.wait()
    (listed,) = json.loads(cli("list", "--store", "runs.db", "--json").stdout)
    resumed = cli("resume", listed["run_id"], "--store", "runs.db", "--json")
    assert json.loads(resumed.stdout)["status"] == "completed"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_cancels_the_run_and_lets_it_clean_up(cli, number):
    run = cli.start("run", {"nodes": [asleep(), clean_up(shell("touch tidied"))]})
    read_until(run, "[nap] started")
    run.send_signal(number)
    assert f"interrupted by {number.name}" in run.communicate()[1]
    assert (run.returncode, (cli.folder / "tidied").exists()) == (1, True)


def test_a_second_ctrl_c_cancels_the_clean_up_too(remote):
    run = remote.start("run", {"nodes": [asleep(), clean_up(asleep("tidy"))]})
    for node in ("nap", "tidy"):
        read_until(run, f"[{node}] started")
        run.send_signal(signal.SIGINT)
    assert "2 cancelled" in run.communicate()[1]
    assert run.returncode == 1


def test_a_closed_pipe_ends_an_embedded_run_quietly_after_its_clean_up(cli):
    run = cli.start("run", {"nodes": [asleep(), clean_up(shell("touch tidied"))]})
    run.stderr.close()
    assert (run.stdout.read(), run.wait()) == ("", 141)
    assert (cli.folder / "tidied").exists()


def test_it_exits_although_threads_of_a_plugin_are_stuck(cli):
    nodes = [
        {"id": type, "type": type, "timeout": "100ms"} for type in ("stuck", "stuck_in_executor")
    ]
    result = cli("run", {"nodes": nodes}, "--plugin", PLUGIN, "--plugin", harness.PLUGIN)
    assert (result.returncode, result.stderr.count("\n    TIMEOUT")) == (1, 2)


def test_a_failure_in_a_store_says_how_to_retry_it_in_the_same_workspace(cli):
    plan = {"nodes": [{"id": "a", "type": "shell", "params": {"command": "false"}}]}
    assert "dagwire retry" not in cli("run", plan).stderr
    *_, advice = cli("run", plan, "--store", "runs.db").stderr.splitlines()
    assert "dagwire retry" in advice
    assert f"--workspace {cli.folder}" in advice


def gated(command):
    return {
        "nodes": [
            {"id": "ask", "type": "human", "params": {"prompt": "?"}},
            {**command, "depends_on": "ask"},
        ]
    }


def test_a_stored_run_goes_on_in_the_folder_where_it_began(cli):
    (cli.folder / "app").mkdir()
    first = cli("run", gated(shell("touch done")), "--store", "db", "--workspace", "app", "--json")
    assert cli("approve", json.loads(first.stdout)["run_id"], "--store", "db").returncode == 0
    assert (cli.folder / "app" / "done").exists()


@harness.sqlite_only
async def test_a_servers_run_keeps_its_policy_in_an_embedded_engine(cli, start_server):
    server = start_server("--allow-shell=echo")
    late = {"id": "a", "type": "file", "params": {"action": "write", "path": "x", "content": ""}}
    plan = gated(late)
    plan["nodes"].append(
        {
            "id": "b",
            "type": "shell",
            "depends_on": "a",
            "params": {"command": "echo", "dir": "${{ input.dir }}"},
        }
    )
    async with server.client() as client:
        run = await client.run(plan, input={"dir": str(cli.folder)})
    server.stop()
    nodes = json.loads(cli("approve", run.id, "--store", server.store, "--json").stdout)["nodes"]
    assert (server.workspace / "x").exists()
    assert nodes["b"]["error"]["reason"] == "NOT_ALLOWED"
