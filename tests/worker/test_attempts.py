import json

import pytest

from dagwire.v1 import worker_pb2 as pb


def test_the_hello_describes_the_plugins_types_and_no_others(scripted):
    hello = scripted.greeting(1).hello
    types = {each.name: each for each in hello.types}

    assert (hello.name, hello.capacity, hello.connection) == ("tester", 50, 1)
    assert not types.keys() & {"shell", "file", "http", "noop"}
    assert (types["fill"].description, types["fill"].idempotent) == ("Gives that much text.", True)
    assert json.loads(types["fill"].params_schema_json)["required"] == ["size"]
    assert types["context"].params_schema_json == ""


def test_a_handler_has_the_whole_context(scripted):
    inputs = {"a": pb.Input(output_json=b"[1]", metadata_json=b'{"m":2}'), "b": pb.Input()}

    result = scripted.run("context", {"n": 10**30}, key="k", traceparent="trace", inputs=inputs)

    seen = ["run", 1, "k", "trace", {"n": 10**30}, {"a": [[1], {"m": 2}], "b": [None, {}]}]
    assert json.loads(result.output_json) == seen
    assert json.loads(result.metadata_json) == {"seen": True}
    assert (result.usage.input_tokens, result.usage.output_tokens, result.usage.cost) == (2, 4, 0.5)
    progressed, streamed = scripted.updates(result.id)
    assert (progressed.progress.fraction, progressed.progress.message) == (0.5, "half")
    assert (streamed.output.channel, streamed.output.text) == ("notes", "text")


@pytest.mark.parametrize(
    ("type", "params", "reason"),
    [
        ("fill", {"size": 5_000_000}, "LIMIT_EXCEEDED"),
        ("fill", {"size": 1, "extra": 2}, "INVALID_PARAMS"),
        ("unwritable", {}, "INVALID_OUTPUT"),
        ("dns", {"name": "localhost"}, "NOT_ALLOWED"),
    ],
)
def test_an_attempt_that_cannot_succeed_fails_alone(scripted, type, params, reason):
    assert scripted.run(type, params).failure.reason == reason
    assert scripted.run("fill", {"size": 1}).output_json == b'"x"'


def test_a_failure_arrives_whatever_its_text(scripted):
    failure = scripted.run("garble").failure

    assert failure.message.endswith("more characters)")
    assert (failure.reason, failure.permanent, failure.retry_after_ms) == ("\\ud800", True, 2000)


def test_an_assignment_may_be_larger_than_a_stock_client_takes(scripted):
    inputs = {"a": pb.Input(output_json=b'"%s"' % (b"x" * 5_000_000))}

    assert scripted.run("fill", {"size": 0}, inputs=inputs).output_json == b'""'


def test_only_a_lone_result_makes_a_message_larger_than_a_mebibyte(scripted):
    sizes = [400_000] * 12 + [1_500_000, 1]
    assignments = [scripted.assignment("fill", {"size": size}) for size in sizes]

    scripted.send(assignments=assignments)

    assert [len(scripted.result(each.id).output_json) - 2 for each in assignments] == sizes
    assert [len(said.results) for said in scripted.messages if said.ByteSize() >= 2**20] == [1]


@pytest.mark.parametrize("type", ["stubborn_thread", "stubborn_task"])
def test_a_cancelled_handler_keeps_its_place_until_it_returns(scripted, hold, type):
    attempt = scripted.start(type, hold)

    scripted.send(cancels=[attempt, attempt])
    scripted.run("fill", {"size": 1})

    assert not scripted.results(attempt)
    hold.release()
    assert scripted.result(attempt).usage.cost == 1


@pytest.mark.parametrize("type", ["stubborn_thread", "fill"])
def test_an_attempt_that_is_cancelled_as_it_arrives_gets_one_result(scripted, hold, type):
    hold.release()
    assignments = [scripted.assignment(type, hold) for _ in range(40)]
    attempts = [each.id for each in assignments]

    scripted.send(assignments=assignments, cancels=attempts)

    scripted.wait_for(lambda: all(map(scripted.results, attempts)))
    scripted.run("fill", {"size": 1})
    assert [len(scripted.results(attempt)) for attempt in attempts] == [1] * 40


def test_a_handler_that_passes_its_timeout_is_stopped(scripted):
    assert scripted.run("wait", timeout_ms=1).failure.reason == "TIMEOUT"
