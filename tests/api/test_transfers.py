"""Uploads and downloads whose clients go silent."""

import asyncio
import contextlib
import io

import aiohttp
import grpc
import pytest

from dagwire.v1 import blobs_pb2 as pb
from dagwire.v1.blobs_pb2_grpc import BlobServiceStub
from dagwire_server.base.errors import OverloadedError
from dagwire_server.base.limits import FILE_TRANSFER_BYTES, MIB
from dagwire_server.base.memory import MemoryBudget
from dagwire_server.base.transfers import TransferPool
from tests.api.http.clients import HTTP, Http
from tests.harness import ServerProcess

DATA = bytes(range(256)) * (24 * MIB // 256)  # More than the sockets' buffers hold.


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    """It takes one upload and one download at a time."""
    limits = f"--limit=memory_bytes={200 * MIB}", "--limit=network_silence_ms=400"
    server = ServerProcess(tmp_path_factory.mktemp("transfers"), *HTTP, *limits)
    yield server
    server.finish()


async def test_a_silent_upload_is_ended(strict):
    async def body():
        yield b"x"
        await asyncio.Event().wait()

    async with strict.raw() as raw, strict.client() as client:
        metadata = [("authorization", f"Bearer {strict.token}")]
        call = BlobServiceStub(raw.channel).UploadBlob(metadata=metadata)
        await call.write(pb.UploadBlobRequest(chunk=b"x"))
        answer = await Http(strict).request("POST", "/blobs", data=body())

        assert await call.code() == grpc.StatusCode.UNAVAILABLE
        assert "silent for 400 ms (network_silence_ms)" in await call.details()
        assert (answer.status, answer.json["error"]) == (503, await call.details())
        assert (await client.upload(b"x"))["size"] == 1


async def test_an_unread_download_makes_way_and_can_be_resumed(strict):
    async with strict.raw(**{"http2.bdp_probe": 0}) as raw, strict.client() as client:
        file, small = await client.upload(DATA), await client.upload(b"small")
        metadata = [("authorization", f"Bearer {strict.token}")]
        request = pb.DownloadBlobRequest(id=file["$blob"])
        call = BlobServiceStub(raw.channel).DownloadBlob(request, metadata=metadata)
        await call.read()
        async with Http(strict).session() as session:
            response = await session.get(f"/blobs/{file['$blob']}")
            assert await client.download(small) == b"small"
            with pytest.raises(aiohttp.ClientError):
                await response.read()
        with pytest.raises(grpc.aio.AioRpcError, match="CANCELLED"):
            while await call.read():
                pass

        class Pausing(io.BytesIO):
            def write(self, chunk):
                if not self.tell():  # This is served only once its own download has been ended.
                    asyncio.run_coroutine_threadsafe(client.download(small), loop).result()
                return super().write(chunk)

        loop = asyncio.get_running_loop()
        await client.download(file, copy := Pausing())
        assert copy.getvalue() == DATA


async def test_a_full_pool_holds_up_no_other_work():
    memory = MemoryBudget(1024 * MIB)
    full, other = TransferPool(memory), TransferPool(memory)
    async with contextlib.AsyncExitStack() as held:
        for _ in range(24):
            await held.enter_async_context(full.hold(patience=0))
        with pytest.raises(OverloadedError, match="as many files"):
            await held.enter_async_context(full.hold(patience=0))
        async with other.hold(patience=0), memory.reserve(memory.capacity, patience=0):
            assert memory.charged == 25 * FILE_TRANSFER_BYTES
    assert memory.free == memory.capacity
