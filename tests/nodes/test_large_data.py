"""Files through `http`, `file` and commands, on a server whose limits are small."""

import asyncio
import gzip
import random

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from dagwire_server.base.limits import MIB
from tests.graphs import finish, graph, node
from tests.harness import ServerProcess
from tests.nodes.graphs import fault_of, output_of, run_node

PNG = b"\x89PNG\r\n\x1a\n" + random.Random(3).randbytes(3 * MIB)
LIMITS = {"value_bytes": MIB, "blob_bytes": 24 * MIB, "network_silence_ms": 500}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    limits = [f"--limit={name}={limit}" for name, limit in LIMITS.items()]
    flags = "--allow-shell", "--allow-host", "127.0.0.1", *limits
    own = ServerProcess(tmp_path_factory.mktemp("large"), *flags)
    yield own
    own.finish()


class Site:
    def __init__(self):
        self.received = []
        self.over = asyncio.Event()

    async def answer(self, request):
        return await getattr(self, request.match_info["name"])(request)

    async def png(self, _):
        return web.Response(body=PNG, content_type="image/png")

    async def packed(self, _):
        return web.Response(
            body=gzip.compress(bytes(2 * MIB)), headers={"Content-Encoding": "gzip"}
        )

    async def take(self, request):
        self.received.append((request.content_type, request.content_length, await request.read()))
        return web.Response()

    async def moved(self, request):
        await self.take(request)
        return web.Response(status=307, headers={"Location": "/busy_once"})

    async def busy_once(self, request):
        await self.take(request)
        return web.Response(status=503 if len(self.received) == 2 else 200)

    async def form(self, request):
        for name, field in (await request.post()).items():
            if isinstance(field, web.FileField):
                with field.file:
                    field = field.filename, field.content_type, field.file.read()
            self.received.append((name, field))
        return web.Response()

    async def cut(self, request):
        await (response := web.StreamResponse(headers={"Content-Length": "99"})).prepare(request)
        await response.write(b"half")
        request.transport.close()
        return response

    async def silent(self, _):
        await self.over.wait()
        return web.Response()

    async def slow(self, request):
        await asyncio.sleep(float(request.query["first"]))
        await (response := web.StreamResponse()).prepare(request)
        for _ in range(8):
            await response.write(b".")
            await asyncio.sleep(float(request.query["each"]))
        return response


@pytest.fixture
async def site():
    site, app = Site(), web.Application(client_max_size=32 * MIB)
    app.router.add_route("*", "/{name}", site.answer)
    async with TestServer(app) as listening:
        site.url = f"http://127.0.0.1:{listening.port}"
        yield site
        site.over.set()


def of(node_id, key):
    return f"${{{{ nodes.{node_id}.output.{key} }}}}"


async def test_a_picture_passes_through_every_type_byte_for_byte(server, client, site):
    copy = {"command": "cat", "stdin": of("get", "body"), "encoding": "blob"}
    plan = graph(
        node("get", "http", {"url": f"{site.url}/png", "response": "blob"}, cache={"ttl": "1h"}),
        node("cat", "shell", copy),
        node("write", "file", {"action": "write", "path": "a.png", "content": of("cat", "stdout")}),
        node(
            "read",
            "file",
            {"action": "read", "path": "a.png", "encoding": "blob"},
            depends_on=["write"],
        ),
        node("post", "http", {"url": f"{site.url}/take", "body": of("read", "content")}),
    )
    first = await finish(client, plan)
    body = first.nodes["get"].output["body"]
    assert (body["size"], body["media_type"]) == (len(PNG), "image/png")
    assert (server.workspace / "a.png").read_bytes() == PNG

    again = await finish(client, plan)
    assert again.nodes["get"].output["body"] == body
    forked = await client.wait((await client.fork(first.id, from_=["post"])).id)
    dry = await client.run(
        plan, dry_run={"get": {"body": body}, "cat": {"stdout": body}, "read": {"content": body}}
    )
    assert (forked.status, dry.status) == ("completed", "completed")
    assert site.received == [("image/png", len(PNG), PNG)] * 3


async def test_a_redirect_and_a_retry_send_the_whole_file_again(client, site):
    params = {"method": "PUT", "url": f"{site.url}/moved", "body": await client.upload(PNG)}
    await output_of(client, "http", params, retry={"count": 1, "delay": "1ms"})
    assert [body for *_, body in site.received] == [PNG] * 4


async def test_a_form_carries_files_and_text(client, site):
    file = await client.upload(PNG, "image/png")
    named = {"content": "a,b", "filename": 'the "é".csv', "media_type": "text/csv"}
    form = {"picture": file, "n": [1, "two"], "table": named}
    headers = {"content-type": "multipart/form-data"}
    await output_of(
        client, "http", {"url": f"{site.url}/form", "multipart": form, "headers": headers}
    )
    assert site.received == [
        ("picture", ("picture.png", "image/png", PNG)),
        ("n", "1"),
        ("n", "two"),
        ("table", ("the %22é%22.csv", "text/csv", b"a,b")),
    ]
    both = await fault_of(client, "http", {"url": site.url, "multipart": form, "body": "x"})
    assert "exclude each other" in both.message


async def test_a_missing_or_forged_file_fails_before_any_work(server, client, site):
    real = await client.upload(b"real")
    for file, reason in (
        (real | {"$blob": "f" * 32}, "NOT_FOUND"),
        (real | {"size": 3}, "INVALID_PARAMS"),
    ):
        for kind, params in [
            ("http", {"url": f"{site.url}/take", "body": file}),
            ("shell", {"command": "touch", "args": ["never"], "stdin": file}),
            ("file", {"action": "write", "path": "never/a", "content": file}),
        ]:
            assert (await run_node(client, kind, params)).error.reason == reason
    assert not site.received and not (server.workspace / "never").exists()


async def test_what_is_too_large_for_a_value_names_the_way_to_a_file(server, client, site):
    (server.workspace / "wide").write_bytes(b"\0" * (MIB // 2))
    for kind, params, param in [
        ("http", {"url": f"{site.url}/png"}, "response"),
        ("http", {"url": f"{site.url}/packed"}, "response"),
        ("shell", {"command": "yes"}, "encoding"),
        ("file", {"action": "read", "path": "wide", "encoding": "utf-8"}, "encoding"),
    ]:
        error = (await run_node(client, kind, params)).error
        assert (error.reason, f"set {param} to blob" in error.message) == ("LIMIT_EXCEEDED", True)
    endless = await run_node(client, "shell", {"command": "yes", "encoding": "blob"})
    assert endless.error.message.endswith("(blob_bytes)")


async def test_a_read_that_names_no_encoding_gives_a_large_file_as_a_file(server, client):
    (server.workspace / "large").write_bytes(PNG)
    output = await output_of(client, "file", {"action": "read", "path": "large"})
    assert await client.download(output["content"]) == PNG
    quoting = await client.run(
        graph(node("a", "value", {"text": "Read ${{ input }}"})), output["content"]
    )
    assert "a file cannot be put inside text" in quoting.error.message


async def test_files_that_are_appended_at_once_do_not_mix(server, client):
    files = [await client.upload(letter * (3 * MIB)) for letter in (b"a", b"b", b"c")]
    params = {"action": "append", "path": "joined", "content": "${{ item }}"}
    await client.run(graph(node("a", "file", params, for_each="${{ input.all }}")), {"all": files})
    joined = (server.workspace / "joined").read_bytes()
    blocks = [joined[at : at + 3 * MIB] for at in range(0, len(joined), 3 * MIB)]
    assert sorted(blocks) == [letter * (3 * MIB) for letter in (b"a", b"b", b"c")]


async def test_a_command_need_not_read_its_file_nor_its_helper_end(client):
    params = {
        "script": "sleep 60 & head -c 3",
        "stdin": await client.upload(PNG),
        "encoding": "blob",
    }
    output = await output_of(client, "script", params | {"media_type": "text/plain"})
    assert output["stdout"]["media_type"] == "text/plain"
    assert await client.download(output["stdout"]) == PNG[:3]
    late = await run_node(client, "script", params | {"script": "echo; sleep 60"}, timeout="100ms")
    assert late.error.reason == "TIMEOUT"


async def test_a_silent_connection_ends_and_a_slow_one_does_not(client, site):
    unread = await client.upload(bytes(24 * MIB))
    silent, deaf, cut, slow, allowed = await asyncio.gather(
        run_node(client, "http", {"url": f"{site.url}/silent"}),
        run_node(client, "http", {"url": f"{site.url}/silent", "body": unread}),
        run_node(client, "http", {"url": f"{site.url}/cut", "response": "blob"}),
        output_of(client, "http", {"url": f"{site.url}/slow?first=0&each=0.1"}),
        output_of(client, "http", {"url": f"{site.url}/slow?first=0.8&each=0"}, timeout="1m"),
    )
    for failed in silent, deaf:
        assert "was silent for 500 ms (network_silence_ms)" in failed.error.message
    assert "incomplete response" in cut.error.message
    assert slow["body"] == allowed["body"] == "." * 8
