import json
import os
import signal
import time

import grpc


def test_heartbeats_go_on_while_a_handler_hogs_the_loop_and_a_silent_stream_is_left(
    launch, tmp_path
):
    mark = tmp_path / "hogging"  # An update may be lost with a stream that is left too soon.
    server = launch.scripted(heartbeat_ms=50, first=[("hog", {"mark": str(mark)})])
    attempt = server.first_assignments[0].id
    server.wait_for(mark.exists)
    seen = len(server.messages)

    server.wait_for(lambda: sum(not said.ByteSize() for said in server.messages[seen:]) >= 3)

    streams = sum(said.HasField("hello") for said in server.messages)
    server.answers_heartbeats = False
    assert list(server.greeting(streams + 1).hello.held) == [attempt]


def test_a_new_stream_is_told_what_is_held_and_gets_results_and_usage_again(launch, hold):
    server = launch.scripted()
    running = server.start("spender", hold)
    acknowledged = server.run("fill", {"size": 1}).id
    server.acknowledge(acknowledged)
    unacknowledged = server.run("context").id

    server.end_stream(grpc.StatusCode.UNAVAILABLE)

    first, second = server.greeting(1).hello, server.greeting(2).hello
    assert (second.worker_id, second.connection) == (first.worker_id, 2)
    assert list(second.held) == [running, unacknowledged]
    server.wait_for(lambda: server.costs(running) == [2, 2])
    hold.release()
    assert not server.result(running).HasField("failure")
    assert [len(server.results(each)) for each in (acknowledged, unacknowledged)] == [1, 2]
    assert len(server.updates(unacknowledged)) == 2

    server.end_stream(grpc.StatusCode.PERMISSION_DENIED)

    *log, last = server.worker.communicate()[1].splitlines()
    assert (server.worker.returncode, last) == (1, "dagwire: the worker was refused: as scripted")
    events = [json.loads(line)["event"] for line in log]
    assert events == ["starting", "connected", "reconnecting", "connected"]


def test_a_signal_lets_work_finish_even_across_streams(launch, hold):
    server = launch.scripted("--grace", "600")
    attempt = server.start("stubborn_thread", hold)

    os.killpg(server.worker.pid, signal.SIGTERM)

    server.wait_for(lambda: any(said.draining for said in server.messages))
    assert server.run("fill", {"size": 1}).output_json == b'"x"'
    server.end_stream(grpc.StatusCode.UNAVAILABLE)
    greeting = server.greeting(2)
    assert greeting.draining
    hold.release()
    assert not server.result(attempt).HasField("failure")
    for held in greeting.hello.held:
        server.acknowledge(held)
    server.end_stream()
    assert server.worker.wait() == 0


def test_a_second_signal_interrupts_even_a_handler_that_hogs_the_loop(launch, tmp_path):
    server = launch.scripted("--grace", "600")
    attempt = server.start("hog", {"mark": str(tmp_path / "hogging")})
    server.worker.send_signal(signal.SIGTERM)
    server.wait_for(lambda: any(said.draining for said in server.messages))

    server.worker.send_signal(signal.SIGINT)

    assert server.result(attempt).failure.reason == "INTERRUPTED"


def test_a_worker_that_leaves_a_result_unacknowledged_fails(launch):
    server = launch.scripted("--grace", "0")
    server.run("fill", {"size": 1})

    server.worker.send_signal(signal.SIGTERM)

    assert server.worker.communicate()[1].endswith("never acknowledged 1 of the results\n")
    assert server.worker.returncode == 1


def test_a_refusal_that_grpc_hides_behind_an_internal_error_is_still_told(launch):
    server = launch.scripted()
    server.refusal = grpc.StatusCode.PERMISSION_DENIED

    server.end_stream(grpc.StatusCode.INTERNAL)

    log = server.worker.communicate()[1]
    assert log.endswith("dagwire: the worker was refused: as scripted\n")
    assert "reconnecting" not in log


def test_the_token_reaches_no_handler_and_an_errors_message_reaches_no_log(launch):
    server = launch.scripted()

    inherited = server.run("environment").output_json
    failure = server.run("blurt", {"secret": "hunter2"}).failure
    server.worker.kill()

    assert b"PATH=" in inherited
    assert b"worker-token" not in inherited
    assert "hunter2" in failure.message
    log = server.worker.communicate()[1]
    assert all(word in log for word in ("KeyError", "from ValueError", "in blurt", "callback"))
    assert "hunter2" not in log


def test_what_outlasts_the_grace_is_interrupted(launch):
    server = launch.scripted("--grace", "0")
    attempt = server.start("wait", {})

    server.worker.send_signal(signal.SIGTERM)

    assert server.result(attempt).failure.reason == "INTERRUPTED"
    server.acknowledge(attempt)
    server.end_stream()
    assert server.worker.wait() == 0


def test_no_handler_outlives_a_worker_that_is_killed(launch, hold):
    server = launch.scripted()
    server.start("stubborn_thread", hold)

    server.worker.kill()

    # The handlers' process has the same stderr, which ends only when both have gone.
    assert "stopped" not in server.worker.communicate(timeout=50)[1]


def test_streams_that_break_after_their_welcome_are_opened_ever_more_slowly(launch):
    server = launch.scripted()
    began = time.monotonic()
    for number in range(2, 6):
        server.end_stream(grpc.StatusCode.UNAVAILABLE)
        server.greeting(number)

    # The pauses double from 50 ms, and jitter takes up to half of each.
    assert time.monotonic() - began > (0.05 + 0.1 + 0.2 + 0.4) / 2
