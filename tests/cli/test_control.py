import json
import shlex
import signal
import subprocess
import time
from uuid import uuid4

from tests import harness
from tests.graphs import edge, graph, node
from tests.sdk.graphs import asleep, human, value


def advice(result, verb):
    """The arguments of the command that `result` says to run."""
    lines = (line.strip() for line in result.stderr.splitlines())
    return shlex.split(next(line for line in lines if line.startswith(f"dagwire {verb} ")))[1:]


def test_a_bare_run_that_must_wait_exits_3_and_its_advice_works_from_anywhere(cli):
    nodes = [
        node("before", "record", {"path": str(cli.folder / "log")}),
        human("-it's first", depends_on="before"),
        human("second", depends_on="-it's first"),
        node("after", "shell", {"command": "touch", "args": ["shipped"]}, depends_on="second"),
    ]
    home = cli.folder
    first = cli("run", graph(*nodes), "--json", "--plugin", harness.PLUGIN, stdin="y\n")
    assert (first.returncode, json.loads(first.stdout)["status"]) == (3, "waiting")

    cli.folder = home / "data"
    second = cli(*advice(first, "approve"))
    assert second.returncode == 3
    assert "[second] asks: second?" in second.stderr
    assert "[before]" not in second.stderr
    assert cli(*advice(second, "approve")).returncode == 0
    assert (home / "shipped").exists()
    assert len((home / "log").read_text().splitlines()) == 1


def test_a_waiting_run_stays_where_it_is_if_the_data_folder_cannot_be_written(cli):
    (cli.folder / "data").touch()
    waiting = cli("run", graph(human()), env={"TMPDIR": str(cli.folder)})
    rejected = cli(*advice(waiting, "reject"))
    assert (waiting.returncode, rejected.returncode) == (3, 1)
    assert "REJECTED" in rejected.stderr


def test_a_stored_run_is_read_cancelled_and_retried_without_a_server(cli):
    tidy = node("tidy", "shell", {"command": "touch", "args": ["tidied"]}, finally_=True)
    plan, store = graph(human(), tidy | {"depends_on": "ask"}), ("--store", "runs.db")
    run_id = json.loads(cli("run", plan, "--json", *store).stdout)["run_id"]
    assert "asks: ask?" in cli("get", run_id, *store).stdout
    assert cli("cancel", run_id, *store).stdout == f"run {run_id} cancelled\n"
    assert (cli.folder / "tidied").exists()
    assert cli("retry", run_id, *store).returncode == 3
    assert not (cli.folder / "data").exists()


def test_an_answer_that_comes_too_late_lets_the_timeouts_branch_finish(cli):
    late = node("late", "shell", {"command": "touch", "args": ["escalated"]})
    plan = graph(human(timeout="1s"), late, edges=[edge("ask", "late", on="failed")])
    waiting = cli("run", plan)
    time.sleep(1)  # No engine runs meanwhile, so nothing can signal the timeout.
    refused = cli(*advice(waiting, "approve"))
    assert (refused.returncode, refused.stderr.startswith("dagwire: ")) == (1, True)
    assert "[late] completed" in refused.stderr


def test_on_a_server_a_request_is_listed_and_answered(remote):
    person = uuid4().hex
    waiting = remote("run", graph(human(context="why", approvers=[person], schema={})))
    _, run_id, *_ = advice(waiting, "approve")
    assert (waiting.returncode, f"--by with one of: {person}" in waiting.stderr) == (3, True)
    rows = remote("approvals", "--approver", person, "-n", "0").stdout.splitlines()
    assert [run_id, "ask"] in [row.split()[:2] for row in rows]
    assert "  | why\n" in remote(*advice(waiting, "approvals")).stdout

    (remote.folder / "data.json").write_text('{"n": 1}')
    answer = ("--by", person, "--comment", "fine", "--data", "@data.json")
    output = json.loads(remote("approve", run_id, *answer, "--watch", "--json").stdout)["output"]
    assert (output["ask"]["comment"], output["ask"]["data"]) == ("fine", {"n": 1})


async def test_the_node_may_be_left_out_only_if_exactly_one_asks(remote, client):
    run = await client.run(graph(human("one"), human("two")))
    several = remote("approve", run.id)
    assert (several.returncode, "name one: one, two" in several.stderr) == (2, True)
    assert remote("reject", run.id, "one").stdout == f"run {run.id} waiting\n"
    await client.cancel(run.id)
    none = remote("approve", run.id)
    assert (none.returncode, "with no open request" in none.stderr) == (1, True)


async def test_a_pause_ends_an_unattended_watch_but_ctrl_c_leaves_the_run_alone(remote, client):
    run = await client.submit(graph(asleep()))
    await client.pause(run.id)
    watching = remote.start("resume", run.id, "--watch", stdin=subprocess.DEVNULL)
    assert watching.stderr.readline().endswith("resumed\n")
    assert remote("pause", run.id, "--reason", "lunch").stdout == f"run {run.id} paused\n"
    stdout, stderr = watching.communicate()
    assert (watching.returncode, stdout, "paused: lunch\n" in stderr) == (3, "", True)
    assert f"dagwire resume {run.id} --server" in stderr

    watching = remote.start("resume", run.id, "--watch", stdin=subprocess.DEVNULL)
    watching.stderr.readline()
    watching.send_signal(signal.SIGINT)
    assert (watching.wait(), (await client.get(run.id)).status) == (130, "running")


async def test_the_live_view_follows_a_retry_past_the_earlier_failure(remote, client):
    run = await client.run(graph(node("a", "fail", {"times": 1}), node("b", depends_on="a")))
    terminal = remote.on_terminal("retry", run.id, "--from", "a", "--watch")
    assert terminal.finish() == 0
    assert "  2 completed" in terminal.frames[-1]


async def test_a_fork_takes_changes_which_its_graph_keeps(remote, client):
    run = await client.run(value({"n": "${{ input.n }}", "m": 1}), {"n": 1})
    changes = ("--params", 'a={"m": "x=y"}', "--input", '{"n": 2}')
    fork = json.loads(remote("fork", run.id, *changes, "--json").stdout)
    document = remote("get", fork["run_id"], "--graph").stdout
    assert (await client.run(document)).output == {"n": 2, "m": "x=y"}
    assert remote("delete", run.id).stdout == f"run {run.id} deleted\n"


async def test_a_retry_takes_a_failed_nodes_output(remote, client):
    run = await client.run(graph(node("a", "fail")))
    retried = remote("retry", run.id, "--output", 'a={"n": 1}', "--watch")
    assert "[a] completed without running" in retried.stderr
    assert (retried.returncode, await client.output(run.id)) == (0, {"a": {"n": 1}})
