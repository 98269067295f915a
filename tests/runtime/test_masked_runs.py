"""Masking protects what is stored, shown and sent to a model. It never changes a result."""

import base64
import json

import grpc
import pytest

import dagwire
from tests import stored
from tests.graphs import edge, events_of, finish, graph, node, statuses
from tests.harness import PLUGIN, ServerProcess, until
from tests.scripted_model import Reply, ScriptedModel

TOKEN = "q7Zk2vX9pLw4Rt8NbC1y"
HOOK_TOKEN = "T04X9kQ2mZ7vB3nR8wLp"
SECRETS = {
    "DAGWIRE_SECRET_TOKEN": TOKEN,
    "DAGWIRE_SECRET_PORT": "5432",
    "DAGWIRE_SECRET_ROLE": "user",
    "DAGWIRE_SECRET_DB": '{"user": "customer", "db": "production"}',
    "DAGWIRE_SECRET_HOOK": f"https://hooks.example.com/services/{HOOK_TOKEN}",
}
LEAK = {"token": "${{ secrets.TOKEN }}"}
ASK = node("ask", "human", {"prompt": "?"})


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture(scope="module")
def server(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    flags = "--plugin", PLUGIN, "--services", model.services_file(folder)
    own = ServerProcess(folder, *flags, env=SECRETS)
    yield own
    kept = stored.everything(own.store) + "".join(own.stderr).encode()
    own.finish()
    for secret in TOKEN, HOOK_TOKEN:
        assert secret.encode() not in kept


def same(node_id, expression, **fields):
    """A node that says whether an expression gives the secret itself."""
    return node(node_id, "value", [f"${{{{ {expression} == secrets.TOKEN }}}}"], **fields)


async def test_a_run_that_names_no_secret_is_not_touched_by_ordinary_ones(client):
    words = {"env": "production", "port": 5432, "text": "the customer on 5432", "user": "user"}
    plan = graph(
        node("a", "echo", words),
        node("b", "echo", "${{ nodes.a.output }}"),
        edges=[edge("a", "b", "$.env == 'production'")],
    )
    run = await finish(client, plan)
    assert (run.output, run.masked, run.nodes["b"].masked) == ({"b": words}, False, False)


@pytest.mark.parametrize("where", ["params", "body", "template", "extension"])
async def test_an_ordinary_secret_is_masked_in_a_run_that_names_it(client, where):
    naming = node("n", "echo", {"length": "${{ length(secrets.PORT) }}"})
    await client.save_template("names-port", graph(naming))
    namer = {
        "body": node("n", "graph", {"graph": graph(naming)}),
        "template": node("n", "graph", {"template": "names-port"}),
    }.get(where, naming)
    nodes = [
        namer,
        node("a", "echo", {"port": 5432}),
        node("b", "echo", ["${{ nodes.a.output.port == 5432 }}"]),
    ]
    run = await client.submit(graph(open=True) if where == "extension" else graph(*nodes))
    if where == "extension":
        await client.extend(run.id, nodes, close=True)
    await client.wait(run.id)
    done = (await client.get(run.id)).nodes
    assert (done["a"].output, done["a"].masked, done["b"].output) == ({"port": "***"}, True, [True])


async def test_a_random_secret_is_masked_in_a_run_that_never_names_it(client):
    plan = graph(
        node("a", "echo", [f"/services/{HOOK_TOKEN}", "services"]), output="${{ nodes.a.output }}"
    )
    run = await client.run(plan)
    assert (run.output, run.masked) == (["/***", "services"], True)


async def test_later_nodes_get_what_was_produced_also_after_a_crash_and_in_a_fork(server, client):
    failing = {"message": "${{ secrets.TOKEN }}", "error": {"output": LEAK}}
    after = {"depends_on": "ask"}
    plan = graph(
        node("a", "echo", LEAK),
        node("large", "value", LEAK | {"padding": "x" * 300_000}),
        node("fan", "echo", LEAK, for_each=[1]),
        node("loop", "echo", LEAK, until="true"),
        node("sub", "graph", {"graph": graph(node("x", "echo", LEAK))}),
        node("bad", "fail", failing, allow_failure=True),
        ASK | {"depends_on": ["a", "large", "fan", "loop", "sub", "bad"]},
        same("output", "nodes.a.output.token", **after),
        same("stored", "nodes.large.output.token", **after),
        same("item", "nodes.fan.output[0].token", **after),
        same("iteration", "nodes.loop.output.token", **after),
        same("child", "nodes.sub.output.x.token", **after),
        same("left", "nodes.bad.output.token", **after),
        same("message", "nodes.bad.error.message", **after),
        same("given", "input.token", **after),
        same("answer", "nodes.ask.output.data.token"),
        node("handler", "context", depends_on=["a", "ask"]),
        same("inputs", "nodes.handler.output.inputs.a[0].token"),
    )
    run = await client.run(plan, input={"token": TOKEN})
    server.restart()
    fork = await client.fork(run.id)
    for run_id in run.id, fork.id:
        await client.wait(run_id)
        await client.approve(run_id, "ask", by="ada", data={"token": TOKEN})
        done = await client.wait(run_id)
        assert [*done.output.values()] == [[True]] * 10
        assert TOKEN not in repr(await events_of(client, run_id))
    assert (await client.get(fork.id)).nodes["a"].attempts == 0


async def test_a_fork_that_no_longer_names_a_secret_still_masks_what_it_inherits(client):
    named = node("n", "echo", {"length": "${{ length(secrets.PORT) }}"})
    run = await client.run(graph(node("a", "echo", {"port": 5432}), named))
    fork = await client.wait((await client.fork(run.id, params={"n": {"length": 0}})).id)
    assert fork.output == {"a": {"port": "***"}, "n": {"length": 0}}


async def test_fail_fast_hands_on_the_error_as_it_was(client):
    bad = node("bad", "fail", {"message": "port ${{ secrets.PORT }} refused"})
    sub = node("sub", "graph", {"graph": graph(bad, fail_fast=True)}, allow_failure=True)
    run = await client.run(
        graph(sub, node("b", "value", ["${{ nodes.sub.error.message contains '5432' }}"]))
    )
    assert run.output == {"b": [True]}


async def test_an_answer_is_checked_against_the_question_as_it_was_written(client):
    schema = {"properties": {"db": {"enum": ["production"]}}}
    ask = node("ask", "human", {"prompt": "?", "schema": schema, "approvers": ["customer"]})
    run = await client.run(graph(ask, node("n", "echo", ["${{ length(secrets.DB) }}"])))
    with pytest.raises(dagwire.InvalidRequestError, match=r"\*\*\*"):
        await client.approve(run.id, "ask", by="customer", data={"db": "***"})
    await client.approve(run.id, "ask", by="customer", data={"db": "production"})
    assert (await client.wait(run.id)).status == "completed"


async def test_the_sealed_original_cannot_be_read(server, client, raw):
    run = await client.run(graph(node("a", "echo", LEAK)))
    ((value_id,),) = server.query("SELECT value_id FROM large_values WHERE run_id = ?", run.id)
    with pytest.raises(grpc.RpcError, match="has no value"):
        await raw.ReadOutput(run_id=run.id, value_id=value_id).read()


async def test_a_secret_is_refused_where_it_could_not_be_masked(client):
    for plan in graph(node(TOKEN)), graph(node("a"), labels={"key": TOKEN}):
        with pytest.raises(dagwire.InvalidRequestError, match=r"secrets\.NAME"):
            await client.submit(plan)
    with pytest.raises(dagwire.InvalidRequestError, match=r"secrets\.NAME"):
        await client.save_template("leaky", graph(node("a", "echo", [TOKEN])))


async def test_a_model_is_never_sent_a_secret(client, model):
    model.script(Reply(calls=[("echo", {})]), "done", "done")
    prompt = "${{ nodes.a.output }} as ${{ secrets.ROLE }}"
    plan = graph(
        node("a", "echo", LEAK),
        node("agent", "agent", {"prompt": prompt, "tools": [{"type": "echo", "params": LEAK}]}),
        node("ai", "ai", {"system": prompt, "prompt": LEAK}, depends_on="agent"),
    )
    assert (await client.run(plan)).status == "completed"
    assert model.requests[0].body["messages"] == [
        {"role": "user", "content": '{"token":"***"} as ***'}
    ]
    assert TOKEN not in json.dumps([request.body for request in model.requests])


async def test_a_cached_result_is_whole(client):
    plan = graph(node("a", "echo", LEAK, cache={}), same("b", "nodes.a.output.token"))
    await client.run(plan)
    run = await finish(client, plan)
    assert (run.nodes["a"].metadata, run.output) == ({"cached": True}, {"b": [True]})


async def test_what_is_sealed_keeps_its_files(client, server):
    file = await client.upload(b"bytes")
    plan = graph(node("a", "echo", LEAK | {"file": "${{ input.file }}"}, cache={}))
    run = await client.run(plan, input={"file": file, "token": TOKEN})
    query = f"SELECT owner FROM blob_references WHERE blob_id = '{file['$blob']}'"
    assert {owner.partition(" ")[0] for (owner,) in server.query(query)} == {"", run.id, "cache"}


async def test_a_node_fails_if_what_it_reads_cannot_be_restored(start_server):
    server = start_server("--plugin", PLUGIN, env=SECRETS)
    encoded = base64.b64encode(TOKEN.encode()).decode()
    plan = graph(
        node("a", "echo", LEAK),
        node("kept", "echo", ["${{ secrets.HOOK }}"]),
        ASK,
        node("b", "value", ["${{ nodes.a.output.token ?? 'absent' }}"], depends_on="ask"),
        node("c", "context", depends_on=["a", "ask"]),
        node("d", "value", ["${{ nodes.kept.output[0] == secrets.HOOK }}"], depends_on="ask"),
    )
    async with server.client() as client:
        run = await client.run(plan)
        sealed_plan = await client.run(graph(ASK), input={"token": encoded})
        server.env["DAGWIRE_SECRET_TOKEN"] = TOKEN[::-1]
        server.restart()
        await client.approve(run.id, "ask", by="ada")
        await until(client.watch(run.id), "workflow_failed")
        run = await client.get(run.id)
        assert [run.nodes[name].error.reason for name in "bc"] == ["SECRET_CHANGED"] * 2
        assert (statuses(run)["d"], run.nodes["d"].output) == ("completed", [True])

        with pytest.raises(dagwire.DagwireError):
            await client.approve(sealed_plan.id, "ask", by="ada")
        assert (await client.get(sealed_plan.id)).error.reason == "SECRET_CHANGED"
