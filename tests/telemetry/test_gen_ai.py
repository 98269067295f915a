import asyncio

from aiohttp import web
from aiohttp.test_utils import TestServer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.graphs import finish, graph, node
from tests.scripted_model import Error, Reply, ScriptedModel
from tests.telemetry.collector import Collector


async def test_an_agent_is_traced_by_the_conventions_over_http(start_server, tmp_path):
    async def export(request):
        assert request.headers["x-key"] == "k"
        collector.Export(ExportTraceServiceRequest.FromString(await request.read()), None)
        return web.Response()

    (collector := Collector()).stop()
    (app := web.Application()).router.add_post("/v1/traces", export)
    tools = [{"type": "value", "name": "look"}, {"type": "ai", "name": "ask"}]
    params = {"prompt": "private", "tools": tools}
    plan = graph(node("helper", "agent", params, for_each=[1], retry={"count": 1, "delay": "1ms"}))
    with ScriptedModel() as model:
        calls = Reply(calls=[("look", {"q": "private"}, "c7"), ("ask", {"prompt": "private"})])
        model.script(Error(503), calls, "private", Reply("private", cached_tokens=4))
        async with TestServer(app) as site:
            env = collector.env | {
                "OTEL_EXPORTER_OTLP_ENDPOINT": str(site.make_url("")),
                "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
                "OTEL_EXPORTER_OTLP_HEADERS": "x-key=k",
            }
            server = start_server("--services", model.services_file(tmp_path), env=env)
            async with server.client() as client:
                run = await finish(client, plan)
            await asyncio.to_thread(collector.trace, run.id)

    spans = {span.id: span for span in collector.of(run.id)}
    tree = sorted(
        (span.name, spans[span.parent_id].name) for span in spans.values() if span.parent_id
    )
    assert tree == [
        ("chat scripted", "execute_tool ask"),
        *[("chat scripted", "invoke_agent helper")] * 3,
        ("execute_tool ask", "invoke_agent helper"),
        ("execute_tool look", "invoke_agent helper"),
        ("invoke_agent helper", "node agent"),
        ("node agent", "run"),
    ]
    traced = collector.trace(run.id)
    assert traced["helper/0/turn-0#1"].attributes["gen_ai.provider.name"] == "openai"
    assert traced["helper/0/turn-0-call-0#1"].attributes["gen_ai.tool.call.id"] == "c7"
    last = traced["helper/0/turn-1#1"]
    assert last.is_client
    assert (
        last.attributes.items()
        >= {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "scripted",
            "gen_ai.usage.input_tokens": 10,
            "gen_ai.usage.output_tokens": 5,
            "gen_ai.usage.cache_read.input_tokens": 4,
        }.items()
    )
    assert b"private" not in collector.received
