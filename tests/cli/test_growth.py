import json
import shlex
import signal

from tests.graphs import edge, graph, node
from tests.sdk.graphs import HOUR_MS, OPEN, PLUGIN, human, one


def go_on(stderr, word):
    """The arguments of the printed command that holds `word`."""
    lines = [line for line in stderr.splitlines() if line.startswith("    dagwire")]
    return shlex.split(next(line for line in lines if word in line))[1:]


def test_an_idle_open_run_exits_3_with_commands_that_extend_and_close_it(cli):
    (cli.folder / "services.toml").touch()
    left = cli("run", OPEN, "--services", "services.toml")
    assert left.returncode == 3
    extend = go_on(left.stderr, "FILE")
    assert extend[-2:] == ["--services", str(cli.folder / "services.toml")]

    step = graph(node("a", "value", {"n": 1}))
    added = cli(*(step if word == "FILE" else word for word in extend))
    assert (added.returncode, json.loads(added.stdout)) == (0, {"a": {"n": 1}})
    closed = cli(*go_on(left.stderr, "--close"), "--json")
    assert (closed.returncode, json.loads(closed.stdout)["output"]) == (0, {"a": {"n": 1}})


def test_on_a_terminal_an_open_run_is_left_once_its_questions_are_answered(remote):
    terminal = remote.on_terminal("run", graph(human(), **OPEN))
    terminal.answer("Approve? [y/n]", "y\n")
    assert terminal.finish() == 3
    terminal.wait_for("waiting for more nodes")


def test_an_open_run_without_nodes_is_drawn(remote):
    terminal = remote.on_terminal("run", OPEN)
    assert terminal.finish() == 3
    terminal.wait_for("no nodes")


def test_extend_exits_by_what_became_of_its_own_nodes(remote):
    run_id = remote("submit", OPEN).stdout.strip()
    step = graph(
        node("good", "echo", {"n": 1}), node("bad", "fail"), node("then", depends_on="bad")
    )
    failed = remote("extend", run_id, step)
    assert (failed.returncode, json.loads(failed.stdout)) == (1, {"good": {"n": 1}})
    assert "told to fail" in failed.stderr and "then (noop) skipped" in failed.stderr

    invalid = remote("extend", run_id, step, "--json")
    assert invalid.returncode == 2
    assert json.loads(invalid.stdout)["faults"][0]["reason"] == "DUPLICATE_ID"

    asking = remote("extend", run_id, graph(human()), "--json")
    assert (asking.returncode, list(json.loads(asking.stdout)["nodes"])) == (3, ["ask"])
    assert go_on(asking.stderr, "approve")[:3] == ["approve", run_id, "ask"]
    assert remote("extend", run_id, "--close", "--no-wait").stdout == f"run {run_id} waiting\n"


def test_flags_that_cannot_work_are_refused(cli):
    for arguments, advice in [
        (("extend", "some-run"), "or --close"),
        (("extend", "some-run", "--close", "--no-wait", "--store", "s.db"), "needs a server"),
        (("run", one("noop"), "--output", "a=1"), "needs --dry-run"),
    ]:
        refused = cli(*arguments)
        assert (refused.returncode, advice in refused.stderr) == (2, True)


def test_a_dry_run_ends_with_its_path(remote):
    plan = graph(
        *(node(name, "fail") for name in ("check", "ship", "fix")),
        edges=[edge("check", "ship", "$.ok"), edge("check", "fix", "not $.ok")],
    )
    done = remote("run", plan, "--dry-run", "--output", 'check={"ok": true}')
    heading, *rows = done.stderr.splitlines()[-4:]
    assert (done.returncode, heading) == (0, "the path of this dry run: 2 completed, 1 skipped")
    assert [row.split()[2] for row in rows] == ["completed", "completed", "skipped"]
    assert "not $.ok" in rows[2]


def test_run_and_get_show_usage_and_children_under_their_parent(cli):
    plan = graph(node("fan", "writer", {"text": "one whole line"}, for_each=[1, 2]), node("last"))
    done = cli("run", plan, "--plugin", PLUGIN, "--store", "s.db")
    assert done.stderr.endswith("\nusage: 2,000 tokens in, 40 out, cost 0.5000\n")
    assert "[fan] added 2 nodes: fan/0, fan/1\n" in done.stderr
    assert "[fan/1] | one whole line" in done.stderr

    shown = cli("get", done.stderr.split()[2], "--store", "s.db").stdout
    heading, *rows = shown.split("\n\n")[1].splitlines()
    assert [row[:7].rstrip() for row in rows] == ["fan", "  fan/0", "  fan/1", "last"]
    assert "TOKENS  COST" in heading
    assert "completed 2/2" in rows[0] and rows[0].split()[-2:] == ["2,040", "0.5000"]


def test_ten_thousand_children_are_shown_by_those_that_matter(remote):
    items = [{"duration_ms": 0}] * 10_000
    items[7000], items[9000] = {"duration_ms": "never"}, {"duration_ms": HOUR_MS}
    fan = node("fan", "sleep", "${{ item }}", for_each=items, allow_failure=True)
    plan = graph(node("first"), fan, node("last", depends_on="fan"))
    terminal = remote.on_terminal("run", plan, rows=14, columns=100)
    frame = terminal.wait_for_frame("9,999/10,000")
    assert len(frame) < 14 and "not shown" in "".join(frame)
    for start in ("  ✓ first", "  ◷ fan", "    ✗ 7000", "    ◷ 9000", "  · last"):
        assert any(line.startswith(start) for line in frame), (start, frame)

    shown = remote("get", frame[0].split()[-1]).stdout
    assert all(words in shown for words in ("  fan/7000 ", "  fan/9000 ", "9,990 more"))
    terminal.process.send_signal(signal.SIGINT)
    assert terminal.finish() == 1


def test_children_that_a_retry_drops_leave_the_view(remote):
    run_id = json.loads(remote("run", one("fail", for_each=[1, 2, 3]), "--json").stdout)["run_id"]
    terminal = remote.on_terminal("retry", run_id, "--output", "a=[]", "--watch")
    assert terminal.finish() == 0
    heading, parent, footer, *_ = terminal.frames[-1]
    assert ("1/1" in heading, "/3" in parent, footer) == (True, False, "  1 completed")


def test_the_newest_words_of_a_long_line_of_tokens_are_in_view(cli):
    params = {"text": " ".join(f"word{at}" for at in range(100)), "hold": True}
    terminal = cli.on_terminal("run", one("writer", params=params), "--plugin", PLUGIN)
    assert "word98 word99" in terminal.wait_for("word99")
    terminal.wait_for("1,000 tokens in, 20 out")
    terminal.process.send_signal(signal.SIGINT)
    assert terminal.finish() == 1
