import asyncio
import io
import json
import random
import subprocess
import zipfile

import pytest

import dagwire
from dagwire.endpoint import Endpoint
from dagwire.execution.isolation.execution import IsolatingExecutor
from dagwire.execution.limits import MIB, AttemptLimits
from dagwire.execution.plugins import load_plugins
from dagwire.execution.registry import HandlerRegistry
from dagwire.execution.reports import AttemptEnded, Job
from dagwire.v1 import blobs_pb2, blobs_pb2_grpc
from dagwire.worker.files import RemoteFiles
from tests.api.tokens import bearer, make_token, refusal, unique
from tests.harness import DAGWIRE, ServerProcess, clean_environment
from tests.nodes.graphs import output_of, run_node
from tests.sdk import file_plugin

DATA = random.Random(1).randbytes(2 * MIB + 17)
SECRET = "sk-9fQ2xLw7Tz4bKp1VnR8c"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = "--plugin", file_plugin.__file__, "--limit", f"blob_bytes={12 * MIB}"
    own = ServerProcess(tmp_path_factory.mktemp("files"), *flags, env={"DAGWIRE_SECRET_K": SECRET})
    yield own
    own.finish()


@pytest.fixture(scope="module")
def bare_server(tmp_path_factory):
    """It leaves `shell`, `file` and the plugin's types to workers."""
    own = ServerProcess(
        tmp_path_factory.mktemp("bare"),
        "--delegate",
        "shell,file",
        "--limit",
        f"blob_bytes={12 * MIB}",
    )
    yield own
    own.finish()


async def check_handlers(client, run):
    """`run` gives a node's output, and the reason and the message of its failure."""
    file = await client.upload(DATA)
    for kind in "async_swapcase", "blocking_swapcase":
        made, _, _ = await run(kind, {"file": file})
        assert (made["size"], made["media_type"]) == (len(DATA), "text/plain")
        assert await client.download(made) == DATA.swapcase()
        empty, _, _ = await run(kind, {"file": await client.upload(b"")})
        assert await client.download(empty) == b""

        _, reason, message = await run(kind, {"file": file | {"$blob": "0" * 32}})
        assert (reason, "there is no file" in message) == ("NOT_FOUND", True)
        _, reason, message = await run(kind, {"file": file | {"size": 5}})
        assert (reason, message.endswith("but its value says 5")) == ("INVALID_PARAMS", True)

    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("a", DATA)
        archive.writestr("b", "short")
    sizes, _, _ = await run("unzip", {"file": await client.upload(packed.getvalue())})
    assert sizes == {"a": len(DATA), "b": 5}

    _, reason, message = await run("endless_file", {"chunk": MIB})
    assert (reason, message.endswith("(blob_bytes)")) == ("LIMIT_EXCEEDED", True)


def as_nodes(client):
    async def run(kind, params):
        node = await run_node(client, kind, params)
        return node.output, node.error and node.error.reason, node.error and node.error.message

    return run


async def wait_for_worker(client, name):
    while name not in [worker.name for worker in await client.workers()]:
        await asyncio.sleep(0.02)


async def test_handlers_in_the_server_read_and_write_files(client):
    await check_handlers(client, as_nodes(client))


async def test_handlers_in_a_workers_child_do(bare_server, tmp_path):
    flags = "--server", bare_server.address, "--plugin", file_plugin.__file__, "--name", "child"
    flags += "--serve", "shell,file", "--allow-shell", "--workspace", tmp_path
    env = clean_environment(tmp_path, DAGWIRE_TOKEN=await make_token(bare_server, "work"))
    with subprocess.Popen([*DAGWIRE, "worker", *flags], env=env) as worker:
        try:
            async with bare_server.client() as client:
                await wait_for_worker(client, "child")
                await check_handlers(client, as_nodes(client))

                cat = {"command": "cat", "stdin": await client.upload(DATA), "encoding": "blob"}
                copied = (await output_of(client, "shell", cat))["stdout"]
                await output_of(client, "file", {"action": "write", "path": "a", "content": copied})
                assert (tmp_path / "a").read_bytes() == DATA
        finally:
            worker.terminate()


async def test_handlers_in_a_users_program_do(bare_server):
    reach = {"address": bare_server.address, "token": bare_server.token}
    worker = asyncio.create_task(dagwire.run_worker(file_plugin, name="own", **reach))
    async with bare_server.client() as client:
        await wait_for_worker(client, "own")
        await check_handlers(client, as_nodes(client))
    worker.cancel()
    await asyncio.wait([worker])


async def test_handlers_in_a_process_of_their_own_do(server, client):
    registry = HandlerRegistry(plugins=[file_plugin.__file__])
    registry.add(load_plugins(registry.plugins))
    files = RemoteFiles(Endpoint(server.address, server.token, None, None))
    executor = IsolatingExecutor(registry, AttemptLimits(), files)

    async def run(kind, params):
        job = Job("n", 1, kind, json.dumps(params).encode(), dict, 0, False, "", False)
        job.isolated = True
        executor.launch("run", job, (reports := asyncio.Queue()).put_nowait)
        while not isinstance(ended := await reports.get(), AttemptEnded):
            pass
        if failure := ended.failure:
            return None, failure.reason, failure.message
        return json.loads(ended.output_json), None, None

    await check_handlers(client, run)
    await files.close()


async def test_a_handler_is_told_how_it_misuses_a_file(client):
    for params, advice in [
        ({"text": "a.png"}, "encode text"),
        ({"file": await client.upload(b"x")}, "write: async with"),
        ({"file": {"$blob": "0" * 32}}, "a file is a value of the form"),
    ]:
        assert advice in (await run_node(client, "misused_file", params)).error.message


def test_paths_bytes_and_open_files_go_up_and_come_down(server, tmp_path):
    (picture := tmp_path / "a.png").write_bytes(DATA)
    with dagwire.Client(server.address, token=server.token) as client, picture.open("rb") as opened:
        sources = [picture, str(picture), opened, bytearray(DATA), [DATA[:5], b"", DATA[5:]]]
        files = [client.upload(source) for source in sources]
        assert [file["media_type"] for file in files] == [
            *["image/png"] * 3,
            *["application/octet-stream"] * 2,
        ]
        assert all(client.download(file) == DATA for file in files)
        client.download(files[0]["$blob"], tmp_path / "copy")
        client.download(files[0], buffer := io.BytesIO())
        assert (tmp_path / "copy").read_bytes() == buffer.getvalue() == DATA

        with pytest.raises(dagwire.NotFoundError):
            client.download("0" * 32, picture)
        with pytest.raises(FileNotFoundError, match="absent"):
            client.upload(tmp_path / "absent")
    assert (picture.read_bytes(), len([*tmp_path.iterdir()])) == (DATA, 2)


async def test_a_refused_upload_says_why(server, client):
    for source, media_type, cause in [
        (bytes(40 * MIB), None, r"over the limit of 12,582,912 \(blob_bytes\)"),
        (DATA * 4, "text/plain\r\nX: y", "media type must be like"),
        (DATA[: MIB - 9] + SECRET.encode() + DATA, None, "holds one of the server's secrets"),
        (b"key=" + SECRET.encode(), None, "holds one of the server's secrets"),
    ] * 3:
        with pytest.raises(dagwire.InvalidRequestError, match=cause):
            await client.upload(source, media_type)
    async with server.client(token=await make_token(server, "watch")) as watcher:
        for _ in range(20):
            with pytest.raises(dagwire.PermissionDeniedError):
                await watcher.upload(DATA)


async def test_an_id_opens_nothing_in_another_namespace(server, client):
    file = await client.upload(b"ours")
    async with server.client(
        token=await make_token(server, "admin", namespace=unique("n"))
    ) as other:
        with pytest.raises(dagwire.NotFoundError):
            await other.download(file)
        assert (await run_node(other, "unzip", {"file": file})).error.reason == "NOT_FOUND"


async def test_an_upload_without_its_last_message_is_refused(server, raw):
    upload = blobs_pb2_grpc.BlobServiceStub(raw.channel).UploadBlob
    call = upload([blobs_pb2.UploadBlobRequest(chunk=b"half")], metadata=bearer(server.token))
    assert "without a message that sets last" in await refusal(call)


class Restarting(io.BytesIO):
    """It restarts the server once, as its second chunk is read or written."""

    def __init__(self, server, data=b""):
        super().__init__(data)
        self._server = server
        self.calls = 0

    def read(self, size):
        self._count()
        return super().read(size)

    def write(self, data):
        self._count()
        return super().write(data)

    def _count(self):
        self.calls += 1
        if self.calls == 2:
            self._server.restart()


async def test_transfers_outlast_a_crash_of_the_server(bare_server):
    server, data = bare_server, DATA * 5
    async with server.client() as client:
        file = await client.upload(Restarting(server, data))
        await client.download(file, copy := Restarting(server))
    assert copy.getvalue() == data
