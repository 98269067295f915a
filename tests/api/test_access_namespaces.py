import asyncio
import json
import os
import signal
import subprocess
from types import SimpleNamespace

import pytest

import dagwire
from dagwire.v1 import worker_pb2, worker_pb2_grpc
from dagwire_server.base.errors import StartupError
from dagwire_server.boot.config import Config
from dagwire_server.boot.namespace_config import NamespaceConfigs
from dagwire_server.nodes.builtin import NotAllowedError
from dagwire_server.nodes.policy import Policy
from tests.api.tokens import bearer, call, make_token, refusal
from tests.graphs import finish, graph, node
from tests.harness import PLUGIN, ServerProcess, until

VARIABLES = {
    "DAGWIRE_SECRET_KEY": "default-B7fN2kXq9Wz4Mh6C",
    "OPENAI_API_KEY": "default-model-key",
    "DEFAULT_MCP_KEY": "default-mcp-key",
    "DAGWIRE_NAMESPACE_TEAM_A__SECRET_KEY": "team-a-x9Kq2Zv7Lm4Rw8Tb",
    "DAGWIRE_NAMESPACE_TEAM_A__MODEL_KEY": "team-a-J3nV6pYc1Hd5Gs0F",
}
DEFAULT_SERVICES = '[mcp.tools]\ncommand = "true"\nenv = {KEY = {env = "DEFAULT_MCP_KEY"}}'
TEAM_SERVICES = '[providers.own]\nbase_url = "http://127.0.0.1:1"\nkey = {env = "MODEL_KEY"}'


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("namespaces")
    (team := folder / "given" / "team-a").joinpath("secrets").mkdir(parents=True)
    (team / "secrets" / "FILED").write_text("team-a-filed-secret\n")
    (team / "services.toml").write_text(TEAM_SERVICES)
    (folder / "services.toml").write_text(DEFAULT_SERVICES)
    flags = ["--namespaces-folder", team.parent, "--services", folder / "services.toml"]
    server = ServerProcess(folder, "--allow-shell", "--plugin", PLUGIN, *flags, env=VARIABLES)
    yield server
    server.finish()


@pytest.fixture
async def clients(shared):
    """An admin's in each of three namespaces, of which the operator gave `bare` nothing."""
    async with (
        shared.client() as default,
        shared.client(token=await make_token(shared, "admin", namespace="team-a")) as team,
        shared.client(token=await make_token(shared, "admin", namespace="bare")) as bare,
    ):
        yield SimpleNamespace(default=default, team=team, bare=bare)


async def test_runs_events_request_ids_and_caches_stay_in_their_namespace(clients):
    plan = graph(node("a", "echo", {"same": 1}, cache={"ttl": "1h"}), name="everywhere")
    runs = [await finish(each, plan, request_id="same") for each in vars(clients).values()]
    assert len({run.id for run in runs}) == 3
    assert not any(run.nodes["a"].metadata.get("cached") for run in runs)
    assert (await finish(clients.team, plan)).nodes["a"].metadata["cached"]

    assert [run.id async for run in clients.bare.list(name="everywhere")] == [runs[2].id]
    events = clients.bare.watch(name="everywhere", from_start=True)
    assert (await until(events, "workflow_started")).run_id == runs[2].id
    for stranger in (clients.default, clients.bare):
        for act in (stranger.get, stranger.cancel, stranger.delete):
            with pytest.raises(dagwire.NotFoundError):
                await act(runs[1].id)


async def test_templates_stay_in_their_namespace(clients):
    await clients.team.save_template("private", graph(node("a")))
    assert (await clients.team.run(template="private")).status == "completed"
    with pytest.raises(dagwire.NotFoundError):
        await clients.default.run(template="private")


async def test_a_worker_serves_its_own_namespace_alone(shared, clients):
    hello = {"worker_id": "w", "connection": 1, "capacity": 1, "types": [{"name": "deploy"}]}
    secret, plan = await make_token(shared, "work", namespace="team-a"), graph(node("a", "deploy"))
    async with shared.raw() as raw:
        work = worker_pb2_grpc.WorkerServiceStub(raw.channel).Work(metadata=bearer(secret))
        await work.write(worker_pb2.WorkRequest(hello=hello))
        await work.read()
        with pytest.raises(dagwire.InvalidGraphError, match="unknown task type"):
            await clients.default.submit(plan)
        assert not (await call(shared, shared.token, "ListWorkers")).workers
        run = await clients.team.submit(plan)
        while not (assignments := (await work.read()).assignments):
            pass
    assert assignments[0].id.run_id == run.id


async def test_each_namespace_has_only_its_own_secrets(clients):
    def reverse(name):
        params = {"script": 'printf %s "$VALUE" | rev', "env": {"VALUE": f"${{{{ {name} }}}}"}}
        return graph(node("a", "shell", params))

    for client, name, value in (
        (clients.default, "secrets.KEY", "default-B7fN2kXq9Wz4Mh6C"),
        (clients.team, "secrets.KEY", "team-a-x9Kq2Zv7Lm4Rw8Tb"),
        (clients.team, "secrets.FILED", "team-a-filed-secret"),
    ):
        assert (await client.run(reverse(name))).output["a"]["stdout"].strip() == value[::-1]
    for client, name in (clients.default, "secrets.FILED"), (clients.bare, "secrets.KEY"):
        assert (await client.validate(reverse(name))).faults


async def test_outputs_mask_the_namespaces_own_secrets_and_the_log_masks_all(shared, clients):
    values = ["team-a-x9Kq2Zv7Lm4Rw8Tb", "team-a-J3nV6pYc1Hd5Gs0F", "default-B7fN2kXq9Wz4Mh6C"]
    run = await clients.team.run(graph(node("a", "echo", {"values": values})))
    assert run.output["a"]["values"] == ["***", "***", "default-B7fN2kXq9Wz4Mh6C"]

    seen = len(shared.stderr)
    with pytest.raises(dagwire.InvalidGraphError):
        await clients.bare.run(graph(node("a", " ".join(values))))
    entry = await asyncio.to_thread(shared.wait_for_log, "refused a graph", seen)
    assert (entry["namespace"], "*** *** ***" in entry["fault"]) == ("bare", True)


async def test_models_mcp_servers_and_their_keys_stay_in_their_namespace(clients):
    async def offered(client):
        uses = {
            "openai": node("a", "ai", {"model": "openai/m", "prompt": "?"}),
            "own": node("a", "ai", {"model": "own/m", "prompt": "?"}),
            "tools": node("a", "mcp", {"server": "tools", "tool": "t"}),
        }
        return {name for name in uses if not (await client.validate(graph(uses[name]))).faults}

    assert [await offered(each) for each in vars(clients).values()] == [
        {"openai", "tools"},
        {"own"},
        set(),
    ]
    for client in vars(clients).values():
        run = await client.run(graph(node("a", "shell", {"command": "env"})))
        inherited = {line.partition("=")[0] for line in run.output["a"]["stdout"].splitlines()}
        assert "PATH" in inherited
        assert not inherited & VARIABLES.keys()


async def test_each_namespace_works_in_its_own_folder(shared, clients):
    await clients.team.run(
        graph(node("a", "file", {"action": "write", "path": "x", "content": "1"}))
    )
    written = shared.folder / "workspace.namespaces" / "team-a" / "x"
    assert written.read_text() == "1"
    for client, path in (
        (clients.default, "../workspace.namespaces/team-a/x"),
        (clients.bare, "../team-a/x"),
    ):
        with pytest.raises(dagwire.InvalidGraphError, match="outside the workspace"):
            await client.run(graph(node("a", "file", {"action": "read", "path": path})))


async def test_all_namespaces_drain_together_and_resume_unasked(start_server, tmp_path):
    server = start_server("--plugin", PLUGIN, "--grace", "600")
    secrets = [server.token, await make_token(server, "admin", namespace="team")]
    async with server.client() as default, server.client(token=secrets[1]) as team:
        stuck = await default.submit(graph(node("a", "gate", allow_failure=True)))
        await until(default.watch(stuck.id), "node_started")
        marker = tmp_path / "resumed"
        held = await team.submit(
            graph(
                node("a", "gate", {"name": "never"}, allow_failure=True),
                node("b", "record", {"path": str(marker)}, depends_on="a"),
            )
        )
        await until(team.watch(held.id), "node_started")
    server.process.send_signal(signal.SIGTERM)
    await asyncio.to_thread(server.wait_for_log, "shutting down")
    for secret in secrets:
        submission = call(server, secret, "SubmitGraph", document=json.dumps(graph(node("a"))))
        assert await refusal(submission) == "UNAVAILABLE: the server is shutting down"
    assert await asyncio.to_thread(server.stop) == 0

    server.restart()
    while not marker.exists():  # Any call in the namespace would open it.
        await asyncio.sleep(0.02)
    async with server.client(token=secrets[1]) as team:
        await until(team.watch(held.id), "workflow_completed")


def namespace_configs(tmp_path, store="store.db", **settings):
    return NamespaceConfigs(
        Config(store=store, policy=Policy(workspace=tmp_path / "work"), **settings)
    )


@pytest.mark.parametrize(("parent", "namespace"), [("work/inside", "team"), (".", "work")])
def test_workspaces_may_not_overlap(tmp_path, parent, namespace):
    given = namespace_configs(tmp_path, namespace_workspaces=tmp_path / parent)
    given.prepare_workspace("default")
    with pytest.raises(StartupError, match="would overlap"):
        given.prepare_workspace(namespace)


@pytest.mark.parametrize(
    ("path", "text", "words"),
    [
        ("default/secrets/KEY", "long enough", "takes DAGWIRE_SECRET_<NAME>"),
        ("Team/secrets/KEY", "long enough", "lower-case"),
        ("team/secrets/KEY", "abc", "the namespace team: the secret KEY has fewer"),
        ("team-a/services.toml", TEAM_SERVICES, "TEAM_A__NAME.*MODEL_KEY is not set"),
    ],
)
def test_a_fault_in_a_namespaces_folder_stops_the_start(tmp_path, monkeypatch, path, text, words):
    monkeypatch.setenv("MODEL_KEY", "the default namespace's")
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_text(text)
    with pytest.raises(StartupError, match=words):
        namespace_configs(tmp_path, namespaces_folder=tmp_path)


@pytest.mark.parametrize("password", ["abc", "long%2Fpassword"])
@pytest.mark.parametrize("form", ["postgresql://me:{}@db/runs", "postgresql://db/?password={}"])
def test_the_stores_password_reaches_no_log_or_child(tmp_path, monkeypatch, form, password):
    url = form.format(password)
    holders = {"DATABASE_URL": url, "DB_PASSWORD": password.replace("%2F", "/"), "PGPASSWORD": "pw"}
    for name, value in holders.items():
        monkeypatch.setenv(name, value)
    given = namespace_configs(tmp_path, url)
    assert password not in given.all_secrets.mask(f"cannot reach {url}")
    for namespace in ("default", "team"):
        withheld = given.of(namespace).services.variables
        assert withheld >= holders.keys()
        assert "PATH" not in withheld


def test_a_plugins_children_inherit_no_credential(tmp_path, monkeypatch):
    url = "postgresql://me:hunter2-store@db/runs"
    own = ["DAGWIRE_TOKEN", "DAGWIRE_SECRET_DB", "DAGWIRE_NAMESPACE_TEAM__SECRET_DB"]
    for name in [*own, "OPENAI_API_KEY", "PGPASSWORD"]:
        monkeypatch.setenv(name, f"hunter2-{name}")
    for name in ("DAGWIRE_STORE", "DATABASE_URL"):
        monkeypatch.setenv(name, url)

    given = namespace_configs(tmp_path, url)

    inherited = subprocess.check_output(["env"], text=True)
    assert "PATH=" in inherited
    assert "hunter2" not in inherited
    assert not os.environ.keys() & {*own, "DAGWIRE_STORE"}
    assert "PGPASSWORD" in os.environ  # The store reads it for each connection.
    assert "DB" in given.of("team").secrets.values


def test_a_hint_names_the_namespaces_own_file_and_variable(tmp_path):
    with pytest.raises(NotAllowedError) as refused:
        namespace_configs(tmp_path).of("team-a").services.model("openai/m")

    assert refused.value.objection.hint == (
        "start the server with DAGWIRE_NAMESPACE_TEAM_A__OPENAI_API_KEY, "
        "or name it in team-a/services.toml"
    )
