"""Builds the image and runs it as deploy/ says. deploy/check runs this, and brings its tools."""

import asyncio
import json
import os
import random
import secrets
import signal
import socket
import subprocess
import tempfile
import urllib.request
from pathlib import Path

import grpc
import psutil
import pytest
import trustme
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

import dagwire
from tests.deploy.containers import Container, Image, eventually
from tests.deploy.definitions import DEPLOY, by_kind_and_name, image_command, pod_of
from tests.stream_checker import check_store

TOKEN = secrets.token_hex(32)
NETWORK = f"127.{random.randint(1, 254)}.{random.randint(1, 254)}"


def open_folder():
    """Unlike pytest's, other users can enter it."""
    with tempfile.TemporaryDirectory(prefix="dagwire-") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


image_folder = pytest.fixture(open_folder, scope="module", name="image_folder")
containers_folder = pytest.fixture(open_folder, name="containers_folder")


@pytest.fixture(scope="module")
def image(image_folder):
    return Image(image_folder)


@pytest.fixture
def start(image, containers_folder):
    """To later containers, the name `dagwire` leads to the first two, as a Service would."""
    started = []

    def start(args=(), env=(), files=()):
        address = f"{NETWORK}.{len(started) + 1}"
        hosts = f"{NETWORK}.1 dagwire\n{NETWORK}.2 dagwire\n" if len(started) >= 2 else ""
        settings = list(args), dict(env), dict(files)
        started.append(Container(image, containers_folder / address, address, hosts, *settings))
        return started[-1]

    yield start
    for container in started:
        container.remove()
        print(container.address, container.log, sep="\n")


@pytest.fixture
def store(own_postgres):
    own_postgres.folder.chmod(0o755)
    url = own_postgres.new_database()
    yield url
    check_store(url)


def probe(container, settings):
    """As the kubelet does: a new plaintext connection, no token, and only SERVING passes."""
    with grpc.insecure_channel(f"{container.address}:{settings['grpc']['port']}") as channel:
        request = HealthCheckRequest(service=settings["grpc"]["service"])
        try:
            answer = HealthStub(channel).Check(request, timeout=settings["timeoutSeconds"])
        except grpc.RpcError:
            return False
    return answer.status == HealthCheckResponse.SERVING


def script(text):
    return {"nodes": [{"id": "script", "type": "script", "params": {"script": text}}]}


async def stdout_of(client, text):
    return (await client.run(script(text))).output["script"]["stdout"]


async def held_run(client, worker):
    """A run whose command has begun, and a function that lets it finish."""
    run = await client.submit(script("touch begun; until [ -e go ]; do sleep 0.1; done; rm go"))
    await asyncio.to_thread(eventually, (worker.workspace / "begun").exists)
    (worker.workspace / "begun").unlink()
    return run, (worker.workspace / "go").touch


def test_the_image_refuses_to_serve_without_tls_unless_told(start):
    server = start()
    assert server.exit_code() != 0
    assert "--plaintext" in server.log


async def test_the_image_serves_alone_with_its_own_token_and_no_shell(start):
    server = start(["serve", "--plaintext"])
    eventually(server.is_healthy)
    with urllib.request.urlopen(f"http://{server.address}:51051/") as page:
        assert page.headers.get_content_type() == "text/html"
    token = server.execute("cat", "/data/dagwire/token").stdout
    async with dagwire.AsyncClient(f"{server.address}:50051", token=token) as client:
        run = await client.run({"nodes": [{"id": "a", "type": "value", "params": 42}]})
        assert run.output == {"a": 42}
        with pytest.raises(dagwire.InvalidGraphError, match="allow-shell"):
            await client.run(script("true"))
    assert server.execute("python", "-c", "import anthropic, mcp, openai").returncode == 0
    assert server.execute("python", "-c", "import pytest").returncode == 1
    server.terminate()
    assert server.exit_code() == 0


def compose(**variables):
    command = ["docker-compose", "--env-file", os.devnull, "--profile", "workers", "config"]
    env = {"PATH": os.environ["PATH"], **variables}
    return subprocess.run(
        [*command, "--format=json"], cwd=DEPLOY, env=env, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("given", "missing"),
    [("DAGWIRE_TOKEN", "POSTGRES_PASSWORD"), ("POSTGRES_PASSWORD", "DAGWIRE_TOKEN")],
)
def test_compose_has_no_default_password_or_token(given, missing):
    refused = compose(**{given: TOKEN})
    assert refused.returncode != 0
    assert missing in refused.stderr


async def test_compose_runs_commands_at_a_worker_that_hides_its_token_and_reaps(store, start):
    def up(name, worker_token=""):
        variables = {"POSTGRES_PASSWORD": secrets.token_hex(32), "WORKER_TOKEN": worker_token}
        service = json.loads(compose(DAGWIRE_TOKEN=TOKEN, **variables).stdout)["services"][name]
        if "DAGWIRE_STORE" in service["environment"]:
            service["environment"]["DAGWIRE_STORE"] = store
        return start(service["command"], service["environment"])

    first, second = up("server-1"), up("server-2")
    eventually(lambda: first.is_healthy() and second.is_healthy())
    assert up("worker").exit_code() != 0
    create = ["dagwire", "token", "create", "workers", "--role", "work"]
    token = first.execute(*create, "--server", "127.0.0.1:50051").stdout.strip()
    worker = up("worker", token)
    eventually(worker.is_healthy)
    seen = eventually(lambda: environment_of_a_health_check(worker))
    assert "DAGWIRE_HEALTH=" in seen
    assert token not in seen

    async with dagwire.AsyncClient(f"{second.address}:50051", token=TOKEN) as client:
        assert await stdout_of(client, "id -u; cat /proc/1/comm") == "10001\ntini\n"
        variables = await stdout_of(client, "cat /proc/[0-9]*/environ | tr '\\0' '\\n'")
        assert "PATH=" in variables
        assert token not in variables
        await stdout_of(client, "(sleep 600 &)")
    eventually(lambda: "sleep" not in names_under(worker.init))

    for container in first, second:
        container.terminate()
        assert container.exit_code() == 0
    eventually(lambda: not worker.is_healthy())
    worker.terminate()
    assert worker.exit_code() == 0


def environment_of_a_health_check(container):
    """All that a command of the same user reads of it, from the check's start to its end."""
    with container.spawn(*image_command("HEALTHCHECK")) as check:
        seen = ""
        while check.poll() is None:
            seen += container.execute("cat", f"/proc/{check.pid}/environ").stdout
    return seen


def names_under(process):
    """Zombies' too."""
    try:
        return [child.name() for child in process.children(recursive=True)]
    except psutil.NoSuchProcess:
        return names_under(process)


def start_pod(start, pod, container, cluster_secrets, **env):
    files = {}
    for variable in container["env"]:
        source = variable["valueFrom"]["secretKeyRef"]
        env[variable["name"]] = cluster_secrets[source["name"]][source["key"]]
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    for mount in container["volumeMounts"]:
        if source := volumes[mount["name"]].get("secret"):
            assert source["secretName"] in cluster_secrets or source["optional"]
            content = cluster_secrets.get(source["secretName"], {})
            files[mount["mountPath"]] = None
            for item in source.get("items", [{"key": key, "path": key} for key in content]):
                files[f"{mount['mountPath']}/{item['path']}"] = content[item["key"]]
    return start(container["args"], env, files)


async def test_pods_pass_their_probes_and_lose_no_work_to_an_outage_or_sigterm(
    store, start, own_postgres, tmp_path
):
    built = subprocess.check_output(["kustomize", "build", DEPLOY / "kubernetes"])
    server_pod, worker_pod = (
        pod_of(by_kind_and_name(built), f"dagwire-{role}") for role in ("server", "worker")
    )
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.crt")
    issued = authority.issue_cert("dagwire", f"{NETWORK}.1", f"{NETWORK}.2")
    cluster_secrets = {
        "dagwire-server": {"store": store, "token": TOKEN},
        "dagwire-tls": {
            "ca.crt": authority.cert_pem.bytes(),
            "tls.crt": issued.cert_chain_pems[0].bytes(),
            "tls.key": issued.private_key_pem.bytes(),
        },
    }

    def becomes(started, pod=server_pod, **expected):
        probes = {name: pod[1][f"{name}Probe"] for name in expected}
        eventually(lambda: {name: probe(started, probes[name]) for name in probes} == expected)

    own_postgres.process.send_signal(signal.SIGSTOP)  # It holds the start up.
    try:
        first = start_pod(start, *server_pod, cluster_secrets, DAGWIRE_ALLOW_HOST="127.0.0.1")
        becomes(first, startup=True, liveness=True, readiness=False)
    finally:
        own_postgres.process.send_signal(signal.SIGCONT)
    second = start_pod(start, *server_pod, cluster_secrets)
    for server in first, second:
        becomes(server, liveness=True, readiness=True)

    def client_of(server):
        address = f"{server.address}:50051"
        return dagwire.AsyncClient(address, token=TOKEN, ca_file=tmp_path / "ca.crt")

    async with client_of(second) as client:
        token = await client.create_token("workers", "work")
        cluster_secrets["dagwire-worker"] = {"token": token.secret}
        worker = start_pod(start, *worker_pod, cluster_secrets)
        becomes(worker, worker_pod, startup=True, liveness=True, readiness=True)

        run, release = await held_run(client, worker)
        own_postgres.stop()
        try:
            for server in first, second:
                becomes(server, liveness=True, readiness=False)
        finally:
            own_postgres.start()
        for server in first, second:
            becomes(server, liveness=True, readiness=True)
        release()
        assert (await client.wait(run.id)).status == "completed"

        run, release = await held_run(client, worker)
        with socket.create_server(("127.0.0.1", 0)) as site:
            params = {"url": f"http://127.0.0.1:{site.getsockname()[1]}/"}
            async with client_of(first) as leaving:
                call = await leaving.submit(
                    {"nodes": [{"id": "a", "type": "http", "params": params}]}
                )
            with site.accept()[0] as connection:
                connection.recv(65536)
                first.terminate()
                becomes(first, liveness=True, readiness=False)
                connection.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")
        assert first.exit_code() == 0
        assert (await client.wait(call.id)).status == "completed"

        worker.terminate()
        eventually(lambda: "draining" in worker.log)
        release()
        assert (await client.wait(run.id)).status == "completed"
        assert worker.exit_code() == 0
