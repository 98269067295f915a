import contextlib
import secrets
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from opentelemetry import context

from dagwire.execution.tracing import context_of
from dagwire_server.base.errors import StartupError
from dagwire_server.telemetry.process import Telemetry
from tests.graphs import finish, graph, node
from tests.harness import DAGWIRE, PLUGIN, ServerProcess, clean_environment, until
from tests.telemetry.collector import Collector

TRACED = str(Path(__file__).with_name("plugin.py"))
CALLER = "00f067aa0ba902b7"


@pytest.fixture(scope="module")
def collector():
    yield (receiver := Collector())
    receiver.stop()


@pytest.fixture(scope="module")
def server(tmp_path_factory, collector):
    flags = ["--plugin", PLUGIN, "--plugin", TRACED, "--allow-host", "127.0.0.1"]
    env = {**collector.env, "DAGWIRE_SECRET_KEY": "private-secret"}
    yield (shared := ServerProcess(tmp_path_factory.mktemp("traces"), *flags, env=env))
    shared.finish()


@contextlib.contextmanager
def in_a_trace(flags="01"):
    trace_id = secrets.token_hex(16)
    token = context.attach(context_of(f"00-{trace_id}-{CALLER}-{flags}"))
    try:
        yield trace_id
    finally:
        context.detach(token)


async def test_spans_nest_from_the_caller_down_to_each_attempt(client, collector):
    plan = graph(
        node("each", "fail", {"times": 1}, for_each=[1, 2], retry={"count": 1, "delay": "1ms"}),
        node("never", if_="false"),
        name="nesting",
    )
    with in_a_trace() as trace_id:
        run = await client.run(plan)
    spans = collector.trace(run.id)

    top, parent = spans.pop("run"), spans.pop("each#1")
    assert (top.name, top.trace_id, top.parent_id) == ("run nesting", trace_id, CALLER)
    assert (top.service, top.attributes["dagwire.namespace"]) == ("dagwire", "default")
    assert (parent.name, parent.parent_id) == ("node fail", top.id)
    errors = {key: span.is_error for key, span in spans.items()}
    assert errors == {"each/0#1": True, "each/0#2": False, "each/1#1": True, "each/1#2": False}
    for span in spans.values():
        assert span.parent_id == parent.id
        assert top.start <= parent.start <= span.start <= span.end <= parent.end <= top.end


async def test_handlers_and_http_calls_run_inside_their_attempts_spans(client, collector):
    async def echo(request):
        return web.json_response(request.headers.getall("traceparent"))

    (app := web.Application()).router.add_get("/", echo)
    async with TestServer(app) as site:
        url = str(site.make_url("/"))
        plan = graph(
            node("task", "traced"),
            node("thread", "traced_thread"),
            node("call", "http", {"url": url}),
            node("own", "http", {"url": url, "headers": {"TraceParent": "mine"}}),
        )
        run = await client.run(plan)
    spans = collector.trace(run.id)
    assert spans["run"].parent_id == ""
    assert run.output["task"] == spans["task#1"].traceparent
    assert run.output["thread"] == spans["thread#1"].traceparent
    assert run.output["call"]["json"] == [spans["call#1"].traceparent]
    assert run.output["own"]["json"] == ["mine"]


async def test_a_workers_handler_runs_inside_its_attempts_span(server, client, collector, tmp_path):
    (plugin := tmp_path / "far.py").write_text(Path(TRACED).read_text().replace('"traced', '"far'))
    command = [*DAGWIRE, "worker", "--server", server.address, "--plugin", plugin]
    with subprocess.Popen(command, env=server.env, stderr=subprocess.PIPE, text=True) as worker:
        try:
            assert any('"connected"' in line for line in worker.stderr)
            run = await finish(client, graph(node("a", "far"), node("b", "far_thread")))
        finally:
            worker.terminate()
            worker.communicate()
    spans = collector.trace(run.id)
    assert run.output == {"a": spans["a#1"].traceparent, "b": spans["b#1"].traceparent}
    assert spans["a#1"].attributes["dagwire.worker.id"] == run.nodes["a"].worker_id


async def test_an_unsampled_run_exports_nothing_and_tells_its_handlers_so(client, collector):
    with in_a_trace("00") as trace_id:
        quiet = await client.run(graph(node("a", "traced")))
    collector.trace((await client.run(graph(node("a")))).id)
    assert quiet.output["a"].split("-")[1::2] == [trace_id, "00"]
    assert not collector.of(quiet.id)


async def test_a_resend_from_another_trace_is_the_same_run(client, collector):
    with in_a_trace() as trace_id:
        first = await client.run(graph(node("a")), request_id="resent")
    with in_a_trace():
        second = await client.run(graph(node("a")), request_id="resent")
    assert first.id == second.id
    assert collector.trace(first.id)["run"].trace_id == trace_id


async def test_a_retry_stays_in_the_trace_and_a_fork_joins_its_own_callers(client, collector):
    plan = graph(node("a"), node("b", "fail", {"times": 1}, depends_on="a"))
    run = await client.wait((await client.submit(plan)).id)
    failed = collector.trace(run.id)["run"]
    await client.retry(run.id)
    spans = collector.trace(run.id, rounds=2)
    assert (failed.is_error, spans["run"].is_error) == (True, False)
    assert (spans["b#1"].parent_id, spans["b#2"].parent_id) == (failed.id, spans["run"].id)

    with in_a_trace() as trace_id:
        fork = await client.fork(run.id, "b")
    spans = collector.trace(fork.id)
    assert ({*spans}, spans["run"].trace_id) == ({"run", "b#1"}, trace_id)


async def test_spans_hold_no_params_outputs_messages_or_secrets(client, collector):
    error = {"reason": "${{ secrets.KEY }}"}
    plan = graph(
        node("a", "echo", {"text": "private ${{ input.word }}"}),
        node("b", "fail", {"message": "private message", "error": error}),
        node("c", "echo", {"text": "${{ nodes.a.output.private }}"}),
    )
    spans = collector.trace((await client.submit(plan, input={"word": "private"})).id)
    assert spans["b#1"].is_error
    assert spans["c#0"].attributes["error.type"] == "EXPRESSION_ERROR"
    assert b"private" not in collector.received


async def test_a_trace_survives_a_restart_and_is_flushed_at_shutdown(start_server, collector):
    env = {"OTEL_BSP_SCHEDULE_DELAY": "3600000", "OTEL_SERVICE_NAME": "named"}
    server = start_server(env=collector.env | env)
    inner = graph(node("first"), node("ask", "human", {"prompt": "Go?"}, depends_on="first"))
    async with server.client() as client:
        with in_a_trace() as trace_id:
            run = await client.submit(graph(node("sub", "graph", {"graph": inner})))
        await until(client.watch(run.id), "workflow_paused")
    assert server.stop() == 0
    assert [span.name for span in collector.of(run.id)] == ["node noop"]

    server.start()
    async with server.client() as client:
        await client.approve(run.id, "sub/ask")
        await client.wait(run.id)
    server.stop()
    spans = collector.trace(run.id)
    assert len(collector.of(run.id)) == 4
    assert (spans["run"].trace_id, spans["run"].service) == (trace_id, "named")
    assert spans["sub/first#1"].parent_id == spans["sub/ask#1"].parent_id == spans["sub#1"].id
    assert spans["sub#1"].parent_id == spans["run"].id


@pytest.fixture
def configure(monkeypatch, collector):
    def set_variables(**variables):
        for name, value in (collector.env | variables).items():
            monkeypatch.setenv(name, value)
        return Telemetry(serves_metrics=False)

    return set_variables


@pytest.mark.parametrize("traceparent", ["", "nonsense", f"00-{'0' * 32}-{CALLER}-01"])
async def test_without_a_valid_caller_the_sampler_decides(configure, traceparent):
    telemetry = configure(
        OTEL_TRACES_SAMPLER="parentbased_traceidratio", OTEL_TRACES_SAMPLER_ARG="0"
    )
    trace = telemetry.observer("default").begin_trace(traceparent)
    await telemetry.close()
    assert (trace.parent_id, trace.sampled) == ("", False)
    assert int(trace.trace_id, 16)


@pytest.mark.parametrize("off", [{"OTEL_SDK_DISABLED": "true"}, {"OTEL_TRACES_EXPORTER": "none"}])
def test_the_standard_switches_turn_tracing_off(configure, off):
    assert configure(**off).observer("default").begin_trace("") is None


def test_settings_that_cannot_work_stop_the_start(configure, monkeypatch):
    with pytest.raises(StartupError, match="http/protobuf, not http/json"):
        configure(OTEL_EXPORTER_OTLP_PROTOCOL="http/json")
    monkeypatch.delitem(sys.modules, "dagwire_server.telemetry.tracing", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.resources", None)
    with pytest.raises(StartupError, match=r"dagwire\[otel\]"):
        configure(OTEL_EXPORTER_OTLP_PROTOCOL="grpc")


def test_an_embedded_run_imports_neither_library(tmp_path):
    (plan := tmp_path / "plan.yaml").write_text("nodes: [{id: a, type: echo}]")
    env = clean_environment(tmp_path, PYTHONPROFILEIMPORTTIME="1", OTEL_TRACES_EXPORTER="none")
    command = [*DAGWIRE, "run", plan, "--plugin", PLUGIN]
    imports = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, check=True).stderr
    assert b"dagwire_server.telemetry" in imports
    assert b"opentelemetry" not in imports
    assert b"prometheus_client" not in imports
