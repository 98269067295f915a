import getpass
import json
import os
import signal

from tests.graphs import graph, node
from tests.sdk.graphs import human

APPROVE = "Approve? [y/n]"


def printed_json(terminal):
    screen = terminal.frames[-1]
    return json.loads("".join(screen[screen.index("{") :]))


def test_only_an_explicit_yes_approves_while_other_nodes_go_on(cli):
    # Opening a named pipe waits for its other end, so this node runs during the question.
    os.mkfifo(cli.folder / "pipe")
    other = node("other", "shell", {"command": "cat", "args": ["pipe"]})
    ask = human(prompt="[bold]Ship\x1b[2J?", context={"risk": "\x9blow"})
    terminal = cli.on_terminal("run", graph(ask, other))
    terminal.type("y\n")
    terminal.answer(APPROVE, "\n")
    (cli.folder / "pipe").write_text("meanwhile")
    terminal.answer(APPROVE, "yes but no\n")
    terminal.answer(APPROVE, "Y: looks fine\n")
    assert terminal.finish() == 0

    output = printed_json(terminal)
    assert (output["ask"]["by"], output["ask"]["comment"]) == (getpass.getuser(), "looks fine")
    assert output["other"]["stdout"] == "meanwhile"
    assert b"[bold]Ship?" in terminal.written
    assert b"\x1b[2J" not in terminal.written and "\x9b".encode() not in terminal.written


def test_it_asks_for_a_name_and_for_data_until_the_engine_accepts_them(cli):
    fields = {"amount": {"type": "integer"}, "code": {"type": "string"}, "note": {}}
    schema = {"type": "object", "properties": fields, "required": ["amount"]}
    terminal = cli.on_terminal("run", graph(human(schema=schema, approvers=["ada"])))
    for amount in ("lots", "120"):
        terminal.answer(APPROVE, "y\n")
        terminal.answer("Who answers? [ada]", "ada\n")
        terminal.answer("amount [integer (required)]", f"{amount}\n")
        terminal.answer("code [string]", "007\n")
        terminal.answer("note [any]", "\n")
    assert terminal.finish() == 0
    assert "amount" in terminal.wait_for("refused:")
    assert printed_json(terminal)["ask"]["data"] == {"amount": 120, "code": "007"}


def test_no_rejects_and_the_board_says_who_did(remote):
    terminal = remote.on_terminal("run", graph(human(schema={"required": ["n"]})))
    terminal.answer(APPROVE, "n: too risky\n")
    assert terminal.finish() == 1
    (row,) = [line for line in terminal.frames[-1] if "✗ ask" in line]
    assert f"rejected by {getpass.getuser()}: too risky" in row


def test_the_end_of_input_is_no_answer_even_after_a_y(cli):
    terminal = cli.on_terminal("run", graph(human()))
    terminal.answer(APPROVE, "y\x04\x04")
    assert terminal.finish() == 3
    assert "--store" in terminal.wait_for("dagwire approve")


def test_a_request_that_times_out_stops_being_asked(remote):
    terminal = remote.on_terminal("run", graph(human(timeout="1s")))
    assert terminal.finish() == 1
    assert "TIMEOUT" in terminal.wait_for("no longer asked")


def test_ctrl_c_at_a_question_cancels_the_run(remote):
    terminal = remote.on_terminal("run", graph(human()))
    terminal.answer(APPROVE, "")
    terminal.process.send_signal(signal.SIGINT)
    assert terminal.finish() == 1
    assert "SIGINT" in terminal.wait_for("no longer asked")


async def test_on_a_server_it_keeps_watching_while_somebody_else_answers(remote, client):
    plan = graph(human("anyone"), human("hers", depends_on="anyone", approvers=["ada"]))
    run = await client.submit(plan, request_id=str(remote.folder))
    terminal = remote.on_terminal("run", plan, "--request-id", str(remote.folder))
    terminal.answer(APPROVE, "y")
    await client.approve(run.id, "anyone", by="bob")
    terminal.wait_for("hers?")
    await client.approve(run.id, "hers", by="ada")
    assert terminal.finish() == 0
    assert terminal.written.count(APPROVE.encode()) == 1
    assert printed_json(terminal)["hers"]["by"] == "ada"
