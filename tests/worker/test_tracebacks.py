import pytest

from dagwire.execution.limits import TRACEBACK_CHARS
from dagwire.v1 import worker_pb2 as pb
from dagwire_server.runtime.workers.failures import read_failure

PLUGIN = """
import dagwire

def helper(params):
    raise dagwire.NodeError("own") if params.get("own") else KeyError("k" * params.get("size", 1))

@dagwire.node("raise.async")
async def handler(ctx, params): helper(params)

@dagwire.node("raise.plain", params_schema={"properties": {"size": {"type": "integer"}}})
def plain_handler(ctx): helper(ctx.params)

@dagwire.node("raise.stop")
def exhausted(ctx): next(iter(()))
"""


@pytest.mark.parametrize("isolate", [False, True])
def test_a_traceback_starts_at_the_handler_and_is_bounded(launch, tmp_path, isolate):
    (plugin := tmp_path / "raising.py").write_text(PLUGIN)
    server = launch.scripted("--plugin", plugin)

    def traceback(type, **params):
        return read_failure(server.run(type, params, isolate=isolate).failure).traceback

    for type in "raise.async", "raise.plain":
        lines = traceback(type).splitlines()
        assert str(plugin) in lines[1]
        assert lines[1].endswith("handler")
        assert lines[-1] == "KeyError: 'k'"
    assert traceback("raise.stop").splitlines()[1].endswith("in exhausted")
    assert "in helper" in traceback("raise.async", own=True)
    assert TRACEBACK_CHARS < len(traceback("raise.async", size=10**6)) < TRACEBACK_CHARS + 50
    assert traceback("raise.plain", size="not a number") == ""


def test_the_server_bounds_a_workers_traceback():
    assert len(read_failure(pb.Failure(traceback="x" * 10**6)).traceback) < 3 * TRACEBACK_CHARS
