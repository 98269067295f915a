import signal

from tests.graphs import chain
from tests.sdk.graphs import PLUGIN, asleep, one


def test_it_shows_progress_and_the_latest_line_as_plain_text(cli):
    params = {"message": "[bold]:smile:", "chunks": ["stale\n", "\x1b[2Jnew\x07\n"], "hold": True}
    graph = one("report", params=params, label="[red]Report")
    terminal = cli.on_terminal("run", graph, "--plugin", PLUGIN)
    line = terminal.wait_for(r"new\x07")
    assert all(words in line for words in ("[red]Report", "50%", "[bold]:smile:"))
    assert "stale" not in line

    terminal.process.send_signal(signal.SIGINT)
    assert terminal.finish() == 1
    assert "cancelled" in terminal.frames[-1][0]
    assert b"\x1b[2J" not in terminal.written
    assert terminal.written.rfind(b"\x1b[?25h") > terminal.written.rfind(b"\x1b[?25l")


def test_ten_thousand_nodes_fit_the_terminal_around_the_one_at_work(remote):
    graph = {"nodes": chain(10_000)}
    graph["nodes"][5000] = asleep("n5000", depends_on="n4999", label="宽" * 60)
    terminal = remote.on_terminal("run", graph, rows=12, columns=70)
    settled = terminal.wait_for_frame("5,000 completed, 1 waiting, 4,999 pending")
    frames = terminal.frames[:-1]
    assert all(name in "".join(settled) for name in ("n4999", "宽", "n5001"))
    assert max(map(len, frames)) < 12
    assert max(len(line) + line.count("宽") for frame in frames for line in frame) <= 70

    terminal.process.send_signal(signal.SIGINT)
    assert terminal.finish() == 1


def test_it_says_why_a_node_is_queued(cli):
    held = {"type": "report", "params": {"message": "", "chunks": [], "hold": True}}
    nodes = [{"id": name, "concurrency": {"key": "door"}, **held} for name in "ab"]
    terminal = cli.on_terminal("run", {"nodes": nodes}, "--plugin", PLUGIN, columns=120)

    assert "concurrency" in terminal.wait_for("queued: ")

    terminal.process.send_signal(signal.SIGINT)
    assert terminal.finish() == 1
