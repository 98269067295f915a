"""What a worker does when a handler takes its process down."""

import json
import os
import signal

import pytest

from dagwire.v1 import worker_pb2 as pb


def test_a_dead_host_is_replaced_and_only_what_shared_it_is_blamed(launch, hold):
    server = launch.scripted()
    shared = server.start("spender", hold)
    apart = server.start("stubborn_thread", hold, isolate=True)

    crashed = server.run("crash")

    assert crashed.failure.message.endswith("the handlers exited with code 7")
    causes = [server.result(each).failure.cause for each in (crashed.id, shared, apart)]
    assert causes == [pb.FAILURE_CAUSE_PROCESS_LOST] * 2 + [pb.FAILURE_CAUSE_SHUTDOWN]
    assert server.result(shared).usage.cost == 2
    assert server.run("fill", {"size": 1}).output_json == b'"x"'
    assert server.run("fill", {"size": 3_000_000}).failure.reason == "LIMIT_EXCEEDED"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("raise ImportError('gone')", "ImportError: gone"),
        ("import dagwire\n@dagwire.node('other')\ndef other(ctx): pass", "plugins have changed"),
    ],
)
def test_a_worker_that_cannot_replace_its_host_ends_and_says_why(launch, tmp_path, text, words):
    plugin = tmp_path / "changing.py"
    plugin.write_text("import dagwire\n@dagwire.node('first')\ndef first(ctx): pass")
    server = launch.scripted("--plugin", plugin)
    plugin.write_text(text)

    server.acknowledge(server.run("crash").id)

    server.wait_for(lambda: any(said.draining for said in server.messages))
    server.end_stream()
    assert words in server.worker.communicate()[1].splitlines()[-1]
    assert server.worker.returncode == 1


def test_an_isolated_crash_fails_that_attempt_alone(scripted, hold):
    assert scripted.greeting(1).hello.isolates
    others = [scripted.start("stubborn_task", hold, isolate=each) for each in (False, True)]

    for params, words in ({}, "exited with code 7"), ({"abort": True}, "was ended by SIGABRT"):
        failure = scripted.run("crash", params, isolate=True).failure
        assert (failure.reason, failure.cause) == ("INTERRUPTED", pb.FAILURE_CAUSE_CRASH)
        assert failure.message == f"the handler's process {words}"

    hold.release()
    assert not any(scripted.result(each).HasField("failure") for each in others)


def test_many_isolated_attempts_run_at_once_each_in_its_own_process(scripted, hold):
    given = [scripted.assignment("spender", hold, isolate=True) for _ in range(100)]

    scripted.send(assignments=given)

    scripted.wait_for(lambda: all(scripted.updates(each.id) for each in given))
    assert len({_pid(scripted, each.id) for each in given}) == 100
    hold.release()
    assert not any(scripted.result(each.id).HasField("failure") for each in given)


def test_an_isolated_handler_that_will_not_stop_is_killed(scripted, hold, tmp_path):
    mark = {"mark": str(tmp_path / "hogging")}
    late = scripted.assign("hog", mark, isolate=True, timeout_ms=50)
    cancelled = [
        scripted.start(type, params, isolate=True)
        for type, params in (("stubborn_thread", hold), ("hog", mark))
    ]

    scripted.send(cancels=cancelled)

    assert [scripted.result(each).failure.reason for each in cancelled] == ["CANCELLED"] * 2
    assert scripted.result(late).failure.cause == pb.FAILURE_CAUSE_TIMEOUT


def test_an_isolated_attempt_that_is_cancelled_as_it_arrives_gets_one_result(scripted):
    given = [scripted.assignment("wait", isolate=True) for _ in range(20)]

    scripted.send(assignments=given, cancels=[each.id for each in given])

    assert {scripted.result(each.id).failure.reason for each in given} == {"CANCELLED"}


def test_a_dead_fork_server_takes_its_processes_along_and_is_replaced(scripted, hold):
    attempt = scripted.start("spender", hold, isolate=True)
    _, parent = json.loads(scripted.updates(attempt)[0].progress.message)

    os.kill(parent, signal.SIGKILL)

    assert scripted.result(attempt).failure.cause == pb.FAILURE_CAUSE_CRASH
    assert scripted.run("fill", {"size": 1}, isolate=True).output_json == b'"x"'


def test_an_isolated_handler_has_no_token_and_dies_with_the_worker(launch, tmp_path):
    server = launch.scripted()
    assert b"worker-token" not in server.run("environment", isolate=True).output_json
    server.start("hog", {"mark": str(tmp_path / "hogging")}, isolate=True)

    server.worker.kill()

    # Every process has the same stderr, which ends only when all have gone.
    server.worker.communicate(timeout=20)


def _pid(server, attempt):
    return json.loads(server.updates(attempt)[0].progress.message)[0]
